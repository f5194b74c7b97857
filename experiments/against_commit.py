"""Times this checkout and an earlier commit in turns, on the same cores.

python -m experiments.against_commit COMMIT [PATTERN ...]

The earlier source is imported under another name, so that both sides use the same threads. A
ratio is the median over pairs of neighbouring turns, as the machine's speed drifts.
"""

import contextlib
import fnmatch
import functools
import importlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from jaxlib import xla_client

import dtjax
from experiments.turns import Timer, in_turns, repeated

ROOT = Path(__file__).parents[1]
HOPPER, HUMANOID, PENDULUM = (11, 3), (348, 17), (3, 1)
WIDE, NARROW = {"beam_width": 128, "horizon": 15}, {"beam_width": 32, "horizon": 5}
_NO_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "0"}


def _arrays(shape: tuple[int, int], steps: int = 4000) -> dict[str, np.ndarray]:
    draw = functools.partial(np.random.default_rng(0).random, dtype=np.float32)
    columns = {"observations": draw((steps, shape[0])), "actions": 2 * draw((steps, shape[1])) - 1}
    return columns | {"rewards": draw(steps), "timeouts": np.arange(steps) % 1000 == 999}


@functools.cache
def _agent(side: Any, config: Any, shape: tuple[int, int]) -> Any:
    return side.train(config.replace(batch_size=1), _arrays(shape), steps=1, progress=False)


def _acting(
    side: Any, config: Any, shape: Any = HOPPER, envs: int | None = None, **options: Any
) -> Timer:
    actor = side.Actor(_agent(side, config, shape).policy(**options), envs).warm_up()
    return repeated(functools.partial(actor.act, np.zeros((envs, shape[0]) if envs else shape[0])))


def _training(side: Any, config: Any, updates: int, stage: str = "agent", **first: Any) -> Timer:
    """By the clock between rows of metrics."""
    data = side.load(_arrays(HOPPER))

    def timer() -> float:
        clock = []

        def note(row: Any) -> None:
            if row["stage"] == stage:
                clock.append(time.perf_counter())
            if len(clock) == 2:
                raise InterruptedError

        with contextlib.suppress(InterruptedError):
            side.train(config, data, callback=note, log_every=updates, progress=False, **first)
        return (clock[1] - clock[0]) / updates

    return timer


def _evaluating(side: Any, shape: Any, env: Any, episodes: int) -> Timer:
    policy = _agent(side, side.DT(), shape).policy(guidance=0)
    return repeated(lambda: side.evaluate(policy, env, episodes, progress=False))


def _loading(side: Any) -> Timer:
    np.savez("large.npz", **_arrays(HOPPER, 1_000_000))
    return repeated(lambda: side.load("large.npz"))


def _command(side: Any, line: str, on: str = "") -> Timer:
    """A fresh process, without the compilation cache."""
    np.savez("small.npz", **_arrays(PENDULUM))

    def run(line: str, out: Any) -> None:
        command = [sys.executable, "-m", side.__name__, *line.format(out=out, run=trained).split()]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | _NO_CACHE)

    trained = tempfile.mkdtemp(dir=".")
    if on:
        run(f"train {on} small.npz --env Pendulum-v1 --steps 20 --out {{out}}", trained)
    return repeated(lambda: run(line, tempfile.mkdtemp(dir=".")))


def _works(side: Any) -> dict[str, tuple[int, Callable[[], Timer]]]:
    """Each with its number of turns."""
    dt, tt = side.DT, side.TT

    def call(work: Any, *arguments: Any, **options: Any) -> Any:
        return functools.partial(work, side, *arguments, **options)

    hopper = functools.partial(
        gymnasium.make, "Hopper-v5", terminate_when_unhealthy=False, max_episode_steps=50
    )
    return {
        "Default DT, action": (41, call(_acting, dt(), guidance=0)),
        "Default DT, action x 64": (41, call(_acting, dt(), envs=64, guidance=0)),
        "Paper-size DT, action": (41, call(_acting, dt.paper())),
        "Default TT, decision": (41, call(_acting, tt())),
        "Default TT, decision x 8": (41, call(_acting, tt(), envs=8)),
        "Default TT, beam 32, horizon 5": (41, call(_acting, tt(), **NARROW)),
        "Default TT, beam 128, horizon 15": (41, call(_acting, tt(), **WIDE)),
        "Default TT, decision at Humanoid's shape": (41, call(_acting, tt(), HUMANOID)),
        "Paper-size TT, beam 32, horizon 5": (41, call(_acting, tt.paper(), **NARROW)),
        "Paper-size TT, beam 128, horizon 15": (15, call(_acting, tt.paper(), **WIDE)),
        "Default DT, update": (21, call(_training, dt(), 80)),
        "Default DT with a critic, update": (
            15,
            call(_training, dt(), 60, critic=side.Critic(steps=1)),
        ),
        "Critic, update": (21, call(_training, dt(), 80, "critic", critic=side.Critic())),
        "Default TT, update": (15, call(_training, tt(), 25)),
        "Paper-size DT, update": (15, call(_training, dt.paper(), 6)),
        "Paper-size TT, update of 32": (11, call(_training, tt.paper(batch_size=32), 3)),
        "Evaluating 256 JAX Pendulum episodes": (
            15,
            call(_evaluating, PENDULUM, "Pendulum-v1", 256),
        ),
        "Evaluating 128 Hopper episodes": (15, call(_evaluating, HOPPER, hopper, 128)),
        "Loading a million steps": (41, call(_loading)),
        "Cold `dtjax train dt`": (5, call(_command, "train dt small.npz --steps 20 --out {out}")),
        "Cold `dtjax eval`": (5, call(_command, "eval {run} --episodes 2", "dt")),
        "Cold `dtjax export` of TT": (5, call(_command, "export {run} --out {out}", "tt")),
    }


def _import_commit(commit: str, folder: Path) -> Any:
    archive = subprocess.check_output(["git", "archive", commit, "dtjax"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for path in (folder / "dtjax").rename(folder / "earlier").rglob("*.py"):
        path.write_text(re.sub(r"\bdtjax\b", "earlier", path.read_text()))
    sys.path.insert(0, str(folder))
    return importlib.import_module("earlier")


def main(commit: str, patterns: list[str]) -> None:
    # Each client has its own threads, and where those happen to run is worth a tenth.
    xla_client.make_cpu_client = functools.cache(xla_client.make_cpu_client)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sides = [_works(_import_commit(commit, Path(folder))), _works(dtjax)]
        for name, (turns, _) in sides[0].items():
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns or ["*"]):
                before, now = 1e3 * in_turns([works[name][1]() for works in sides], turns)
                times = f"{np.median(before):.4g} ms then, {np.median(now):.4g} ms now"
                print(f"{name}: {np.median(now / before):.3f} ({times})", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
