"""The Trajectory Transformer as a world model: the futures that it expects."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from dtjax.agents.tt.policy import History, TTPolicy
from dtjax.agents.tt.settings import TT
from dtjax.data.joining import in_spaces
from dtjax.data.spaces import Space, walk
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError
from dtjax.planning.sampling import sample
from dtjax.runs.agent import Agent
from dtjax.runtime.numerics import exactly, seeded
from dtjax.trees import Key, Tree, take

MAX_IMAGINED_STEPS = 10_000_000


class Futures(NamedTuple):
    """[samples, horizon, ...] in real units. `states[:, h]` follows `actions[:, h]`."""

    states: Tree
    actions: Tree
    rewards: Tree  # expected
    running: Tree  # the chance that the episode has not ended by then


class Past(NamedTuple):
    """The flat steps up to a decision. The last one's action and reward are not read."""

    vectors: Tree
    actions: Tree
    rewards: Tree
    timestep: Tree  # of the last step
    goal: Tree = None


def world_model(agent: Agent, goal: Tree = None) -> TTPolicy:
    if not isinstance(agent.config, TT):
        raise DtjaxError(f"{agent.name} predicts only actions; imagining needs a TT run.")
    options = agent.learner.example_options() if goal is None else {"goal": goal}
    return cast(TTPolicy, agent.policy(agent.seeds[0], **options))


def as_modelled(agent: Agent, data: Trajectories) -> Trajectories:
    """With the agent's order of columns, and its numbering of their values."""
    profile = agent.learner.profile
    return in_spaces(data, profile.observation_space, profile.action_space, "the model")


def logged_past(policy: TTPolicy, data: Trajectories, rows: Any) -> Past:
    """The pasts of the given rows of a data set."""
    window = np.maximum(np.add.outer(rows, np.arange(1 - policy.learner.config.reach, 1)), 0)
    vectors, timestep, goal = data.observations.vector, data.timesteps()[rows], None
    if policy.learner.goal:
        remaining = data.ends[np.searchsorted(data.ends, rows, side="right")] - 1 - rows
        goal = policy.learner.goal.logged(vectors, rows, remaining)
    return Past(vectors[window], data.actions[window], data.rewards[window], timestep, goal)


def row_of(data: Trajectories, episode: int, step: int) -> int:
    if not (0 <= episode < data.episodes and 0 <= step < data.lengths[episode]):
        raise DtjaxError(
            f"{data.name} has no step {step} in an episode {episode}; both count from 0."
        )
    return int(data.ends[episode] - data.lengths[episode] + step)


def continuing(policy: TTPolicy, past: Past) -> tuple[TTPolicy, History]:
    """The policy with the past's goal, and its memory of that past."""
    tokens = policy.learner.tokens(past.vectors, past.actions, past.rewards)
    memory = policy.init()._replace(tokens=tokens, timestep=past.timestep + 1)
    return dataclasses.replace(policy, goal=past.goal), memory


def imagine(
    agent: Agent,
    history: Trajectories | Mapping[str, Any],
    *,
    episode: int = 0,
    step: int = 0,
    horizon: int = 50,
    samples: int = 16,
    actions: Any = None,
    temperature: float = 1.0,
    seed: int = 0,
    goal: Any = None,
) -> Futures:
    """Samples what may follow a history.

    Args:
        history: Trajectories, with the `episode` and `step` to start from; or a dict of T raw
            `observations` and the T - 1 `actions` and `rewards` between them.
        actions: Raw actions to follow, which then set the horizon. Otherwise they are sampled.
        temperature: 0 gives the likeliest tokens, as the planner takes for states.
        goal: For a model trained with goals. By default the observed one, or else where the logged
            episode ended; after a given history, where the best one in training did.
    """
    if isinstance(history, Trajectories):
        policy, history = world_model(agent, goal), as_modelled(agent, history)
        past = logged_past(policy, history, row_of(history, episode, step))
        past = past if goal is None else past._replace(goal=policy.goal)
    else:
        policy = world_model(agent, goal=goal)
        past = _given_past(policy, history)
    if actions is not None:
        actions = _flat(policy.action_space, actions, "actions to follow")
        horizon = len(actions)
    if min(horizon, samples) < 1 or temperature < 0 or horizon * samples > MAX_IMAGINED_STEPS:
        raise DtjaxError(
            f"Imagine 1 to {MAX_IMAGINED_STEPS:,} steps in all, at a temperature of at least 0."
        )
    flat = futures(policy, past, actions, seeded(seed), horizon, samples, temperature)
    flat = jax.device_get(flat)
    states = policy.observation_space.unflatten(flat.states)
    taken = policy.action_space.unflatten(flat.actions)
    return flat._replace(states=states, actions=taken)


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
@exactly
def futures(
    policy: TTPolicy,
    past: Past,
    actions: Tree,
    key: Key,
    horizon: int,
    samples: int,
    temperature: float,
) -> Futures:
    """Flat futures of one past. `actions` is [horizon, A], or None to sample them."""
    policy, memory = continuing(policy, past)
    model, learner = policy.model, policy.learner
    draw = functools.partial(sample, temperature=temperature)

    def one(nodes: Tree, step: tuple[Key, Tree]) -> tuple[Tree, Futures]:
        key, action = step
        at = jax.random.uniform(key, (learner.slots, samples, 1))
        if action is None:
            acted = model.take_actions(nodes, 1, draw, at[learner.action_slots])
            action = acted.proposal.action[:, 0]
        else:
            acted, action = model.follow(nodes, action), jnp.tile(action, (samples, 1))
        nodes, _ = model.draw_outcome(acted, draw, at)
        reward, ending = acted.proposal.reward[:, 0], acted.proposal.ending[:, 0]
        return nodes, Futures(nodes.state, action, reward, 1 - ending)

    root = take(policy.root(memory, past.vectors[-1]), jnp.zeros(samples, int))
    _, steps = jax.lax.scan(one, root, (jax.random.split(key, horizon), actions))
    found = Futures(*(column.swapaxes(0, 1) for column in steps))
    return found._replace(running=jnp.cumprod(found.running, axis=1))


def _flat(space: Space, raw: Any, what: str) -> np.ndarray:
    try:
        vector = space.flatten(raw, (len(next(walk(raw))[1]),)).vector
    except (TypeError, ValueError) as error:
        raise DtjaxError(f"The {what} must be one row of {space} per step.") from error
    if not np.isfinite(vector).all():
        raise DtjaxError(f"The {what} hold NaN or infinity; pass finite numbers.")
    return np.asarray(vector)


def _given_past(policy: TTPolicy, history: Mapping[str, Any]) -> Past:
    vectors = _flat(policy.observation_space, history.get("observations"), "observations")
    actions = _flat(policy.action_space, history.get("actions", []), "past actions")
    rewards = np.asarray(history.get("rewards", []), np.float32)
    reach = policy.learner.config.reach
    if not len(actions) == len(rewards) == len(vectors) - 1:
        raise DtjaxError(
            f"A history of {len(vectors)} observations needs {len(vectors) - 1} actions and "
            f"rewards, not {len(actions)} and {len(rewards)}."
        )

    def last(rows: np.ndarray) -> np.ndarray:
        padding = [(reach, len(vectors) - len(rows))] + [(0, 0)] * (rows.ndim - 1)
        return np.pad(rows, padding)[-reach:]

    return Past(
        last(vectors), last(actions), last(rewards), np.int32(len(vectors) - 1), policy.goal
    )
