"""The driver for JAX environments: plan, act and replan for all episodes in one XLA program."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, UInt32

from dtjax.base import Environment, Policy
from dtjax.envs.adapters import Snapshot, environment_key, take_step
from dtjax.envs.compatibility import into_space
from dtjax.evaluation.step import Inputs, Outcomes, blank, decide_many
from dtjax.runtime import compiler, hardware
from dtjax.runtime.team import COPIED, ROWS, Team, over_rows
from dtjax.trees import Key, Tree, take


class _Slots(NamedTuple):
    """The episodes that are running. When one ends, its slot takes the next."""

    episode: Array  # past the last one when the slot is idle
    step: Array
    world: Tree
    observation: Tree
    memory: Tree
    reward: Array
    earned: Array


def _slots(policy: Policy, seeds: Tree, batch_size: int | None) -> int:
    return hardware.side_by_side(policy.working_bytes, min(batch_size or len(seeds), len(seeds)))


def rollout(
    policy: Policy,
    env: Environment,
    seeds: UInt32[ArrayLike, " E"],
    batch_size: int | None = None,
    max_steps: int | None = None,
) -> Outcomes:
    """Runs one episode per seed. Pure: `jit` it with `env` static, or `vmap` it over policies.

    An episode in which the policy is shown NaN or infinity has a return of NaN.
    """
    limit = min(env.max_steps, max_steps or env.max_steps)
    seeds = jnp.asarray(seeds, jnp.uint32)
    count, width = len(seeds), _slots(policy, seeds, batch_size)
    live = min(batch_size or width, width)

    def keys(seed: Array, step: Array) -> Key:
        return jax.vmap(environment_key)(seed, step)

    def begin(episode: Array) -> Tree:
        return over_rows(env.reset)(keys(seeds[episode], 0 * episode))

    def advance(carry: tuple[_Slots, Array, Outcomes]) -> tuple[_Slots, Array, Outcomes]:
        slots, begun, outcomes = carry
        seed, step = seeds[slots.episode], slots.step + 1
        fields = policy.observation_space.leaves(slots.observation)
        inputs = Inputs(fields, slots.reward, seed, slots.step)
        action, memory, _ = decide_many(policy, slots.memory, inputs)
        action = jax.vmap(lambda row: into_space(row, env.action_space))(action)
        move = over_rows(functools.partial(take_step, env))
        world, moved = move(slots.world, action, keys(seed, step))
        observation, reward, terminated = moved
        finite = jnp.stack([jnp.isfinite(field).reshape(width, -1).all(axis=1) for field in fields])
        earned = jnp.where(finite.all(axis=0), slots.earned + reward, jnp.nan)
        done = (terminated | (step >= limit)) & (slots.episode < count)
        row = jnp.where(done, slots.episode, count)
        outcomes = jax.tree.map(
            lambda column, value: column.at[row].set(value, mode="drop"),
            outcomes,
            Outcomes(earned, step, terminated),
        )
        episode = jnp.where(done, begun + jnp.cumsum(done, dtype=jnp.int32) - 1, slots.episode)
        step, world, observation, earned = jax.tree.map(
            lambda new, old: jax.vmap(jnp.where)(done, new, old),
            (0 * step, *begin(episode), jnp.zeros_like(earned)),
            (step, world, observation, earned),
        )
        slots = _Slots(episode, step, world, observation, memory, reward, earned)
        return slots, begun + done.sum(dtype=jnp.int32), outcomes

    first = jnp.where(jnp.arange(width) < live, jnp.arange(width), count).astype(jnp.int32)
    memory, inputs = blank(policy, (width,))
    world, observation = begin(first)
    slots = _Slots(first, inputs.step, world, observation, memory, inputs.reward, inputs.reward)
    outcomes = Outcomes(*(jnp.zeros(count, dtype) for dtype in (jnp.float32, jnp.int32, bool)))
    start = slots, jnp.int32(live), outcomes
    return jax.lax.while_loop(lambda carry: jnp.any(carry[0].episode < count), advance, start)[2]


@dataclasses.dataclass(frozen=True)
class Program:
    """Runs stacked policies, with the episodes shared out over a team."""

    env: Snapshot
    policies: int = 1
    team: Team = dataclasses.field(default_factory=Team)
    batch_size: int | None = None  # of each member
    max_steps: int | None = None

    def __call__(self, policies: Policy, seeds: Array) -> Outcomes:
        """Outcomes of shape [episodes, policies]."""

        def share(policies: Policy, seeds: Array) -> Outcomes:
            def run(policy: Policy, _: Array) -> Outcomes:
                return rollout(policy, self.env, seeds, self.batch_size, self.max_steps)

            each = take(policies, 0)
            run_all = over_rows(run, each.working_bytes * _slots(each, seeds, self.batch_size))
            # The index gives a policy without weights something to be mapped over.
            return jax.tree.map(jnp.transpose, run_all(policies, jnp.arange(self.policies)))

        return self.team.share(share, (COPIED, ROWS), ROWS)(policies, seeds)


@functools.cache
def _run() -> Any:
    return compiler.jit(Program.__call__, "small", static_argnums=0)


def run_compiled(
    policies: Sequence[Policy],
    env: Snapshot,
    seeds: np.ndarray,
    batch_size: int | None,
    max_steps: int | None,
) -> Outcomes:
    """Outcomes of shape [policies, episodes]."""
    # A batch costs the same however few of its slots are used, so a core needs a batch of its own.
    running, working = min(batch_size or len(seeds), len(seeds)), policies[0].working_bytes
    team = Team.of(math.ceil(running / hardware.side_by_side(working)), working)
    program = Program(
        env, len(policies), team, batch_size and max(1, batch_size // team.size), max_steps
    )
    stacked = team.place(jax.tree.map(lambda *leaves: np.stack(leaves), *policies))
    padded = team.place(np.pad(seeds, (0, -len(seeds) % team.size), mode="edge"), ROWS)
    outcomes = jax.device_get(_run()(program, stacked, padded))
    return Outcomes(*(column[: len(seeds)].T for column in outcomes))
