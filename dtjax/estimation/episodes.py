"""Imagined episodes: each member of a world model runs a policy from starts that it never saw."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dtjax.agents.world.learner import REWARD, STATE, Habit, Recent, WorldLearner
from dtjax.base import Policy
from dtjax.envs.adapters import environment_key
from dtjax.errors import DtjaxError
from dtjax.evaluation.given import flat_action
from dtjax.evaluation.step import Inputs, blank, decide_many, step_key, takes_masks
from dtjax.runtime import compiler
from dtjax.runtime.numerics import exactly
from dtjax.runtime.team import COPIED, ROWS, Team, over_rows
from dtjax.trees import Tree, take

_WORKING_BYTES = 1 << 20  # of a member's decisions, which is enough to be worth a core


class Logger(NamedTuple):
    """In place of a policy: each member's own imitation of the logger."""

    varies: Tree


class Starts(NamedTuple):
    """With an axis over members before that over episodes."""

    recent: Recent
    limit: Int[Array, "... E"]  # steps
    seed: Int[Array, "... E"]  # all policies meet the same luck


class Imagined(NamedTuple):
    """With the same two axes, and then one over steps."""

    state: Float[Array, "... T S"]
    action: Float[Array, "... T A"]
    reward: Float[Array, "... T"]
    running: Bool[Array, "... T"]
    habit: Habit


def _uniform(key_of: Any, seeds: Array, step: Array, columns: int) -> Float[Array, "E P 2"]:
    return jax.vmap(lambda seed: jax.random.uniform(key_of(seed, step), (columns, 2)))(seeds)


def _advance(
    learner: WorldLearner, weights: Tree, now: Starts, action: Array, step: Array
) -> tuple[Starts, Imagined]:
    """An ending moves an episode's limit up to the present."""
    recent, running = now.recent, step < now.limit
    uniform = _uniform(environment_key, now.seed, step, 2 + recent.state.shape[-1])
    outcome = learner.outcome(weights, recent, action, uniform[:, 1:])
    ends = learner.ends(weights, recent, action, outcome, uniform[:, :1])
    reward, habit = (
        jnp.where(running, outcome[:, REWARD], 0),
        learner.habit(weights, recent, action),
    )
    limit = jnp.where(ends, jnp.minimum(now.limit, step + 1), now.limit)
    after = Starts(recent.then(action, outcome[:, STATE]), limit, now.seed)
    return after, Imagined(recent.state, action, reward, running, habit)


def _decide(policy: Policy, memory: Tree, now: Starts, reward: Array, step: Array) -> Tree:
    observed, mask = jnp.split(now.recent.state, [policy.observation_space.columns], axis=1)
    inputs = Inputs(policy.observation_space.sent(observed), reward, now.seed, 0 * now.limit + step)
    if mask.size and takes_masks(policy):
        inputs = inputs._replace(mask=(mask > 0) | ~jnp.any(mask, axis=1, keepdims=True))
    action, memory, _ = decide_many(policy, memory, inputs)
    return policy.action_space.received(action, reward.shape, jnp).vector, memory


def _episodes(
    learner: WorldLearner, policy: Policy | Logger, horizon: int, weights: Tree, starts: Starts
) -> Imagined:
    """Of one member."""

    @jax.jit  # so that it is traced once for its shapes and its use
    def one(carry: Tree, step: Array) -> tuple[Tree, Imagined]:
        now, memory, reward = carry
        if isinstance(policy, Logger):
            uniform = _uniform(step_key, now.seed, step, learner.profile.action_space.columns)
            action = learner.logger_action(weights, now.recent, policy.varies, uniform)
        else:
            action, memory = _decide(policy, memory, now, reward, step)
        now, taken = _advance(learner, weights, now, action, step)
        return (now, memory, taken.reward), taken

    def onward(loop: Tree) -> Tree:
        step, carry, so_far = loop
        carry, taken = one(carry, step)
        return step + 1, carry, jax.tree.map(lambda old, new: old.at[step].set(new), so_far, taken)

    count = len(starts.seed)
    memory = () if isinstance(policy, Logger) else blank(policy, (count,))[0]
    first = starts, memory, jnp.zeros(count)
    shapes = jax.eval_shape(one, first, jnp.int32(0))[1]
    empty = jax.tree.map(lambda leaf: jnp.zeros((horizon, *leaf.shape), leaf.dtype), shapes)
    start: Tree = jnp.int32(0), first, empty
    found = jax.lax.while_loop(lambda loop: loop[0] < loop[1][0].limit.max(), onward, start)[2]
    return Imagined(*jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), found))


@exactly
def _all_members(team: Team, horizon: int, shared: Tree, own: Tree) -> Tree:
    def share(shared: Tree, own: Tree) -> Tree:
        return over_rows(lambda *each: _episodes(shared[0], shared[1], horizon, *each))(*own)

    return team.share(share, (COPIED, ROWS), ROWS)(shared, own)


@functools.cache
def _compiled(function: Any, static: tuple[int, ...] = ()) -> Any:
    return compiler.jit(function, "small", static_argnums=static)


def imagined(learner: WorldLearner, weights: Tree, starts: Starts, policy: Any) -> Imagined:
    """A policy or a `Logger` is one XLA program with the model. A function is run from Python."""
    horizon = int(starts.limit.max())
    if not isinstance(policy, (Policy, Logger)):
        return _of_function(learner, weights, starts, policy, horizon)
    team = Team.for_decisions(learner.members, _WORKING_BYTES)
    shared, own = team.place(jax.device_get((learner, policy))), team.place((weights, starts), ROWS)
    return Imagined(*jax.device_get(_compiled(_all_members, (0, 1))(team, horizon, shared, own)))


@exactly
def _packed_step(model: Tree, now: Starts, action: Array, step: Array) -> tuple[Starts, Array]:
    """One array comes back, as each transfer costs as much as the step."""
    now, taken = _advance(model[0], model[1], now, action[None], step)
    parts = taken.reward, step + 1 < now.limit, jnp.hstack([*taken.habit, now.recent.state])[0]
    return now, jnp.concatenate(parts)


def _of_function(
    learner: WorldLearner, weights: Tree, starts: Starts, rule: Callable[[Any], Any], horizon: int
) -> Imagined:
    """One episode after another, as a function may keep a state of its own."""
    seen, actions = learner.profile.observation_space, learner.profile.action_space
    sizes = np.array([starts.recent.state.shape[-1], actions.columns, 1, 1, 3 * actions.columns])
    rows = np.zeros((*starts.seed.shape, horizon, sizes.sum()), np.float32)
    for member, episode in np.ndindex(starts.seed.shape):
        if episode == 0:
            model = jax.device_put((learner, take(weights, member)))
        now = take(starts, (member, slice(episode, episode + 1)))
        state, step, continues = now.recent.state[0], 0, True
        while continues:
            given = rule(seen.raw(state[: seen.columns].copy()))
            try:
                action = flat_action(given, actions, ())
            except DtjaxError:
                raise DtjaxError(
                    f"The function returned {given!r}; return an action of {actions}."
                ) from None
            now, packed = _compiled(_packed_step)(model, now, action, np.int32(step))
            (reward, continues), habit, after = np.split(np.asarray(packed), [2, 2 + sizes[-1]])
            rows[member, episode, step] = np.concatenate([state, action, [reward, 1], habit])
            state, step = after, step + 1
    parts: Tree = np.split(rows, np.cumsum(sizes[:-1]), axis=-1)
    habits: Tree = np.split(parts[4], 3, axis=-1)
    return Imagined(parts[0], parts[1], parts[2][..., 0], parts[3][..., 0] > 0, Habit(*habits))
