import json
import logging
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import dtjax
from dtjax.runs.folder import open_run
from tests.support import TINY, arrays, play, policy_of, python

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = FIXTURES / "format-1"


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


@pytest.mark.slow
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
    (run / "run.json").write_text('{"format": 3}')
    with pytest.raises(dtjax.DtjaxError, match=r"format 3.*upgrade dtjax"):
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


@pytest.mark.parametrize(
    "path", [p for p in sorted(FIXTURES.glob("format-*/*")) if p.is_dir()], ids=lambda p: p.name
)
def test_what_was_stored_still_acts_the_same(path, data):
    is_export = path.name.startswith("export")
    actor = dtjax.Actor.load(path) if is_export else dtjax.Actor(policy_of(dtjax.restore(path)))
    expected = json.loads(path.with_name("actions.json").read_text())[path.name]
    np.testing.assert_allclose(play(actor, data, 6), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["format-1/dt", "format-1/tt", "format-2/dt"])
def test_what_was_stored_still_trains_on(name, data, tmp_path):
    run = shutil.copytree(FIXTURES / name, tmp_path / "run")
    before, after = dtjax.restore(run), dtjax.resume(run, data, steps=4)
    moved = jax.tree.map(lambda a, b: np.abs(a - b).max(), before.weights, after.weights)
    assert 0 < max(jax.tree.leaves(moved)) < 3 * before.config.learning_rate
    assert dtjax.restore(run).step == 4


def test_format_1_keeps_training_on_all_of_a_small_set(tmp_path):
    run = shutil.copytree(STORED / "tt", tmp_path / "run")
    with np.load(run / "statistics.npz") as stored:
        np.savez(run / "statistics.npz", **dict(stored) | {"data_returns": np.ones(15)})
    edit(run, '"held_out": 0.02', '"held_out": 0.2')
    assert open_run(run).run.learner.config.held_out == 0


def edit(run, old, new):
    text = (run / "run.json").read_text()
    assert old in text
    (run / "run.json").write_text(text.replace(old, new))


@pytest.mark.parametrize(
    "change",
    [
        ('"width": 16', '"width": 32'),
        ('"relu"', '"gelu"'),
        ('"kind": "DT"', '"kind": "TT"'),
        ('"checksum"', '"sum"'),
        ('"format": 2', '"format": "2"'),
        ('"stages": {', '"stages": 5, "others": {'),
    ],
)
def test_an_edited_description_is_refused(run, change):
    edit(run, *change)
    with pytest.raises(dtjax.DtjaxError, match="is damaged"):
        dtjax.restore(run)


@pytest.mark.parametrize("change", [('"width": 8', '"width": 16'), ('"seeds": [', '"seeds": [1,')])
def test_an_edited_description_of_format_1_is_refused_where_shapes_show_it(change, tmp_path):
    run = shutil.copytree(STORED / "dt", tmp_path / "run")
    edit(run, *change)
    with pytest.raises(dtjax.DtjaxError, match="do not match its weights"):
        dtjax.restore(run)


def test_another_runs_files_are_refused(run, tmp_path):
    other = dtjax.train(TINY["dt"], arrays(seed=1)).save(tmp_path / "other")
    shutil.rmtree(run / "checkpoints")
    shutil.copytree(other / "checkpoints", run / "checkpoints")
    with pytest.raises(dtjax.DtjaxError, match="another run's"):
        dtjax.restore(run)
    shutil.copy(other / "statistics.npz", run)
    with pytest.raises(dtjax.DtjaxError, match=r"statistics\.npz is not this run's"):
        dtjax.restore(run)


def test_an_existing_empty_folder_is_filled_and_not_replaced(saved, tmp_path, monkeypatch):
    """Replacing fails on a mount point, and leaves a shell in a deleted folder."""
    (tmp_path / "lost+found").mkdir()
    monkeypatch.chdir(tmp_path)
    before = os.stat(tmp_path).st_ino
    dtjax.train(TINY["dt"], arrays(), ".")
    assert os.stat(tmp_path).st_ino == before and dtjax.restore(".").step == 20


def test_a_tilde_is_the_home_folder(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    dtjax.train(TINY["dt"], arrays(), "~/run")
    assert dtjax.restore("~/run").save("~/copy") == tmp_path / "home/copy"
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_saving_and_restoring_leave_logging_as_it_was(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    dtjax.restore(saved[0].save(tmp_path / "run"))
    assert logging.root.handlers == []
