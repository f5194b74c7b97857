"""Trains d3rlpy's DT on Hopper, in the peers' environment, for `time_to_score`.

Takes an .npz file, a number of episodes and a seed. Each line of input is the seconds of training
at which to evaluate, and is answered by a line of JSON. The settings are those of d3rlpy's own
reproduction script, but with a higher rate and a shorter warm-up: the paper's warm-up alone would
outlast the experiment.
"""

import contextlib
import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import torch
from worker import d3rlpy_dt, versions

SETTINGS, TARGET = {"batch_size": 64, "learning_rate": 6e-4}, 3600
WARM_UP = 100


def returns(algorithm: Any, env: Any, episodes: int) -> list[float]:
    actor, earned = algorithm.as_stateful_wrapper(TARGET), [0.0] * episodes
    for seed in range(episodes):
        actor.reset()
        observation, reward, over = env.reset(seed=seed)[0], 0.0, False
        while not over:
            observation, reward, *ends, _ = env.step(actor.predict(observation, reward))
            earned[seed], over = earned[seed] + reward, any(ends)
    return earned


def main(file: str, episodes: int, seed: int, out: Any) -> None:
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    robots = runpy.run_path(str(Path(__file__).parents[2] / "dtjax/envs/d4rl.py"))
    env = gymnasium.wrappers.TimeLimit(robots["Hopper"](), 1000)
    arrays = dict(np.load(file))
    about = SETTINGS | {"warm_up": WARM_UP, "target": TARGET}
    print(json.dumps({"settings": about, "versions": versions()}), file=out, flush=True)
    marks = map(float, sys.stdin)
    mark, began = next(marks), time.process_time()

    def evaluate_if_due(algorithm: Any, epoch: int, step: int) -> None:
        nonlocal began, mark
        if (seconds := time.process_time() - began) >= mark:
            row = {"seconds": seconds, "steps": step, "returns": returns(algorithm, env, episodes)}
            print(json.dumps(row), file=out, flush=True)
            if not (mark := next(marks, 0)):
                raise SystemExit
            began = time.process_time() - seconds

    dataset = d3rlpy.dataset.MDPDataset(**arrays)
    algorithm = d3rlpy_dt(
        dataset,
        d3rlpy.optimizers.WarmupSchedulerFactory(WARM_UP),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(0.001),
        **SETTINGS,
    )
    algorithm.fit(
        dataset,
        n_steps=100_000,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=evaluate_if_due,
    )


if __name__ == "__main__":
    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # d3rlpy logs to stdout
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), results)
