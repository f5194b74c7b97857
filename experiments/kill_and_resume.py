"""Kills training at random moments, resumes it, and compares the end with an unbroken run's.

python -m experiments.kill_and_resume
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dtjax.io import checkpoints
from dtjax.io.runs import open_run
from experiments import record


def _ending(folder: Path) -> Any:
    """Weights, optimiser state and logged losses."""
    run = open_run(folder)
    arrays = checkpoints.read(run.checkpoint_folder("agent"), run.learners["agent"].config.steps)
    rows = [row | {"seconds": 0} for row in run.records("metrics")]
    return {name: array.tobytes() for name, array in arrays.items() if name != "clock"}, rows


def trials(data: Path, folder: Path, options: list[str], count: int) -> Iterator[dict[str, Any]]:
    def train(out: Path, timeout: float | None = None) -> None:
        fresh = [
            "train",
            "dt",
            str(data),
            "--out",
            str(out),
            "--checkpoint-seconds",
            "0.2",
            *options,
        ]
        command = [
            sys.executable,
            "-m",
            "dtjax",
            *(["resume", str(out)] if out.exists() else fresh),
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=timeout)

    began = time.monotonic()
    train(folder / "unbroken")
    total, expected = time.monotonic() - began, _ending(folder / "unbroken")
    strata = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    for index, moment in enumerate(strata * total):
        out = folder / f"killed-{index}"
        with contextlib.suppress(subprocess.TimeoutExpired):  # which sends SIGKILL
            train(out, moment)
        step = checkpoints.latest_step(out / "checkpoints/agent")
        saving = any(out.glob("checkpoints/agent/*tmp*"))
        train(out)
        yield {
            "second": moment,
            "step": step,
            "while_saving": saving,
            "bit_equal": _ending(out) == expected,
        }


def main() -> None:
    from experiments.datasets import dataset

    options = ["--steps", "1500", "--width", "16", "--batch-size", "8", "--dropout", "0.1"]
    with tempfile.TemporaryDirectory() as folder:
        list(
            trials(dataset("maze"), Path(folder, "warm"), options, 0)
        )  # fills the compilation cache
        found = list(trials(dataset("maze"), Path(folder), options, 20))
    counts = {name: sum(trial[name] for trial in found) for name in ("bit_equal", "while_saving")}
    counts["before_first_checkpoint"] = sum(trial["step"] is None for trial in found)
    record.write("checks", "kill and resume", counts | {"trials": found, "options": options})


if __name__ == "__main__":
    main()
