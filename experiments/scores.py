"""Trains and scores models that go by returns, as published, through the command line.

python -m experiments.scores [PATTERN ...]

Patterns such as "hopper-medium/*" choose among the entries. Runs resume where they stopped.
Settings were tuned on episode seeds from 5000; scores use the seeds from 0.
"""

import fnmatch
import functools
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import dtjax
from dtjax.runs.folder import open_run
from experiments import record
from experiments.datasets import is_replica, sources

_DT, _TT = "--no-advantage --no-spread --steps", "--no-advantage --steps"
MODELS = {
    "bc": f"bc {_DT} 25000",
    "top-bc": f"bc --best 0.1 {_DT} 25000",
    "dt": f"dt {_DT} 25000",
    "dt-delayed": f"dt --delay-rewards {_DT} 25000",
    "dt-critic": f"dt --critic-steps 50000 {_DT} 25000",
    "tt": f"tt {_TT} 16000",
    "bc-short": f"bc {_DT} 3000",
    "dt-short": f"dt {_DT} 3000",
    "tt-short": f"tt {_TT} 3000",
    "tt-critic": f"tt --critic-steps 50000 {_TT} 16000",
    "tt-goals": "tt --goals --steps 16000",
}
LOCOMOTION = ("hopper-medium", "walker2d-medium", "halfcheetah-medium", "hopper-medium-expert")
COMPARED = ("bc", "top-bc", "dt", "tt", "dt-critic")


class Entry(NamedTuple):
    data: str
    model: str
    episodes: int
    options: str = ""  # of `dtjax eval`
    seed: int = 0  # of training

    @property
    def key(self) -> str:
        words = f"{self.data}/{self.model} --episodes {self.episodes} {self.options}".strip()
        return f"{words} (seed {self.seed})" if self.seed else words


def _entries() -> Iterator[Entry]:
    for data, model in itertools.product(LOCOMOTION, COMPARED):
        for seed in range(3 if data == "hopper-medium" else 1):
            yield Entry(data, model, 50 if model == "tt" else 100, seed=seed)
    for data in LOCOMOTION:
        for seed in range(3 if data == "hopper-medium" else 1):
            yield Entry(data, "dt", 100, "--guidance 3", seed)
        yield Entry(data, "dt-critic", 100, "--critic own")
    for data in ("hopper-medium", "hopper-medium-expert"):
        yield Entry(data, "dt-delayed", 100)
        for target in (500, 1000, 1500, 2000, 2500, 3000, 3500, 4000, 5000):
            yield Entry(data, "dt", 50, f"--target-return {target}")
    yield Entry("hopper-medium", "tt", 50, "--beam-width 1 --horizon 1 --children 1")
    for width, horizon in [(4, 2), (32, 5), (8, 10)]:
        yield Entry("hopper-medium", "tt", 20, f"--beam-width {width} --horizon {horizon}")
    for data in ("pointmaze-medium", "pointmaze-large"):
        yield from (Entry(data, model, 50) for model in ("bc-short", "dt-short", "tt-critic"))
        yield Entry(data, "tt-critic", 50, "--critic own")
        yield Entry(data, "tt-critic", 20, "--critic off")
    yield Entry("pointmaze-umaze", "tt-goals", 50)
    yield Entry("cartpole", "dt-short", 100, "--env CartPole-v1")
    yield Entry("cartpole", "tt-short", 10, "--env CartPole-v1")
    yield from (Entry("key-door", model, 200) for model in ("bc-short", "dt-short"))
    yield Entry("key-door-pixels", "dt-short", 200)


ENTRIES = list(_entries())


def _dtjax(*arguments: Any) -> str:
    command = [sys.executable, "-m", "dtjax", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _core_seconds() -> float:
    """Used by finished commands. Unlike the wall clock, it ignores what else the machine does."""
    used = os.times()
    return used.children_user + used.children_system


def run_folder(data: str, model: str, seed: int = 0) -> Path:
    """The finished run."""
    out = record.WORK / "scores" / (f"{data}-{model}" + f"-{seed}" * bool(seed))
    clock = out / "core-seconds.txt"
    if not clock.exists():
        (kind, *options), paths = MODELS[model].split(), sources(data)
        began, fresh = _core_seconds(), not out.exists()
        if fresh:
            _dtjax("train", kind, *paths, "--out", out, "--seeds", seed, *options)
        else:
            _dtjax("resume", out)
        clock.write_text(json.dumps(_core_seconds() - began if fresh else None))
    return out


def trained(data: str, model: str) -> dtjax.Agent:
    return dtjax.restore(run_folder(data, model))


def _score(entry: Entry) -> dict[str, Any]:
    out = run_folder(entry.data, entry.model, entry.seed)
    printed = _dtjax("eval", out, "--json", "--episodes", entry.episodes, *entry.options.split())
    row, run = json.loads(printed.splitlines()[-1]), open_run(out).run
    del row["returns_by_seed"]
    return row | {
        "replica": is_replica(entry.data),
        "training_seconds": json.loads((out / "core-seconds.txt").read_text()),
        "settings": {stage: vars(learner.config) for stage, learner in run.learners.items()},
        "fingerprint": run.data["fingerprint"],
    }


def main(patterns: list[str]) -> None:
    for entry in ENTRIES:
        if any(fnmatch.fnmatchcase(entry.key, pattern) for pattern in patterns or ["*"]):
            record.once("scores", entry.key, functools.partial(_score, entry))


if __name__ == "__main__":
    main(sys.argv[1:])
