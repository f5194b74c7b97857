"""The Trajectory Transformer as a world model: the futures that it expects."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dtjax.agents.agent import Agent
from dtjax.agents.tt_policy import History, TTPolicy
from dtjax.base import Key, Tree
from dtjax.data.spaces import Space, walk
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import take
from dtjax.errors import DtjaxError
from dtjax.planning.sampling import sample
from dtjax.settings import TT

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


def world_model(agent: Agent, data: Trajectories | None = None, **options: Any) -> TTPolicy:
    if not isinstance(agent.config, TT):
        raise DtjaxError(f"{agent.name} predicts only actions; imagining needs a TT run.")
    policy: TTPolicy = agent.policy(agent.seeds[0], **options)
    ours = f"{policy.observation_space} and {policy.action_space}"
    if data is not None and (theirs := f"{data.observation_space} and {data.action_space}") != ours:
        raise DtjaxError(
            f"{data.name} has the spaces {theirs}, but the model has {ours}; use its data."
        )
    return policy


def logged_past(policy: TTPolicy, data: Trajectories, rows: Any) -> Past:
    """The pasts of the given rows of a data set."""
    window = np.maximum(np.add.outer(rows, np.arange(1 - policy.learner.config.reach, 1)), 0)
    columns = data.observations.vector, data.actions, data.rewards
    return Past._make([*take(columns, window), data.timesteps()[rows]])


def row_of(data: Trajectories, episode: int, step: int) -> int:
    if not (0 <= episode < data.episodes and 0 <= step < data.lengths[episode]):
        raise DtjaxError(
            f"{data.name} has no step {step} in an episode {episode}; both count from 0."
        )
    return int(data.ends[episode] - data.lengths[episode] + step)


def history_of(policy: TTPolicy, past: Past) -> History:
    tokens = policy.learner.tokens(past.vectors, past.actions, past.rewards)
    return policy.init()._replace(tokens=tokens, timestep=past.timestep + 1)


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
) -> Futures:
    """Samples what may follow a history.

    Args:
        history: Trajectories, with the `episode` and `step` to start from; or a dict of T raw
            `observations` and the T - 1 `actions` and `rewards` between them.
        actions: Raw actions to follow, which then set the horizon. Otherwise they are sampled.
        temperature: 0 gives the likeliest tokens, as the planner takes for states.
    """
    if isinstance(history, Trajectories):
        policy = world_model(agent, history)
        past = logged_past(policy, history, row_of(history, episode, step))
    else:
        policy = world_model(agent)
        past = _given_past(policy, history)
    if actions is not None:
        actions = _flat(policy.action_space, actions, "actions to follow")
        horizon = len(actions)
    if min(horizon, samples) < 1 or temperature < 0 or horizon * samples > MAX_IMAGINED_STEPS:
        raise DtjaxError(
            f"Imagine 1 to {MAX_IMAGINED_STEPS:,} steps in all, at a temperature of at least 0."
        )
    flat = futures(policy, past, actions, jax.random.key(seed), horizon, samples, temperature)
    flat = jax.device_get(flat)
    states = policy.observation_space.unflatten(flat.states)
    taken = policy.action_space.unflatten(flat.actions)
    return flat._replace(states=states, actions=taken)


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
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
    policy = TTPolicy(
        policy.learner, policy.params, policy.search.replace(children=1), goal=policy.goal
    )
    model, states = policy.model, len(policy.learner.state_columns)
    draw = functools.partial(sample, temperature=temperature)
    rows, only_child = jnp.arange(samples), jnp.zeros(samples, int)

    def one(nodes: Tree, step: tuple[Key, Tree]) -> tuple[Tree, Futures]:
        at = jax.random.uniform(step[0], (policy.learner.slots, samples, 1))
        if step[1] is None:
            proposal, branches, (_, outcome) = model.take_actions(nodes, 1, draw, at[states:-1])
        else:
            tokens = policy.learner.bins[states:-2].encode(step[1])
            proposal, branches, (_, outcome) = model.take_actions(
                nodes, 1, lambda _, token: jnp.full((samples, 1), token), tokens
            )
            proposal = proposal._replace(action=jnp.broadcast_to(step[1], proposal.action.shape))
        branches = branches._replace(reward=draw(outcome.reward, at[-1]))
        nodes, _ = model.take_states(branches, rows, only_child, draw, at[:states])
        return nodes, Futures(
            nodes.state, proposal.action[:, 0], proposal.reward[:, 0], 1 - proposal.ending[:, 0]
        )

    root = take(policy.root(history_of(policy, past), past.vectors[-1]), only_child)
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

    return Past(last(vectors), last(actions), last(rewards), np.int32(len(vectors) - 1))
