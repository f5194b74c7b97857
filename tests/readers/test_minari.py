import json
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import dtjax

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "home"))
    return tmp_path / "home"


def create(data_format="hdf5", **options):
    """The space lists z before a, which HDF5 and Arrow return in different orders."""
    space = spaces.Dict([("z", spaces.Box(0, 9, (1,))), ("a", spaces.Discrete(9))])
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations={"z": np.full((n + 1, 1), n, np.float32), "a": np.arange(n + 1)},
            actions=np.ones(n, int),
            rewards=[1.0] * n,
            terminations=[False] * (n - 1) + [n == 2],
            truncations=[False] * (n - 1) + [n != 2],
        )
        for n in (2, 3)
    ]
    return minari.create_dataset_from_buffers(
        "tests/tiny-v0",
        episodes,
        observation_space=space,
        action_space=spaces.Discrete(4),
        data_format=data_format,
        **options,
    )


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_ids_folders_and_objects_agree_in_every_format(home, data_format):
    dataset = create(data_format)
    for source in ("tests/tiny-v0", home / "tests/tiny-v0", home / "tests/tiny-v0/data", dataset):
        data = dtjax.load(source)
        assert data.observations.vector.tolist() == [[0, 2], [1, 2], [0, 3], [1, 3], [2, 3]]
        assert data.terminated.tolist() == [True, False] and str(data.action_space) == "Discrete(4)"
    assert dtjax.load(dataset.filter_episodes(lambda episode: len(episode) == 3)).steps == 3


def test_an_absent_id_is_downloaded_and_a_failure_is_one_sentence(home, tmp_path, monkeypatch):
    create()
    shutil.move(home / "tests", tmp_path / "remote")
    monkeypatch.setattr(
        minari, "download_dataset", lambda _: shutil.move(tmp_path / "remote", home / "tests")
    )
    assert dtjax.load("tests/tiny-v0").steps == 5
    with pytest.raises(
        dtjax.DtjaxError, match=r"tests/other-v0: .*downloading it from Minari failed"
    ):
        dtjax.load("tests/other-v0")
    with pytest.raises(dtjax.DtjaxError, match="ends in a version"):
        dtjax.load("tests/tiny")


@pytest.mark.parametrize("env_id", ["Trap-v0", "trap:Trap-v0"])
def test_metadata_never_runs_code(home, tmp_path, monkeypatch, env_id):
    create()
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    path = home / "tests/tiny-v0/data/metadata.json"
    metadata = json.loads(path.read_text())
    metadata["env_spec"] = json.dumps(
        {"id": env_id, "entry_point": "trap:Trap", "additional_wrappers": []}
    )
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(dtjax.DtjaxError, match="no environment is registered"):
        dtjax.load("tests/tiny-v0")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("wrap", "named"),
    [(wrappers.RecordEpisodeStatistics, True), (wrappers.NormalizeObservation, False)],
)
def test_an_environment_that_wrappers_changed_is_not_taken_for_the_bare_one(wrap, named):
    data = dtjax.load(create(env=wrap(gymnasium.make("Pendulum-v1"))))
    assert (data.task is not None) == named
    assert any(wrap.__name__ in note for note in data.notes) != named
