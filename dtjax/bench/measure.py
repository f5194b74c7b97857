"""Each benchmark blocks on its results, and reports compilation apart."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dtjax.agents.agent import LEARNERS, Agent
from dtjax.base import Policy
from dtjax.bench.machine import matrix_flops, matrix_gflops
from dtjax.data.spaces import Field, Space
from dtjax.data.trajectories import Trajectories
from dtjax.evaluation.actor import Actor
from dtjax.evaluation.evaluate import evaluate
from dtjax.evaluation.sweep import decision_seconds
from dtjax.training.engine import BRIEF_STEPS, Engine

Row = dict[str, Any]
SHAPES = {"hopper": (11, 3), "walker2d": (17, 6), "ant": (27, 8), "humanoid": (348, 17)}


def box(size: int) -> Space:
    return Space((Field((), "box", (size,)),))


def noise(
    observations: Space, actions: Space, episodes: int = 4, length: int = 1000
) -> Trajectories:
    """Random data. Speed does not depend on what the numbers are."""
    rng, steps = np.random.default_rng(0), episodes * length

    def flat(space: Space) -> Any:
        empty = space.flatten(space.assemble(space.zeros((steps,))), (steps,))
        draws = rng.random(empty.vector.shape, np.float32)
        choices = np.array(space.choices, np.float32)
        return empty._replace(
            vector=np.where(choices > 0, np.floor(draws * choices), 2 * draws - 1)
        )

    rewards = rng.random(steps, np.float32)
    ends = (np.full(episodes, length), np.ones(episodes, bool))
    return Trajectories(
        flat(observations), flat(actions).vector, rewards, *ends, observations, actions
    )


def untrained(config: Any, data: Trajectories) -> Agent:
    learner = LEARNERS[type(config)].fit(config, data)
    return Agent(learner, Engine(learner, data, (0,)).init().params.trained, (0,), data.returns)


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


def acting(policy: Any, batch: int = 1, budget: float = 1.0) -> Row:
    """Decisions through `Actor.act`, for `batch` episodes at once."""
    actor = Actor(policy, None if batch == 1 else batch)
    traced, compiling = _compiled(actor.trace)
    seconds = decision_seconds(actor.warm_up(), policy, budget, () if batch == 1 else (batch,))
    median = float(np.median(seconds))
    row = {"batch": batch, **_latency(seconds), "decisions_per_s": batch / median}
    if search := getattr(policy, "search", None):
        actions = policy.action_space.columns
        drawn = search.horizon * search.children * actions
        drawn += (search.horizon - 1) * (policy.learner.slots - actions)
        row = {"beam_width": search.beam_width, "horizon": search.horizon, **row}
        row["tokens_per_s"] = batch * search.beam_width * drawn / median
    return row | compiling | _cost(traced, median, actor.cores)


def training(config: Any, data: Trajectories, seeds: int = 1, budget: float = 1.0) -> Row:
    """Updates through the engine that `train` uses, as in the bulk of a long run."""
    engine = Engine(LEARNERS[type(config)].fit(config, data), data, tuple(range(seeds)))
    seconds: list[float] = []
    state, stride, end = engine.place(engine.init()), 1, np.inf
    traced, compiling = _compiled(lambda: engine.trace(state))
    while len(seconds) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        state = jax.block_until_ready(engine.advance(state, BRIEF_STEPS, BRIEF_STEPS + stride))
        seconds.append((time.perf_counter() - start) / stride)
        stride = max(1, int(0.05 / seconds[-1]))
        end = min(end, time.perf_counter() + budget)
    median = float(np.median(seconds[1:]))
    row = {"batch": config.batch_size, "seeds": seeds, **_latency(seconds[1:])}
    row["steps_seen_per_s"] = seeds * config.batch_size * config.context / median
    return row | compiling | _cost(traced, median, engine.sharing.cores)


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
