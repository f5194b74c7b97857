"""The driver for JAX environments: plan, act and replan for all episodes in one XLA program."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, ArrayLike, UInt32

from dtjax import hardware
from dtjax.base import Environment, Policy, Tree
from dtjax.envs.adapters import environment_key
from dtjax.envs.compatibility import into_space
from dtjax.evaluation.step import Inputs, Outcomes, blank, decide_many


class _Slots(NamedTuple):
    """The episodes that are running. When one ends, its slot takes the next."""

    episode: Array  # past the last one when the slot is idle
    step: Array
    world: Tree
    observation: Tree
    memory: Tree
    reward: Array
    earned: Array


def rollout(
    policy: Policy, env: Environment, seeds: UInt32[ArrayLike, " E"], batch_size: int | None = None
) -> Outcomes:
    """Runs one episode per seed. Pure: `jit` it with `env` static, or `vmap` it over policies."""
    seeds = jnp.asarray(seeds, jnp.uint32)
    count, width = len(seeds), hardware.side_by_side(policy.working_bytes)
    live = min(batch_size or width, width)

    def begin(episode: Array) -> Tree:
        return jax.vmap(lambda seed: env.reset(environment_key(seed, 0)))(seeds[episode])

    def move(world: Tree, action: Array, seed: Array, step: Array) -> Tree:
        return env.step(world, into_space(action, env.action_space), environment_key(seed, step))

    def advance(carry: tuple[_Slots, Array, Outcomes]) -> tuple[_Slots, Array, Outcomes]:
        slots, begun, outcomes = carry
        seed, step = seeds[slots.episode], slots.step + 1
        fields = policy.observation_space.leaves(slots.observation)
        inputs = Inputs(fields, slots.reward, seed, slots.step)
        action, memory, _ = decide_many(policy, slots.memory, inputs)
        world, (observation, reward, terminated) = jax.vmap(move)(slots.world, action, seed, step)
        earned = slots.earned + reward
        done = (terminated | (step >= env.max_steps)) & (slots.episode < count)
        row = jnp.where(done, slots.episode, count)
        outcomes = jax.tree.map(
            lambda column, value: column.at[row].set(value, mode="drop"),
            outcomes,
            Outcomes(earned, step, terminated),
        )
        episode = jnp.where(done, begun + jnp.cumsum(done) - 1, slots.episode)
        step, world, observation, earned = jax.tree.map(
            lambda new, old: jax.vmap(jnp.where)(done, new, old),
            (0 * step, *begin(episode), jnp.zeros(width)),
            (step, world, observation, earned),
        )
        slots = _Slots(episode, step, world, observation, memory, reward, earned)
        return slots, begun + done.sum(), outcomes

    first = jnp.where(jnp.arange(width) < live, jnp.arange(width), count)
    memory, inputs = blank(policy, (width,))
    world, observation = begin(first)
    slots = _Slots(first, inputs.step, world, observation, memory, inputs.reward, inputs.reward)
    outcomes = Outcomes(*(jnp.zeros(count, dtype) for dtype in (jnp.float32, jnp.int32, bool)))
    start = slots, jnp.int32(live), outcomes
    return jax.lax.while_loop(lambda carry: jnp.any(carry[0].episode < count), advance, start)[2]


@functools.lru_cache(maxsize=8)
def program(env: Environment, batch_size: int | None) -> Any:
    """(stacked policies, seeds) -> outcomes, with the episodes shared out over local devices."""

    def share(policies: Policy, seeds: Array) -> Outcomes:
        one = functools.partial(rollout, env=env, seeds=seeds, batch_size=batch_size)
        # A CPU gains nothing from batching over weights.
        return jax.lax.map(one, policies) if hardware.on_cpu() else jax.vmap(one)(policies)

    sharded = jax.shard_map(
        share,
        mesh=Mesh(jax.local_devices(), ("episodes",)),
        in_specs=(PartitionSpec(), PartitionSpec("episodes")),
        out_specs=PartitionSpec(None, "episodes"),
        check_vma=False,
    )
    return hardware.jit(sharded, "small")


def run_compiled(
    policies: Sequence[Policy], env: Environment, seeds: np.ndarray, batch_size: int | None
) -> Outcomes:
    """Outcomes of shape [policies, episodes]."""
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *policies)
    padded = np.pad(seeds, (0, -len(seeds) % jax.local_device_count()), mode="edge")
    outcomes = program(env, batch_size)(stacked, padded)
    return Outcomes(*(np.asarray(column)[:, : len(seeds)] for column in outcomes))
