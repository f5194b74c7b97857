import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import dtjax
from dtjax.io.runs import open_run
from tests.support import TINY, arrays, play, policy_of, python

STORED = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    np.savez(folder / "data.npz", **arrays())
    agent = dtjax.train(TINY["dt"], folder / "data.npz", folder / "run")
    (folder / "data.npz").unlink()
    return agent, folder / "run"


@pytest.fixture
def run(saved, tmp_path):
    return Path(shutil.copytree(saved[1], tmp_path / "copy"))


@pytest.mark.optimised
def test_a_new_process_acts_identically_without_the_data(saved, run):
    code = "import sys, dtjax; policy = dtjax.restore(sys.argv[1]).policy()\n"
    code += "print(dtjax.Actor(policy).act([1, 2, 3]).tolist())"
    assert json.loads(python(code, run)) == dtjax.Actor(saved[0].policy()).act([1, 2, 3]).tolist()


def test_a_run_records_how_it_was_made(run, data):
    about = json.loads((run / "run.json").read_text())
    assert about["data"]["fingerprint"] == data.fingerprint() and "jax" in about["versions"]
    assert about["stages"]["agent"]["settings"] == vars(TINY["dt"])
    assert {"loss", "held_out_loss", "seconds"} <= set(open_run(run).records("metrics")[-1])


def test_a_run_is_never_overwritten(run, data):
    before = (run / "run.json").read_bytes()
    with pytest.raises(dtjax.DtjaxError, match="already exists"):
        dtjax.train(TINY["bc"], data, run)
    assert (run / "run.json").read_bytes() == before


def test_a_newer_format_is_refused(run):
    (run / "run.json").write_text('{"format": 2}')
    with pytest.raises(dtjax.DtjaxError, match=r"format 2.*upgrade dtjax"):
        dtjax.restore(run)


@pytest.mark.parametrize("pattern", ["run.json", "statistics.npz", "checkpoints/**/*"])
@pytest.mark.parametrize("damage", ["cut", "deleted"])
def test_damage_is_reported(run, pattern, damage):
    path = max(filter(Path.is_file, run.glob(pattern)), key=lambda file: file.stat().st_size)
    path.write_bytes(path.read_bytes()[:100]) if damage == "cut" else path.unlink()
    with pytest.raises(dtjax.DtjaxError, match="is damaged"):
        dtjax.restore(run)


def test_a_second_writer_is_refused(run, data):
    with open_run(run).locked(), pytest.raises(dtjax.DtjaxError, match="Another process"):
        dtjax.resume(run, data)


@pytest.mark.parametrize("name", ["dt", "tt", "token", "export"])
def test_what_format_1_stored_still_acts_the_same(name, data):
    path = STORED / name
    actor = (
        dtjax.Actor.load(path) if name == "export" else dtjax.Actor(policy_of(dtjax.restore(path)))
    )
    expected = json.loads((STORED / "actions.json").read_text())[name]
    np.testing.assert_allclose(play(actor, data, 6), expected, atol=1e-4)


def test_what_format_1_stored_still_trains_on(data, tmp_path):
    run = shutil.copytree(STORED / "dt", tmp_path / "run")
    before, after = dtjax.restore(run), dtjax.resume(run, data, steps=4)
    moved = jax.tree.map(lambda a, b: np.abs(a - b).max(), before.weights, after.weights)
    assert 0 < max(jax.tree.leaves(moved)) < 3 * before.config.learning_rate
