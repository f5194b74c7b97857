"""What the reader found reaches training, acting and exports."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import dtjax
from dtjax.cli import main
from dtjax.data import storage
from dtjax.runs import sources
from dtjax.training.engine import Engine
from tests.support import TINY, arrays, flags, policy_of, random_agent

pandas = pytest.importorskip("pandas")
ROW = {"East": 5.4e6 + 0.02, "mode": "cool", "level": 0.5}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A historian's file, and the run that one command makes of it."""
    folder, rng = tmp_path_factory.mktemp("plant"), np.random.default_rng(0)
    columns = {"East": 5.4e6 + np.arange(200) % 20 / 100, "mode": rng.choice(["heat", "cool"], 200)}
    columns |= {
        "level": rng.random(200),
        "valve": rng.random(200),
        "fan": rng.choice(["on", "off"], 200),
    }
    frame = pandas.DataFrame(
        columns, pandas.date_range("2025", periods=200, freq="15min", name="When")
    )
    frame.iloc[7, 2] = None
    frame.drop(frame.index[90:99]).assign(spare=1).to_csv(folder / "log.csv")
    reading = ["--columns", "observation=east,mode,level", "action=valve,fan", "time=when"]
    reading += ["--reward", "-abs(level-0.5)"]
    command = ["train", "dt", str(folder / "log.csv"), "--out", str(folder / "run"), *reading]
    assert main([*command, *flags(TINY["dt"])]) == 0
    return folder


def test_it_resumes_by_its_recipe_and_says_once_what_it_read(plant, capsys):
    assert main(["resume", str(plant / "run"), "--steps", "22"]) == 0
    out, err = capsys.readouterr()
    for note in (
        "has a gap (1 in all)",
        "Not used: spare.",
        "take the value before: level 1",
        "from a value of theirs: East",
    ):
        assert err.count(note) == 1, note
    assert "East, mode, level" in out and "valve, fan" in out


@pytest.mark.parametrize("exported", [False, True])
def test_an_actor_takes_names_words_and_large_values(plant, exported):
    policy = dtjax.restore(plant / "run").policy()
    if exported:
        dtjax.export(policy, plant / "policy")
        about = json.loads((plant / "policy/policy.json").read_text())
        assert about["observation_space"][0]["names"] == list(ROW)
    actor = dtjax.Actor.load(plant / "policy") if exported else dtjax.Actor(policy)

    def valve(observation):
        actor.reset()
        amount, fan = actor.act(observation)
        assert fan in ("on", "off") and actor.outside == []
        return amount

    usual = valve(ROW)
    assert (
        usual == valve(list(ROW.values())) == valve(pandas.Series(ROW | {"mode": "COOL ", "x": 1}))
    )
    assert usual not in (valve(ROW | {"East": ROW["East"] + 0.03}), valve(ROW | {"mode": "heat"}))
    actor.act(ROW, taken={"fan": "on", "valve": 0.5})
    for change, cause in [
        ({"mode": "dry"}, "mode 'dry' is none of"),
        ({"level": np.nan}, "in level"),
    ]:
        with pytest.raises(dtjax.DtjaxError, match=cause):
            actor.act(ROW | change)
    with pytest.raises(dtjax.DtjaxError, match="no 'mode'"):
        actor.act({"east": 0, "level": 0})


def test_a_policy_is_shown_what_training_was(plant):
    run = dtjax.restore(plant / "run").run
    data, space = sources.reload(run), run.learner.profile.observation_space
    rows = pandas.read_csv(plant / "log.csv")[:7]
    (field,), (raw,) = space.fields, space.leaves(rows)
    shown = jax.jit(lambda sent: space.received(sent, (7,), jax.numpy))(
        field.sent(field.numbers(raw))
    )
    np.testing.assert_allclose(shown.vector, data.observations.vector[:7], atol=1e-7)


def test_without_rewards_only_imitation_trains():
    data = dtjax.load({name: own for name, own in arrays().items() if name != "rewards"})
    for config, options in [(dtjax.DT(), {}), (dtjax.Critic(), {}), (dtjax.TT(), {"critic": True})]:
        with pytest.raises(dtjax.DtjaxError, match=r"needs rewards.*BC or TT"):
            dtjax.train(config, data, **options)
    with pytest.raises(dtjax.DtjaxError, match="needs rewards"):
        data.best(0.5)
    assert np.isfinite(dtjax.train(TINY["bc"], data).metrics[-1]["loss"])
    for config in (TINY["guided-step"], TINY["guided-step"].replace(goals=True)):
        agent = random_agent(config, data)
        assert not agent.run.helpers
        assert policy_of(agent, **agent.learner.example_options()).options.imitate


def test_a_set_beyond_memory_trains_from_a_mapped_file_where_it_lies(tmp_path, monkeypatch):
    raw = arrays(states=40)
    np.savez_compressed(tmp_path / "log.npz", **raw)
    resident = dtjax.load(raw, raw)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(storage, "memory_limit", lambda: 0)
    mapped = dtjax.load(tmp_path / "log.npz", raw)
    vector = mapped.observations.vector
    assert mapped.fingerprint() == resident.fingerprint() and not vector.base.flags.owndata
    engine = Engine(TINY["bc"].learner.fit(TINY["bc"], mapped), mapped, (0,))
    if jax.default_backend() == "cpu":
        assert engine._data.steps.observation.vector.unsafe_buffer_pointer() == vector.ctypes.data
    assert not list((tmp_path / "dtjax").iterdir())


@pytest.mark.parametrize("from_file", [False, True])
def test_an_early_run_gets_its_data_as_it_was_read_then(agents, tmp_path, from_file):
    raw = {name: arrays((5, 2, 5))[name] for name in ("observations", "actions", "rewards")}
    raw["actions"] = np.float32([-0.0, 1] * 6)
    np.savez(tmp_path / "log.npz", **raw, episode=np.repeat([0, 1, 2], (5, 2, 5)))
    now = dtjax.load(tmp_path / "log.npz", types={"action": "continuous"})
    then = dataclasses.replace(now, terminated=np.array([False, True, False]))
    about = {"fingerprint": then.fingerprint(), "recipe": {"sources": [now.name]}}
    run = dataclasses.replace(agents["dt"].run, data=about)
    assert sources.reload(run, None if from_file else now).terminated.tolist() == [0, 1, 0]
    with pytest.raises(dtjax.DtjaxError, match="has changed"):
        sources.reload(dataclasses.replace(run, data=about | {"reader": 2}), now)
