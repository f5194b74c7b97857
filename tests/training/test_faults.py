import os
import signal

import chex
import numpy as np
import pytest

import dtjax
from dtjax.runs.folder import open_run
from tests.support import TINY, arrays, flags, python

DT = TINY["paper"]


def without_clock(path):
    return [row | {"seconds": 0} for row in open_run(path).records("metrics")]


@pytest.mark.parametrize(
    ("stage", "number"), [("agent", signal.SIGINT), ("critic", signal.SIGTERM)]
)
def test_a_signal_saves_and_the_resumed_run_is_bit_equal(data, tmp_path, stage, number):
    options = {"critic": dtjax.Critic(width=16, steps=20, batch_size=8), "log_every": 4}
    unbroken = dtjax.train(DT, data, tmp_path / "unbroken", **options)

    def interrupt(row):
        if (row["stage"], row["step"]) == (stage, 8):
            os.kill(os.getpid(), number)

    with pytest.raises(KeyboardInterrupt, match="Stopped at step 8 of 20"):
        dtjax.train(DT, data, tmp_path / "broken", callback=interrupt, **options)
    resumed = dtjax.resume(tmp_path / "broken", data)
    for name in ("critic", "agent"):
        chex.assert_trees_all_equal(*(run.checkpoints[name].weights for run in (resumed, unbroken)))
    assert without_clock(tmp_path / "broken") == without_clock(tmp_path / "unbroken")


def test_ten_steps_and_ten_more_equal_twenty(data, tmp_path):
    dtjax.train(DT, data, tmp_path / "run", steps=10)
    dtjax.resume(tmp_path / "run", data, steps=20)
    chex.assert_trees_all_equal(
        dtjax.restore(tmp_path / "run").weights, dtjax.train(DT, data).weights
    )


def test_resuming_notices_changed_data(tmp_path):
    np.savez(tmp_path / "data.npz", **arrays())
    dtjax.train(DT, tmp_path / "data.npz", tmp_path / "run")
    np.savez(tmp_path / "data.npz", **arrays(seed=1))
    with pytest.raises(dtjax.DtjaxError, match="has changed"):
        dtjax.resume(tmp_path / "run", steps=30)
    assert open_run(tmp_path / "run").run.learner.config.steps == 20


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(data, tmp_path):
    config = TINY["dt"].replace(learning_rate=1e6, steps=200)
    with pytest.raises(dtjax.DtjaxError, match=r"diverged by step \d+.*is kept"):
        dtjax.train(config, data, tmp_path / "run", checkpoint_seconds=0, log_every=1)
    chex.assert_tree_all_finite(dtjax.restore(tmp_path / "run").weights)


FULL_DISK = """
import resource, signal, sys, dtjax
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
try:
    dtjax.resume(sys.argv[1], steps=20)
except dtjax.DtjaxError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.optimised
def test_a_failing_disk_gives_a_clear_error_and_loses_nothing(tmp_path):
    np.savez(tmp_path / "data.npz", **arrays())
    dtjax.train(DT, tmp_path / "data.npz", tmp_path / "run", steps=10, log_every=10)
    assert "free some space" in python(FULL_DISK, tmp_path / "run")
    assert open_run(tmp_path / "run").steps_done("agent") == 10
    chex.assert_trees_all_equal(
        dtjax.resume(tmp_path / "run").weights, dtjax.train(DT, arrays()).weights
    )


@pytest.mark.slow
def test_runs_killed_at_random_moments_end_bit_equal(tmp_path):
    from experiments.kill_and_resume import trials

    np.savez(tmp_path / "data.npz", **arrays())
    options = flags(TINY["dt"].replace(steps=300))
    found = list(trials(tmp_path / "data.npz", tmp_path, options, 2))
    assert [(trial["mid_run"], trial["bit_equal"]) for trial in found] == [(True, True)] * 2


def test_a_bucket_address_does_not_become_a_local_folder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dtjax.DtjaxError, match="Only local folders"):
        dtjax.train(DT, data, "gs://bucket/run")
    assert not list(tmp_path.iterdir())
