"""The driver for JAX environments: plan, act and replan for all episodes in one XLA program."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, ArrayLike, UInt32

from dtjax import hardware
from dtjax.base import Environment, Key, Policy, Tree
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


def _over_slots(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`vmap`, but a loop on a CPU, whose vector code rounds the last slots differently."""
    if not hardware.on_cpu():
        return jax.vmap(function)
    return lambda *columns: jax.lax.map(lambda row: function(*row), columns)


def rollout(
    policy: Policy, env: Environment, seeds: UInt32[ArrayLike, " E"], batch_size: int | None = None
) -> Outcomes:
    """Runs one episode per seed. Pure: `jit` it with `env` static, or `vmap` it over policies."""
    seeds = jnp.asarray(seeds, jnp.uint32)
    count, width = len(seeds), hardware.side_by_side(policy.working_bytes)
    live = min(batch_size or width, width)

    def keys(seed: Array, step: Array) -> Key:
        return jax.vmap(environment_key)(seed, step)

    def begin(episode: Array) -> Tree:
        return _over_slots(env.reset)(keys(seeds[episode], 0 * episode))

    def advance(carry: tuple[_Slots, Array, Outcomes]) -> tuple[_Slots, Array, Outcomes]:
        slots, begun, outcomes = carry
        seed, step = seeds[slots.episode], slots.step + 1
        fields = policy.observation_space.leaves(slots.observation)
        inputs = Inputs(fields, slots.reward, seed, slots.step)
        action, memory, _ = decide_many(policy, slots.memory, inputs)
        action = jax.vmap(lambda row: into_space(row, env.action_space))(action)
        world, moved = _over_slots(env.step)(slots.world, action, keys(seed, step))
        observation, reward, terminated = moved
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
    # A batch costs the same however few of its slots are used, so a core needs a batch of its own.
    running = min(batch_size or len(seeds), len(seeds))
    working = policies[0].working_bytes
    batches = math.ceil(running / hardware.side_by_side(working))
    cores = min(hardware.divisible_cores(working), batches)
    padded = np.pad(seeds, (0, -len(seeds) % (cores * jax.local_device_count())), mode="edge")
    shares = np.split(padded, cores)
    # Threads run one and the same program, so that their number changes no rounding.
    run = program(env, batch_size and batch_size // cores).lower(stacked, shares[0]).compile()
    begun = [hardware.meanwhile(lambda s: jax.device_get(run(stacked, s)), s) for s in shares]
    outcomes = [share.result() for share in begun]
    return Outcomes(*(np.hstack(column)[:, : len(seeds)] for column in zip(*outcomes, strict=True)))
