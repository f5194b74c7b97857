"""Every format, however it is cut up, gives the same log."""

import io
import json
import shutil

import h5py
import numpy as np
import pytest
import tensorstore
from hypothesis import given, settings, strategies as st

import dtjax
from dtjax.data.windows import held_out
from dtjax.readers.formats import arrow, delimited
from tests.support import arrays

pandas = pytest.importorskip("pandas")


def write_hdf5(path, tree):
    with h5py.File(path, "w") as file:
        file.update(tree)
    return path


def write_zarr(path, tree):
    path.mkdir()
    (path / ".zgroup").write_text('{"zarr_format": 2}')
    for name, array in tree.items():
        spec = {"driver": "zarr", "kvstore": f"file://{path / name}"}
        made = tensorstore.open(spec, create=True, shape=array.shape, dtype=array.dtype).result()
        made.write(array).result()
    return path


def write_npy(path, tree):
    path.mkdir()
    for name, array in tree.items():
        np.save(path / name, array)


def of_arrays(write):
    return lambda frame, path: write(path, {name: own.to_numpy() for name, own in frame.items()})


SHARDED = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    **{f"csv.{kind}": pandas.DataFrame.to_csv for kind in ("gz", "bz2", "xz", "zip")},
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", decimal=","),
    "parquet": pandas.DataFrame.to_parquet,
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2),
    "npz": of_arrays(lambda path, tree: np.savez_compressed(path, **tree)),
    "h5": of_arrays(write_hdf5),
    "zarr": of_arrays(write_zarr),
    "npys": of_arrays(write_npy),
}


def write_video(path, frames):
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", rate=10, width=16, height=16)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())


def write_lerobot(folder, frame, version, cameras=()):
    """Version 2 has a file per episode, and version 3 one for all."""
    features = {name: {"dtype": "float32", "shape": [1]} for name in frame}
    features["observation.state"] |= {"shape": [2], "names": {"motors": ["pan", "tilt"]}}
    info = {"codebase_version": f"v{version}.0", "fps": 10, "chunks_size": 1000}
    info["features"] = features | {name: {"dtype": "video", "shape": []} for name in cameras}
    name = "episode_{episode_index:06d}" if version == 2 else "file-{file_index:03d}"
    info["video_path"] = f"videos/{{video_key}}/{name}.mp4"
    for each in ("data", "meta/episodes"):
        (folder / each).mkdir(parents=True)
    (folder / "meta/info.json").write_text(json.dumps(info))
    tasks = pandas.DataFrame({"task_index": [0, 1]}, index=["Lift it.", "Drop it."])
    files = frame.episode_index * (version == 2)
    for index, rows in frame.groupby(files):
        rows.to_parquet(folder / f"data/{index}.parquet")
        for camera in cameras:
            path = info["video_path"].format(video_key=camera, episode_index=index, file_index=0)
            write_video(folder / path, [np.full((16, 16, 3), 20 * n, np.uint8) for n in rows.index])
    if version == 2:
        tasks.reset_index(names="task").to_json(
            folder / "meta/tasks.jsonl", orient="records", lines=True
        )
        return folder
    tasks.to_parquet(folder / "meta/tasks.parquet")
    starts = frame[frame.frame_index == 0]
    clips = {"chunk_index": 0, "file_index": 0, "from_timestamp": starts.index / 10}
    listed = {f"videos/{camera}/{key}": own for camera in cameras for key, own in clips.items()}
    starts[["episode_index"]].assign(**listed).to_parquet(folder / "meta/episodes/0.parquet")
    return folder


def random_log(lengths, rng):
    steps, ids = sum(lengths), np.repeat(np.arange(len(lengths)), lengths)
    values = {
        name: rng.integers(-99, 99, steps) / 2 + 0.25
        for name in ("obs_pan", "obs_tilt", "action", "reward")
    }
    ends = np.append(np.diff(ids) > 0, True) & (rng.random(steps) < 0.5)
    marks = {"episode": ids, "step": np.hstack([np.arange(n) for n in lengths]), "terminated": ends}
    return pandas.DataFrame(values | marks)


def as_lerobot(frame):
    renamed = {"episode": "episode_index", "step": "frame_index", "reward": "next.reward"}
    state = {"observation.state": frame[["obs_pan", "obs_tilt"]].to_numpy().tolist()}
    frame = frame.rename(columns=renamed).drop(columns=["obs_pan", "obs_tilt"])
    return frame.assign(**state, task_index=frame.episode_index % 2)


