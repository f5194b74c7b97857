"""Where experiments keep their data, their runs and their committed results."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from dtjax.folders import replace_text
from dtjax.runs.description import versions
from dtjax.runtime.hardware import device_name

RESULTS = Path(__file__).parent / "results"
WORK = Path(__file__).parents[1] / "runs"  # ignored by git


def read(experiment: str) -> dict[str, Any]:
    path = RESULTS / f"{experiment}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write(experiment: str, key: str, result: dict[str, Any]) -> None:
    """One line per entry, each with the hardware and versions that produced it."""
    stamped = result | {
        "device": device_name(),
        "versions": versions() | result.get("versions", {}),
    }
    rounded = json.loads(json.dumps(stamped), parse_float=lambda text: float(f"{float(text):.5g}"))
    RESULTS.mkdir(exist_ok=True)
    WORK.mkdir(exist_ok=True)
    with filelock.FileLock(WORK / ".results.lock"):  # experiments may run side by side
        _add(experiment, key, rounded)
    print(key, {name: value for name, value in rounded.items() if len(str(value)) < 60}, flush=True)


def _add(experiment: str, key: str, rounded: dict[str, Any]) -> None:
    lines = [
        f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (read(experiment) | {key: rounded}).items()
    ]
    replace_text(RESULTS / f"{experiment}.json", "{\n" + ",\n".join(lines) + "\n}\n")


def once(experiment: str, key: str, measure: Callable[[], dict[str, Any]]) -> None:
    """Skips what is already recorded, so that an experiment resumes. Delete a line to redo it."""
    if key not in read(experiment):
        write(experiment, key, measure())
