"""Each benchmark blocks on its results, and reports compilation apart."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dtjax.algorithm import Algorithm
from dtjax.base import Planner, Policy
from dtjax.bench.machine import matrix_flops
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.evaluation.actor import Actor
from dtjax.evaluation.evaluate import evaluate
from dtjax.evaluation.timing import decision_seconds
from dtjax.runs.agent import Agent
from dtjax.runs.checkpoints import Checkpoint
from dtjax.runs.description import Run
from dtjax.runtime.hardware import matrix_gflops
from dtjax.training.engine import Engine
from dtjax.training.state import as_helpers
from dtjax.trees import take

Row = dict[str, Any]
SHAPES = {"hopper": (11, 3), "walker2d": (17, 6), "ant": (27, 8), "humanoid": (348, 17)}


def untrained(config: Algorithm, data: Trajectories, **stage_options: Any) -> Agent:
    """With all the helpers that it would act with."""
    stages = config.stages(config.stage_options(**stage_options), Profile.of(data), data.steps)
    learners = {name: each.learner.fit(each, data) for name, each in stages.items()}
    first = {
        name: Checkpoint(0, Engine(learner, data, (0,)).first_params().trained)
        for name, learner in learners.items()
    }
    return Agent(Run(learners, (0,), data.returns, data.task), first)


def _latency(seconds: Any) -> Row:
    return {
        "median_ms": 1e3 * float(np.median(seconds)),
        "p99_ms": 1e3 * float(np.quantile(seconds, 0.99)),
    }


def _compiled(trace: Callable[[], Any]) -> tuple[Any, Row]:
    """The traced program, and the time to compile it. A first call would also time the work."""
    start = time.perf_counter()
    traced = trace()
    traced.lower().compile()
    return traced, {"compile_s": time.perf_counter() - start}


def _cost(traced: Any, seconds: float, cores: int = 1) -> Row:
    """The peak memory is XLA's own plan for the program: inputs, outputs and scratch."""
    used = traced.lower().compile().memory_analysis()
    peak = used.temp_size_in_bytes + used.argument_size_in_bytes + used.output_size_in_bytes
    share = matrix_flops(traced.jaxpr.jaxpr) / seconds / 1e9 / matrix_gflops()
    return {"peak_mb": cores * peak / 1e6, "matrix_share": cores * share}


def acting(policy: Policy, batch: int = 1, budget: float = 1.0) -> Row:
    """Decisions through `Actor.act`, for `batch` episodes at once."""
    actor = Actor(policy, None if batch == 1 else batch)
    traced, compiling = _compiled(actor.trace)
    seconds = decision_seconds(actor.warm_up(), policy, budget, () if batch == 1 else (batch,))
    median = float(np.median(seconds))
    row = {"batch": batch, **_latency(seconds), "decisions_per_s": batch / median}
    if isinstance(policy, Planner):
        row = {"beam_width": policy.search.beam_width, "horizon": policy.search.horizon, **row}
        row["tokens_per_s"] = batch * policy.tokens_per_plan / median
    return row | compiling | _cost(traced, median, actor.team.cores)


def training(config: Algorithm, data: Trajectories, seeds: int = 1, budget: float = 1.0) -> Row:
    """Updates through the engine that `train` uses."""
    agent = untrained(config, data)
    learner, done = agent.learner, {name: agent.checkpoints[name] for name in agent.run.helpers}
    helpers = take(as_helpers(agent.run, done), np.zeros(seeds, int))
    engine = Engine(learner, data, tuple(range(seeds)))
    seconds: list[float] = []
    state, stride, end = engine.place(engine.init(helpers)), 1, np.inf
    traced, compiling = _compiled(lambda: engine.trace(state))
    while len(seconds) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        state = jax.block_until_ready(engine.advance(state, 0, stride))
        seconds.append((time.perf_counter() - start) / stride)
        stride = max(1, int(0.05 / seconds[-1]))
        end = min(end, time.perf_counter() + budget)
    median = float(np.median(seconds[1:]))
    row = {"batch": config.batch_size, "seeds": seeds, **_latency(seconds[1:])}
    row["steps_seen_per_s"] = seeds * config.batch_size * learner.window / median
    return row | compiling | _cost(traced, median, engine.team.cores)


def evaluation(policy: Policy, env: Any, episodes: int, **options: Any) -> Row:
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = evaluate(policy, env, episodes, progress=False, **options)
        seconds.append(time.perf_counter() - start)
    steps = int(result.lengths.sum())
    row = {
        "env": result.env,
        "backend": result.backend,
        "episodes": episodes,
        **_latency(seconds[1:]),
    }
    return row | {"steps_per_s": steps / seconds[1], "compile_s": max(seconds[0] - seconds[1], 0)}
