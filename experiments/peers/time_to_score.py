"""Score against training time on hopper-medium: default DT and d3rlpy's DT, each on one core.

taskset -c 0 python -m experiments.peers.time_to_score

The clock is the process's own. It starts with the data in memory, runs through preprocessing and
compilation, and stops during evaluation.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

import dtjax
from dtjax import hardware
from dtjax.agents.dt import DTLearner
from dtjax.evaluation.statistics import estimate
from dtjax.training.engine import Engine
from experiments import record
from experiments.datasets import dataset, is_replica
from experiments.peers.compare import HERE, peer_python

EPISODES = 30
OUR_STEPS = (500, 1000, 1500, 2000, 3000, 4000, 6000, 8000, 12_000, 16_000, 20_000, dtjax.DT.steps)
RUN_LENGTHS = (500, 1000, 2000, 4000, 8000)
PEER_MINUTES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 17, 20, 23, 26, 30)
Rows = Iterator[dict[str, Any]]  # the settings, then one row per evaluation


def _one_run(data: dtjax.Trajectories) -> Rows:
    """One default run, looked at on the way."""
    yield {"settings": vars(dtjax.DT())}
    began = time.process_time()
    learner = DTLearner.fit(dtjax.DT(), data)
    engine = Engine(learner, data, (0,))
    state = engine.place(engine.init())
    for start, stop in zip((0, *OUR_STEPS), OUR_STEPS, strict=False):
        state = engine.advance(state, start, stop)
        agent = dtjax.Agent(learner, jax.device_get(state.params.trained), (0,), data.returns)
        seconds = time.process_time() - began
        result = dtjax.evaluate(agent.policy(), data.task, EPISODES, progress=False)
        yield {"seconds": seconds, "steps": stop, "returns": result.returns}
        began = time.process_time() - seconds


def _short_run(steps: int) -> dict[str, Any]:
    data = dtjax.load(dataset("hopper-medium"))
    began = time.process_time()
    agent = dtjax.train(dtjax.DT(), data, steps=steps, progress=False)
    seconds = time.process_time() - began
    result = dtjax.evaluate(agent.policy(), data.task, EPISODES, progress=False)
    return {"seconds": seconds, "steps": steps, "returns": result.returns}


def _finished_runs(_: dtjax.Trajectories) -> Rows:
    """Whole runs of several lengths, each in a new process so that each pays for compilation."""
    yield {"settings": vars(dtjax.DT())}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        yield from pool.map(_short_run, RUN_LENGTHS)


def _d3rlpy(data: dtjax.Trajectories) -> Rows:
    terminals = data.is_last() & np.repeat(data.terminated, data.lengths)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(
            Path(file.name),
            observations=data.observations.vector,
            actions=data.actions,
            rewards=data.rewards,
            terminals=terminals,
            timeouts=data.is_last() & ~terminals,
        )
        arguments = [file.name, EPISODES, *(60 * minutes for minutes in PEER_MINUTES)]
        command = [peer_python(), HERE / "d3rlpy_learning.py", *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as peer:
            yield from map(json.loads, peer.stdout)
        if peer.returncode:
            raise SystemExit("d3rlpy failed; see above.")


LEARNERS = {"d3rlpy": _d3rlpy, "dtjax, one run": _one_run, "dtjax, finished runs": _finished_runs}


def curve(who: str) -> dict[str, Any]:
    data, points = dtjax.load(dataset("hopper-medium")), []
    rows = LEARNERS[who](data)
    (low, high) = data.task.reference
    about = next(rows)
    for row in rows:
        score = estimate(100 * (np.array(row.pop("returns")) - low) / (high - low))[0]
        points.append(row | {"score": score})
        print(who, row, score, flush=True)
    return about | {"episodes": EPISODES, "replica": is_replica("hopper-medium"), "points": points}


if __name__ == "__main__":
    if hardware.cores() > 1:
        raise SystemExit("Pin this to one core, as with taskset -c 0.")
    for name in LEARNERS:
        record.once("time-to-score", name, lambda name=name: curve(name))
