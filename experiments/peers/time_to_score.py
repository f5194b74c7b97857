"""Score against training time on hopper-medium: our DT and d3rlpy's, each on one core.

taskset -c 0 python -m experiments.peers.time_to_score [LEARNER ...]

Every run has a fresh process, without the compilation cache. The clock is that process's own. It
starts with the data in memory, runs through preprocessing and compilation, and stops during
evaluation. A point is the mean over the training seeds, as one run's score swings widely.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import dtjax
from dtjax.evaluation.statistics import estimate
from dtjax.runtime import hardware
from experiments import record
from experiments.datasets import dataset, is_replica
from experiments.peers.compare import HERE, peer_python

WANTED_SCORE, EPISODES = 55, 30
OUR_SEEDS, PEER_SEEDS = range(10), range(3)  # each of the peer's takes a quarter of an hour
OUR_STEPS = (500, 1000, 1500, 2000, 3000, 4000, 6000)
RUN_LENGTHS = (1000, 2000)
PEER_MINUTES = (0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 14, 17, 20, 23, 26, 30)
PEER_AT_LEAST_SECONDS = 600  # after which it is stopped if it has reached the score
OURS = dtjax.DT(advantage=False, spread=False)  # like the peer, it goes by returns
Row = dict[str, Any]


@functools.cache
def _data() -> dtjax.Trajectories:
    return dtjax.load(dataset("hopper-medium"))


def _point(rows: tuple[Row, ...]) -> Row:
    """From one evaluation of each training seed."""
    low, high = _data().task.reference
    scores = 100 * (np.array([row["returns"] for row in rows]) - low) / (high - low)
    point = {name: np.mean([row[name] for row in rows]) for name in ("seconds", "steps")}
    point |= {"score": estimate(scores)[0], "by_seed": scores.mean(axis=1).tolist()}
    print(f"{point['seconds']:.1f} s: {point['score']}", flush=True)
    return point


def _run(seed: int, steps: int, marks: tuple[int, ...]) -> list[Row]:
    """`dtjax.train` up to the last mark, with its periodic evaluation taken off the clock."""
    jax.config.update("jax_enable_compilation_cache", False)
    data, rows, looks = _data(), [], itertools.count(OUR_STEPS[0], OUR_STEPS[0])
    began = time.process_time()

    def look(policies: Any, *_: Any, **__: Any) -> Any:
        nonlocal began
        if (step := next(looks)) in marks:
            seconds = time.process_time() - began
            guided = [
                dataclasses.replace(p, options=p.options.replace(guidance=3)) for p in policies
            ]
            result = dtjax.evaluate(guided, data.task, EPISODES, progress=False)
            rows.append({"seconds": seconds, "steps": step, "returns": result.returns[0]})
            began = time.process_time() - seconds
        if step == marks[-1]:
            raise InterruptedError
        return mock.Mock(returns=np.zeros((1, 1)))

    with mock.patch("dtjax.training.api.evaluate", look), contextlib.suppress(InterruptedError):
        options = {"steps": steps, "eval_every": OUR_STEPS[0], "progress": False}
        dtjax.train(OURS, data, seeds=[seed], **options)
    return rows


def _dtjax(runs: dict[int, tuple[int, ...]]) -> Row:
    """`runs` gives the marks for each length of run."""
    points, spawn = [], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for steps, marks in runs.items():
            by_seed = pool.map(functools.partial(_run, steps=steps, marks=marks), OUR_SEEDS)
            points += map(_point, zip(*by_seed, strict=True))
    return {"settings": vars(OURS), "points": points}


@contextlib.contextmanager
def _peers() -> Iterator[list[Any]]:
    """One waiting process per seed."""
    data = _data()
    terminals = data.is_last() & np.repeat(data.terminated, data.lengths)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file, contextlib.ExitStack() as stack:
        np.savez(
            Path(file.name),
            observations=data.observations.vector,
            actions=data.actions,
            rewards=data.rewards,
            terminals=terminals,
            timeouts=data.is_last() & ~terminals,
        )
        command = [peer_python(), HERE / "d3rlpy_learning.py", file.name, str(EPISODES)]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        yield [
            stack.enter_context(subprocess.Popen([*command, str(s)], **pipes)) for s in PEER_SEEDS
        ]


def _d3rlpy() -> Row:
    def advance(peer: Any, minutes: float) -> Row:
        print(60 * minutes, file=peer.stdin, flush=True)
        return json.loads(peer.stdout.readline())

    points: list[Row] = []
    with _peers() as peers:
        about, *_ = [json.loads(peer.stdout.readline()) for peer in peers]
        for minutes in PEER_MINUTES:
            points.append(_point(tuple(advance(peer, minutes) for peer in peers)))
            arrived = any(point["score"][0] >= WANTED_SCORE for point in points)
            if arrived and points[-1]["seconds"] >= PEER_AT_LEAST_SECONDS:
                break
    return about | {"points": points}


LEARNERS: dict[str, Callable[[], Row]] = {
    "d3rlpy": _d3rlpy,
    "dtjax, during a full run": lambda: _dtjax({dtjax.DT.full_steps: OUR_STEPS}),
    "dtjax, finished short runs": lambda: _dtjax({n: (n,) for n in RUN_LENGTHS}),
}


if __name__ == "__main__":
    if hardware.cores() > 1:
        raise SystemExit("Pin this to one core, as with taskset -c 0.")
    shared = {"episodes": EPISODES, "replica": is_replica("hopper-medium")}
    for name in sys.argv[1:] or LEARNERS:
        record.once("time-to-score", name, lambda name=name: LEARNERS[name]() | shared)
