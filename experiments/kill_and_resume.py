"""Kills training at random moments, resumes it, and compares the end with an unbroken run's.

python -m experiments.kill_and_resume
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dtjax.runs import checkpoints
from dtjax.runs.folder import open_run
from experiments import record

Trial = dict[str, Any]


def _ending(out: Path) -> Any:
    """Weights, optimiser state and logged losses."""
    folder = open_run(out)
    last = folder.latest("agent")
    arrays = checkpoints.flatten(last.weights) | dict(last.rest)
    rows = [row | {"seconds": 0} for row in folder.records("metrics")]
    return {name: array.tobytes() for name, array in arrays.items() if name != "clock"}, rows


def _start(*arguments: Any) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "dtjax", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def _finish(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise RuntimeError(f"{process.args} failed.")


def trials(data: Path, folder: Path, options: list[str], count: int) -> Iterator[Trial]:
    """Each kill waits for a checkpoint at a random place, and every other one for the next save."""

    def train(out: Path) -> subprocess.Popen[bytes]:
        return _start("train", "dt", data, "--out", out, "--checkpoint-seconds", 0, *options)

    _finish(train(folder / "unbroken"))
    expected, total = _ending(folder / "unbroken"), open_run(folder / "unbroken").steps_done()
    shares = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    for index, share in enumerate(shares):
        out = folder / f"killed-{index}"
        saved = out / "checkpoints/agent"

        def is_saving(saved: Path = saved) -> bool:
            return any(saved.glob("*tmp*"))

        with train(out) as process:
            while process.poll() is None and not (
                (checkpoints.latest_step(saved) or 0) > 0.8 * share * total
                and is_saving() == bool(index % 2)
            ):
                time.sleep(0.002)
            process.kill()
        found = {"step": checkpoints.latest_step(saved), "while_saving": is_saving()}
        before = (out / "metrics.jsonl").read_text().splitlines()[0]
        _finish(_start("resume", out))
        # A run that began again would have logged its first row with another time.
        kept = json.loads(before) == open_run(out).records("metrics")[0]
        yield found | {
            "mid_run": kept and 0 < found["step"] < total,
            "bit_equal": _ending(out) == expected,
        }


def main() -> None:
    from experiments.datasets import dataset

    options = ["--steps", "1500", "--width", "16", "--batch-size", "8", "--dropout", "0.1"]
    with tempfile.TemporaryDirectory() as folder:
        found = list(trials(dataset("maze"), Path(folder), options, 20))
    names = "bit_equal", "while_saving", "mid_run"
    counts = {name: sum(trial[name] for trial in found) for name in names}
    record.write("checks", "kill and resume", counts | {"trials": found, "options": options})


if __name__ == "__main__":
    main()