def read_back(data):
    """Each episode as plain numbers, with its columns by name."""
    names = [
        name.split("[")[0].removeprefix("obs_") for name in data.observation_space.column_names("")
    ]
    seen = data.observations.vector[:, [names.index("pan"), names.index("tilt")]]
    done = data.action_space.unflatten(data.actions)
    rows = np.split(np.column_stack([seen, done, data.rewards]), data.ends[:-1])
    return sorted(zip((each.tolist() for each in rows), data.terminated.tolist(), strict=True))


@settings(max_examples=8)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(0, 999), st.integers(1, 3))
def test_one_log_in_every_format_sharded_interleaved_and_shuffled(
    tmp_path_factory, lengths, seed, files
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("formats")
    frame = random_log(lengths, rng)
    expected = sorted(
        (rows.iloc[:, :4].to_numpy().tolist(), bool(rows.terminated.any()))
        for _, rows in frame.groupby("episode")
    )
    sources = []
    for suffix, write in SHARDED.items():
        (folder / suffix).mkdir()
        shuffled, homes = (
            frame.sample(frac=1, random_state=rng),
            rng.integers(files, size=len(frame)),
        )
        for home, rows in shuffled.groupby(homes):
            write(rows[rng.permutation(frame.columns)], folder / suffix / f"part-{home}.{suffix}")
        sources += [folder / suffix, str(folder / suffix / "part-*")]
    for version in (2, 3):
        rows = as_lerobot(frame).sample(frac=1, random_state=rng)
        sources.append(
            write_lerobot(folder / f"v{version}", rows[rng.permutation(rows.columns)], version)
        )
    episodes = [
        rows.drop(columns="episode").to_dict("list") for _, rows in frame.groupby("episode")
    ]
    groups = {f"data/demo_{i}/{k}": v for i, e in enumerate(episodes) for k, v in e.items()}
    sources += [frame, frame.to_dict("records"), episodes, write_hdf5(folder / "groups.h5", groups)]
    for source in sources:
        assert read_back(dtjax.load(source)) == expected, source


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_a_long_table_is_read_in_stretches(tmp_path, monkeypatch, suffix):
    frame = random_log([700, 900, 1500], np.random.default_rng(0)).drop(columns="step")
    frame["obs_mode"] = ["none"] * 1200 + ["Heat"] * 900 + ["heat"] * 1000
    SHARDED[suffix](frame, tmp_path / f"log.{suffix}")
    monkeypatch.setattr(delimited, "_STRETCH", 30_000)
    monkeypatch.setattr(arrow, "_STRETCH_BYTES", 50_000)
    data = dtjax.load(tmp_path / f"log.{suffix}")
    assert data.fingerprint() == dtjax.load(frame).fingerprint() and data.episodes == 3
    assert data.observation_space.values[2] == ("Heat", "none")


def test_stretches_of_text_keep_quoted_line_breaks_and_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_STRETCH", 60)
    rows = [f'{at},{at / 7},"a remark\non two lines"' for at in range(30)]
    rows[3] = '3,0.4,a 5" pipe'
    (path := tmp_path / "log.csv").write_text("\n".join(["obs,action,remark", *rows]))
    assert dtjax.load(path).observations.vector[:, 0].tolist() == list(range(30))
    for extra in (",1", ",1,1"):
        rows = [f"{at},{at / 7}" + extra * (at == 21) for at in range(30)]
        path.write_text("\n".join(["obs,action", *rows]))
        with pytest.raises(dtjax.DtjaxError, match=r"line 23\b"):
            dtjax.load(path)


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_gives_its_cameras_names_and_tasks(tmp_path, version):
    frame = as_lerobot(random_log([3, 5, 4], np.random.default_rng(0))).drop(columns="next.reward")
    cameras = "observation.images.top", "observation.images.wrist"
    write_lerobot(tmp_path, frame, version, cameras)
    shutil.rmtree(tmp_path / "videos" / cameras[1])
    data = dtjax.load(tmp_path)
    (top,) = data.observations.images
    np.testing.assert_allclose(top.mean(axis=(1, 2, 3)), 20 * np.arange(12), atol=5)
    assert (
        data.instructions.tolist() == ["Lift it.", "Drop it.", "Lift it."] and not data.has_rewards
    )
    assert data.observation_space.column_names("") == ["pan", "tilt"]
    assert any(cameras[1] in note and "left out" in note for note in data.notes)
    with pytest.raises(dtjax.DtjaxError, match=r"wrist.*mp4 is missing"):
        dtjax.load(tmp_path, columns={"observation": "observation.images.*"})


def test_diffusion_policys_store_has_offsets_and_pixels_as_floats(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3))
    tree = {"data/img": pixels.astype("f4"), "data/state": np.eye(5), "data/action": np.eye(5) / 3}
    store = write_zarr(tmp_path / "set.zarr", tree | {"meta/episode_ends": np.array([2, 5])})
    packed = shutil.make_archive(store, "zip", store)
    for source in (store, packed):
        data = dtjax.load(source, columns={"observation": "img,state"})
        assert data.lengths.tolist() == [2, 3] and data.observations.images[0].dtype == np.uint8
        np.testing.assert_array_equal(data.observations.images[0], pixels)


