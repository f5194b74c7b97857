import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given, strategies as st

import dtjax
from tests.support import TINY, arrays

layouts = st.lists(st.integers(1, 6), min_size=1, max_size=6)


def as_episodes(raw, lengths, final=False):
    parts = {name: np.split(column, np.cumsum(lengths)[:-1]) for name, column in raw.items()}
    if final:
        parts["observations"] = [np.vstack([rows, rows[:1]]) for rows in parts["observations"]]
    return [dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)]


def write_hdf5(path, tree):
    with h5py.File(path, "w") as file:
        file.update(tree)
    return path


@given(layouts, st.integers(1, 4))
def test_every_source_gives_the_same_set(tmp_path_factory, lengths, states):
    raw, folder = arrays(lengths, states=states), tmp_path_factory.mktemp("sources")
    expected = dtjax.load(raw)
    assert expected.lengths.tolist() == lengths
    np.testing.assert_array_equal(expected.observations.vector, raw["observations"])
    np.savez(folder / "set.npz", **raw)
    with_finals = as_episodes(raw, lengths, final=True)
    ends = raw["terminals"] | raw["timeouts"]
    plain = {name: raw[name] for name in ("observations", "actions", "rewards")}
    d3rlpy = {
        f"{name}_{index}": value
        for index, episode in enumerate(as_episodes(plain, lengths))
        for name, value in (episode | {"terminated": index % 2 == 0}).items()
    }
    by_group = {f"data/demo_{i}/{k}": v for i, e in enumerate(with_finals) for k, v in e.items()}
    for source in [
        folder / "set.npz",
        write_hdf5(folder / "flat.h5", raw),
        write_hdf5(folder / "d3rlpy.h5", d3rlpy | {"num_episodes": len(lengths)}),
        write_hdf5(folder / "groups.h5", by_group),
        as_episodes(raw, lengths),
        with_finals,
        raw | {"observations": np.vstack([episode["observations"] for episode in with_finals])},
        plain | {"terminals": raw["terminals"], "episode_terminals": 1.0 * ends},
        plain | {"Dones": ends, "truncated": raw["timeouts"]},
    ]:
        assert dtjax.load(source).fingerprint() == expected.fingerprint()


def test_a_last_unflagged_episode_is_kept_as_a_timeout():
    raw = arrays([3, 2, 4])
    raw["terminals"][-1] = False
    data = dtjax.load(raw)
    assert data.lengths.tolist() == [3, 2, 4] and data.terminated.tolist() == [True, False, False]


def test_a_lone_done_flag_at_a_shared_limit_is_a_timeout():
    raw = arrays([5, 2, 5])
    raw["dones"] = raw.pop("terminals") | raw.pop("timeouts")
    assert dtjax.load(raw).terminated.tolist() == [False, True, False]
    assert dtjax.load(raw, columns={"terminal": "dones"}).terminated.all()


def test_the_callers_arrays_are_copied():
    raw = arrays([3])
    data = dtjax.load(raw)
    raw["observations"][:] = np.nan
    assert np.isfinite(data.observations.vector).all()


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("observations", (5, 2), np.nan, r"observation\[2\] is nan in episode 1, step 2"),
        ("rewards", 0, np.inf, "reward is inf in episode 0, step 0"),
        ("actions", (3, 0), 1e300, r"action\[0\] is inf in episode 1, step 0"),
        ("terminals", 4, 0.5, "terminal flag of row 4 is 0.5"),
    ],
)
def test_bad_numbers_are_refused_with_their_place(tmp_path, name, index, value, message):
    raw = {key: column.astype(float) for key, column in arrays([3, 4]).items()}
    raw[name][index] = value
    with pytest.raises(dtjax.DtjaxError, match=f"bad.h5: .*{message}"):
        dtjax.load(write_hdf5(tmp_path / "bad.h5", raw))


def test_other_faults_name_their_cause():
    raw = arrays([3, 4])
    episodes = as_episodes(raw, [3, 4])
    episodes[1]["observations"] = episodes[1]["observations"][:2]
    for source, message in [
        (raw | {"actions": raw["actions"][:-1]}, "action has 6 rows for 7 rewards"),
        (episodes, "in episode 1, the observation has 2 rows for 4 rewards"),
        ({name: column[:0] for name, column in raw.items()}, "no episodes"),
        ([], "no episodes"),
        ({"x": [1], "y": [2]}, r"no observation was found among \[x, y\]"),
        (raw | {"indices": [5, 3]}, "'indices' is neither a flag .* nor the rising offsets"),
        ("missing.npz", "no such file"),
    ]:
        with pytest.raises(dtjax.DtjaxError, match=message):
            dtjax.load(source)
    with pytest.raises(dtjax.DtjaxError, match=r"Box\(3,\).*CartPole-v1 has"):
        dtjax.load(raw, env="CartPole-v1")


