"""Trains and scores models through the command line, with default settings unless stated.

python -m experiments.scores [PATTERN ...]

Patterns such as "hopper-medium/*" choose among the entries. Runs resume where they stopped.
Settings were tuned on episode seeds from 5000; scores use the seeds from 0.
"""

import fnmatch
import functools
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import dtjax
from dtjax.io.runs import open_run
from experiments import record
from experiments.datasets import dataset, is_replica

MODELS = {
    "bc": "bc",
    "top-bc": "bc --best 0.1",
    "dt": "dt",
    "dt-delayed": "dt --delay-rewards",
    "dt-critic": "dt --critic",
    "tt": "tt",
    "bc-short": "bc --steps 3000",
    "dt-short": "dt --steps 3000",
    "tt-short": "tt --steps 3000",
    "tt-critic": "tt --critic",
    "tt-goals": "tt --goals",
}
# (data, model, options of `dtjax eval`)
ENTRIES = [
    *(
        (data, model, "--episodes 100")
        for data in ("hopper-medium", "walker2d-medium")
        for model in ("bc", "dt")
    ),
    *(
        ("hopper-medium", model, "--episodes 100")
        for model in ("top-bc", "dt-delayed", "dt-critic")
    ),
    ("hopper-medium", "dt-critic", "--episodes 100 --critic own"),
    *((data, "dt", "--episodes 100 --guidance 0") for data in ("hopper-medium", "walker2d-medium")),
    *(
        ("hopper-medium", "dt", f"--episodes 100 --target-return {t}")
        for t in (500, 1000, 1500, 2000, 2500, 3000, 4000)
    ),
    *((data, "tt", "--episodes 50") for data in ("hopper-medium", "walker2d-medium")),
    ("hopper-medium", "tt", "--episodes 50 --beam-width 1 --horizon 1 --children 1"),
    *(
        ("hopper-medium", "tt", f"--episodes 20 --beam-width {b} --horizon {h}")
        for b, h in [(4, 2), (32, 5), (8, 10)]
    ),
    *(
        (data, model, f"--episodes 50 {options}".strip())
        for data in ("pointmaze-medium", "pointmaze-large")
        for model, options in [
            ("bc-short", ""),
            ("dt-short", ""),
            ("tt-critic", ""),
            ("tt-critic", "--critic own"),
        ]
    ),
    *(
        (f"pointmaze-{size}", "tt-critic", "--episodes 20 --critic off")
        for size in ("medium", "large")
    ),
    ("pointmaze-umaze", "tt-goals", "--episodes 50"),
    ("cartpole", "dt-short", "--episodes 100 --env CartPole-v1"),
    ("cartpole", "tt-short", "--episodes 10 --env CartPole-v1"),
    *(("key-door", model, "--episodes 200") for model in ("bc-short", "dt-short")),
    ("key-door-pixels", "dt-short", "--episodes 200"),
]


def _dtjax(*arguments: Any) -> str:
    command = [sys.executable, "-m", "dtjax", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_folder(data: str, model: str) -> Path:
    """The finished run."""
    out = record.WORK / "scores" / f"{data}-{model}"
    clock = out / "wall-seconds.txt"
    if not clock.exists():
        kind, *options = MODELS[model].split()
        began, fresh = time.monotonic(), not out.exists()
        _dtjax("train", kind, dataset(data), "--out", out, *options) if fresh else _dtjax(
            "resume", out
        )
        clock.write_text(json.dumps(time.monotonic() - began if fresh else None))
    return out


def trained(data: str, model: str) -> dtjax.Agent:
    return dtjax.restore(run_folder(data, model))


def _score(data: str, model: str, options: str) -> dict[str, Any]:
    out = run_folder(data, model)
    row = json.loads(_dtjax("eval", out, "--json", *options.split()).splitlines()[-1])
    del row["returns_by_seed"]
    run = open_run(out)
    return row | {
        "replica": is_replica(data),
        "training_seconds": json.loads((out / "wall-seconds.txt").read_text()),
        "settings": {stage: vars(learner.config) for stage, learner in run.learners.items()},
        "fingerprint": run.data["fingerprint"],
    }


def main(patterns: list[str]) -> None:
    for data, model, options in ENTRIES:
        key = f"{data}/{model} {options}"
        if any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns or ["*"]):
            record.once("scores", key, functools.partial(_score, data, model, options))


if __name__ == "__main__":
    main(sys.argv[1:])