def test_pictures_in_parquet_cells(tmp_path):
    image = pytest.importorskip("PIL.Image")
    pixels, cells = np.random.default_rng(0).integers(256, size=(2, 8, 9, 3), dtype=np.uint8), []
    for each in pixels:
        image.fromarray(each).save(file := io.BytesIO(), "png")
        cells.append({"bytes": file.getvalue(), "path": None})
    frame = pandas.DataFrame({"obs_camera": cells, "obs_x": [0.5, 1.5], "action": [0, 1]})
    frame.to_parquet(tmp_path / "log.parquet")
    seen = dtjax.load(tmp_path / "log.parquet").observations
    np.testing.assert_array_equal(seen.images[0], pixels)
    assert seen.vector.tolist() == [[0.5], [1.5]]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_table_with_an_episode_in_each_row(tmp_path, suffix):
    rows = [
        {"obs": np.eye(n, 2).tolist(), "action": [0.5] * n, "rewards": [1.0] * n} for n in (3, 4)
    ]
    SHARDED[suffix](pandas.DataFrame(rows), tmp_path / f"log.{suffix}")
    assert dtjax.load(tmp_path / f"log.{suffix}").fingerprint() == dtjax.load(rows).fingerprint()


def test_early_d3rlpy_paid_a_row_late(tmp_path):
    tree = {"observations": np.eye(5), "actions": np.arange(5) / 4, "rewards": np.arange(5.0)}
    tree |= {"terminals": [0, 0, 1, 0, 0], "episode_terminals": [0, 0, 1, 0, 1]}
    tree |= {"discrete_action": False}
    data = dtjax.load(write_hdf5(tmp_path / "old.h5", tree | {"create_mask": False}))
    assert data.rewards.tolist() == [1, 2, 4] and data.actions.ravel().tolist() == [0, 0.25, 0.75]
    assert data.terminated.tolist() == [True, False]
    assert dtjax.load(write_hdf5(tmp_path / "new.h5", tree | {"version": "1.0"})).steps == 5


def test_robomimics_split_and_patterns_within_its_observations(tmp_path):
    demo = {"obs/arm_x": [[0.5]], "obs/arm_y": [[1.5]], "obs/cube": [[2.5]], "actions": [[0.5]]}
    tree = {f"data/demo_{i}/{name}": value for i in range(3) for name, value in demo.items()}
    tree |= {"mask/train": [b"demo_0", b"demo_2"], "mask/valid": [b"demo_1"]}
    data = dtjax.load(write_hdf5(tmp_path / "lift.h5", tree), columns={"observation": "obs/arm_*"})
    assert str(data.observation_space) == "{arm_x: Box(1,), arm_y: Box(1,)}"
    assert held_out(data, 0.02).tolist() == [1] and not held_out(data, 0).size


def test_a_file_per_episode_in_natural_order(tmp_path):
    for length in (10, 9, 1):
        episode = {"obs": np.ones((length + 1, 2)), "action": np.ones(length) / 3}
        np.savez(tmp_path / f"episode{length}.npz", **episode)
    (tmp_path / "README.txt").write_text("Logged on Monday.")
    assert dtjax.load(tmp_path).lengths.tolist() == [1, 9, 10]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"set.tfrecord-00000-of-00001": ""}, "RLDS"),
        (
            {"out.json": '{"type": "SampleBatch", "obs": "BCJNGGhA", "actions": [0]}'},
            "RLlib's packed",
        ),
        ({"log.json": '[{"obs": 1}]'}, "one object per line"),
        ({"a.csv": "", "a.parquet": ""}, "several formats"),
        ({"log.xlsx": "no workbook"}, "damaged"),
        (
            {"a.csv": "obs,action\n1,2", "b.csv": "obs,action\n1,2x"},
            r"b.csv: '2x' in column 'action'",
        ),
        ({}, "holds no log"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(dtjax.DtjaxError, match=cause):
        dtjax.load(tmp_path)


def test_frames_that_are_stacked_first_become_channels():
    frames = np.random.default_rng(0).integers(256, size=(240, 4, 8, 9, 3), dtype=np.uint8)
    (image,) = dtjax.load(arrays() | {"observations": frames}).observations.images
    np.testing.assert_array_equal(image[..., 3:6], frames[:, 1])
