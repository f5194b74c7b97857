"""How well a Trajectory Transformer fits logged episodes: its errors, and their likelihood."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from dtjax.agents.tt.imagine import (
    Past,
    as_modelled,
    futures,
    logged_past,
    world_model,
)
from dtjax.agents.tt.network import VALUE
from dtjax.agents.tt.policy import TTPolicy
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Steps
from dtjax.errors import DtjaxError
from dtjax.runs.agent import Agent
from dtjax.runtime.numerics import exactly, seeded
from dtjax.trees import Key, Tree, take

_ROWS_AT_ONCE = 16


class Likelihood(NamedTuple):
    """Log-probabilities in nats of each step's state, action and reward tokens."""

    per_step: np.ndarray  # [N]
    per_episode: np.ndarray  # [E], sums


def prediction_errors(
    agent: Agent, data: Trajectories, horizon: int = 50, starts: int = 256, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The model's and a "nothing changes" baseline's error at each of `horizon` steps ahead.

    The model follows the logged actions. Errors are root mean squares, in standard deviations.
    """
    policy, data = world_model(agent), as_modelled(agent, data)
    possible = np.flatnonzero(np.repeat(data.lengths, data.lengths) - data.timesteps() > horizon)
    if horizon < 1 or not len(possible):
        raise DtjaxError(
            f"The horizon must be from 1 to {data.lengths.max() - 1} for these episodes."
        )
    rows = np.random.default_rng(seed).choice(possible, starts)
    ahead, key = np.add.outer(rows, np.arange(horizon)), seeded(seed)
    pasts = logged_past(policy, data, rows)
    predicted = _in_batches(_following, policy, key, (pasts, data.actions[ahead]))
    vectors, deviation = data.observations.vector, policy.learner.scaling.deviation
    model, baseline = (
        np.sqrt(np.mean(np.square((guess - vectors[ahead + 1]) / deviation), axis=(0, 2)))
        for guess in (np.asarray(predicted), vectors[rows, None])
    )
    return model, baseline


def log_likelihood(agent: Agent, data: Trajectories) -> Likelihood:
    """How likely the model finds each step, given its past. Low values mean unfamiliar data.

    An episode's first state is taken as given. The outer bins stand for everything beyond them,
    so a value outside the training range also loses one nat per mean bin width.
    """
    policy, data = world_model(agent), as_modelled(agent, data)
    config = policy.learner.config
    overlap = config.reach - 1
    fresh = overlap if config.level == "token" else 64
    rows = np.add.outer(np.arange(0, data.steps, fresh), np.arange(-overlap, fresh))
    rows = rows.clip(0, data.steps - 1).astype(np.int32)
    found = _in_batches(_log_probs, policy, policy.learner.steps(data), rows)
    per_step = np.asarray(found)[:, overlap:].ravel()[: data.steps]
    return Likelihood(per_step, np.add.reduceat(per_step, data.ends - data.lengths, dtype=float))


def _following(policy: TTPolicy, key: Key, given: tuple[Past, Array]) -> Array:
    past, actions = given
    return futures(policy, past, actions, key, len(actions), 1, 0.0).states[0]


def _log_probs(policy: TTPolicy, steps: Steps, window: Array) -> Array:
    learner, part = policy.learner, take(steps, window[None])
    goal = None
    if learner.goal:
        goal = learner.goal.logged(steps.observation.vector, window[None], part.remaining)
    found = learner.log_probs(policy.params, learner.batch(part, goal))
    values = learner.fed_values(part.observation.vector, part.action, part.reward)
    return (found.state + found.action + found.reward - learner.bins[:VALUE].excess(values))[0]


@functools.partial(jax.jit, static_argnums=0)
@exactly
def _in_batches(function: Any, policy: TTPolicy, shared: Tree, rows: Tree) -> Array:
    """The last batch is filled up, as a shorter one would be compiled apart."""
    count = len(jax.tree.leaves(rows)[0])
    filled = take(rows, np.arange(count + -count % _ROWS_AT_ONCE) % count)
    one = functools.partial(function, policy, shared)
    return jax.lax.map(one, filled, batch_size=_ROWS_AT_ONCE)[:count]