@pytest.mark.parametrize("name", ["cut.h5", "cut.npz"])
def test_a_cut_off_file_is_named(tmp_path, name):
    path = tmp_path / name
    write_hdf5(path, arrays()) if name.endswith("h5") else np.savez(path, **arrays())
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(dtjax.DtjaxError, match=f"{name}: it is damaged or cut off"):
        dtjax.load(path)


def test_pickles_are_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "set.h5").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "set.npz", **arrays([1]) | {"observations": np.array([Trap()])})
    for name in ("set.h5", "set.npz"):
        with pytest.raises(dtjax.DtjaxError, match="pickle"):
            dtjax.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("steps", "columns"), [(2**31, 1), (2**30, 2**20)])
def test_a_set_beyond_the_index_or_the_disk_is_refused_before_reading(tmp_path, steps, columns):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for name in ("observations", "actions"):
            file.create_dataset(name, (steps, columns), np.float32, chunks=(1, 1))
    with pytest.raises(dtjax.DtjaxError, match="above the limit"):
        dtjax.load(tmp_path / "huge.h5")


REFERENCE = {
    "d4rl/hopper_medium-v2.hdf5": (2, 911, 1438.96),
    "d4rl/halfcheetah_medium-v2.hdf5": (2, 2000, 4774.75),
    "d4rl/walker2d_medium-v2.hdf5": (2, 2000, 3581.29),
    "d4rl/hopper_medium_replay-v1.hdf5": (2, 49, 24.12),
    "d4rl/ant_medium_replay-v1.hdf5": (2, 70, -42.80),
    "d4rl/antmaze-umaze-v0.hdf5": (2, 1402, 0),
    "d4rl/antmaze-medium-diverse-v0.hdf5": (3, 67, 1),
    "d4rl/door-human-v0.hdf5": (2, 300, 260.21),
    "minari/D4RL/door/human-v2": (25, 6729, 802.81),
    "d3rlpy/cartpole_v1.1.0.h5": (1582, 99_866, 63.13),
    "robomimic/lift_low_dim.hdf5": (2, 117, 5),
    "robomimic/lift_image.hdf5": (1, 48, 6),
    "csv/acrobot_dataset.csv": (30, 9804, -326.23),
    "rllib/cartpole-v1_large": (21, 4137, 197),
    "rllib/cartpole.jsonl": (3, 102, 34),
    "stable-baselines/expert_pendulum.npz": (100, 20_000, -149.87),
    "imitation/cartpole.npz": (57, 26_964, 473.05),
    "lerobot/g1": (3, 1215, 0),
    "pusht/pusht_cchi_v7_replay.zarr": (206, 25_650, 0),
    "csv/glucose": (2, 960, None),
    "csv/industrial.csv": (1, 1500, -741_818),
}
OPTIONS = {
    "csv/glucose": {"columns": {"observation": "CGM", "action": "insulin"}, "reward": "-Risk"},
    "csv/industrial.csv": {
        "columns": {"observation": "Load,*Temp", "action": "Velocity,Gain", "reward": "RewardTotal"}
    },
}


@pytest.mark.parametrize("name", REFERENCE)
def test_public_logs_give_their_known_figures(reference, name):
    pytest.importorskip("pandas")
    data, (episodes, steps, mean) = (
        dtjax.load(reference / name, **OPTIONS.get(name, {})),
        REFERENCE[name],
    )
    assert (data.episodes, data.steps) == (episodes, steps)
    assert mean is None or data.returns.mean() == pytest.approx(mean, abs=0.01, rel=1e-6)
    assert data.has_rewards != name.startswith(("lerobot", "pusht"))
    assert any("come in runs" in note for note in data.notes) == ("diverse" in name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["d4rl/ant_medium_replay-v1.hdf5", "d4rl/antmaze-umaze-v0.hdf5"])
@pytest.mark.parametrize("model", ["dt", "step"])
def test_constant_columns_and_rewards_train_with_a_finite_loss(reference, name, model):
    rows = []
    dtjax.train(TINY[model], reference / name, callback=rows.append)
    assert np.isfinite(rows[-1]["loss"]) and rows[-1]["step"] == 20
