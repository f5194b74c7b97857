"""The one step that the compiled driver, the Python driver, the Actor and exports all take."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dtjax.base import Policy
from dtjax.errors import DtjaxError
from dtjax.runtime import hardware
from dtjax.runtime.numerics import exactly, seeded
from dtjax.trees import Key, Tree


class Inputs(NamedTuple):
    """What one decision is given."""

    observation: list[Tree]  # the raw arrays, in the order of the space's fields
    reward: Tree  # float32: of the previous step
    seed: Tree  # uint32: of the episode
    step: Tree  # int32: counted from 0, where the history is forgotten
    mask: Tree = None  # bool: the legal choices, for a policy that `takes_masks`


def takes_masks(policy: Any) -> bool:
    return any(policy.action_space.choices) and getattr(policy, "can_mask", False)


def step_key(seed: Tree, step: Tree) -> Key:
    return jax.random.fold_in(jax.random.fold_in(seeded(0), seed), step)


@exactly
def decide(policy: Policy, state: Tree, inputs: Inputs) -> tuple[Array, Tree, Tree]:
    """One decision of one episode. Its randomness depends only on the seed and the step."""
    first = inputs.step == 0
    state = jax.tree.map(lambda new, old: jnp.where(first, new, old), policy.init(), state)
    key = step_key(inputs.seed, inputs.step)
    observation = policy.observation_space.assemble(inputs.observation)
    masked = {} if inputs.mask is None else {"mask": inputs.mask}
    return policy.act(state, observation, jnp.where(first, 0, inputs.reward), key, **masked)


def decide_many(policy: Policy, states: Tree, inputs: Inputs) -> tuple[Array, Tree, Tree]:
    """`decide` over a leading axis, in batches that suit the device's memory."""
    one, count = functools.partial(decide, policy), len(inputs.step)
    together = hardware.side_by_side(policy.working_bytes)
    if min(count, together) == 1:  # without vmap, a step that needs no new plan really skips it
        return jax.lax.map(lambda row: one(*row), (states, inputs))
    return jax.lax.map(lambda row: one(*row), (states, inputs), batch_size=min(count, together))


@exactly
def blank(policy: Policy, batch: tuple[int, ...]) -> tuple[Tree, Inputs]:
    """States and inputs of episodes that have not begun."""
    shapes = jax.eval_shape(policy.init)
    states = jax.tree.map(lambda leaf: np.zeros((*batch, *leaf.shape), leaf.dtype), shapes)
    scalars = [np.zeros(batch, dtype) for dtype in (np.float32, np.uint32, np.int32)]
    mask = (
        np.ones((*batch, sum(policy.action_space.choices)), bool) if takes_masks(policy) else None
    )
    return states, Inputs(policy.observation_space.zeros(batch), *scalars)._replace(mask=mask)


def episode_seeds(first: int, count: int) -> np.ndarray:
    if count < 1:
        raise DtjaxError(f"The number of episodes must be at least 1, not {count}.")
    if not 0 <= first <= 2**32 - count:
        raise DtjaxError(f"The seed must be between 0 and {2**32 - count}, not {first}.")
    return np.arange(first, first + count, dtype=np.uint32)


class Outcomes(NamedTuple):
    """One entry per episode."""

    returns: Tree
    lengths: Tree
    terminated: Tree  # the task ended, not its time limit
