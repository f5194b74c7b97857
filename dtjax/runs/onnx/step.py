"""A policy's decision as a function of plain, named arrays with fixed shapes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.base import Policy
from dtjax.data.fields import Field
from dtjax.errors import DtjaxError
from dtjax.evaluation.step import takes_masks
from dtjax.runtime.numerics import GENERATOR, exactly
from dtjax.trees import Key, Tree

_HALF = 1 << 16  # a float32 holds half of a 32-bit integer exactly


def port(whole: str, field: Field) -> str:
    """The name of a field's input or output."""
    return ".".join([whole, *map(str, field.path)])


def as_noise(key: Key) -> np.ndarray:
    """The noise with which a step makes the draws of `key`."""
    return np.array(_as_floats(jax.random.key_data(key)) / _HALF, np.float32)


def _as_floats(leaf: Array) -> Float[Array, " size"]:
    flat = leaf.ravel()
    parts = jnp.divmod(flat, _HALF) if flat.dtype in (np.int32, np.uint32) else [flat]
    return jnp.concatenate(parts).astype(jnp.float32)


def _from_floats(flat: Float[Array, " size"], like: Any) -> Array:
    flat = flat.astype(like.dtype)
    if like.dtype in (np.int32, np.uint32):
        flat = flat[: like.size] * _HALF + flat[like.size :]
    return flat.reshape(like.shape)


@dataclasses.dataclass(frozen=True)
class Step:
    """The state is a flag that the episode has begun, then the policy's memory."""

    policy: Policy
    extras: Sequence[str] = ()  # which of `mask` and `taken` are inputs too

    @functools.cached_property
    def _memory(self) -> Tree:
        return jax.eval_shape(exactly(self.policy.init))

    @property
    def _sizes(self) -> list[int]:
        return [jax.eval_shape(_as_floats, leaf).size for leaf in jax.tree.leaves(self._memory)]

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """An example of each input."""
        space = self.policy.observation_space
        fields = zip(space.fields, space.zeros(), strict=True)
        shapes = {"reward": (), "state": (1 + sum(self._sizes),), "noise": (4,)}
        zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        seen = {port("observation", field): np.asarray(leaf) for field, leaf in fields}
        return seen | zeros | self.idle_extras

    @property
    def idle_extras(self) -> dict[str, np.ndarray]:
        """With the values that change nothing."""
        actions, found = self.policy.action_space, {}
        if takes_masks(self.policy):
            found["mask"] = np.ones(sum(actions.choices), bool)
        if getattr(self.policy, "amend", None):
            found["taken"] = np.full(actions.columns, np.nan, np.float32)
        for name in set(self.extras) - set(found):
            offer = f"it takes {' and '.join(found)}" if found else "leave it out"
            raise DtjaxError(f"This policy has no input '{name}'; {offer}.")
        return {name: found[name] for name in found if name in self.extras}

    @property
    def outputs(self) -> list[str]:
        return [*(port("action", field) for field in self.policy.action_space.fields), "next_state"]

    def __call__(self, inputs: dict[str, Array]) -> list[Array]:
        policy: Any = self.policy
        space, begun = policy.observation_space, inputs["state"][0] > 0
        memory = self._unpacked(inputs["state"])
        if "taken" in inputs:
            given = (inputs["taken"] == inputs["taken"]).all()
            memory = _either(given, policy.amend(memory, inputs["taken"]), memory)
        halves = jnp.floor(inputs["noise"] * _HALF)
        key = _from_floats(halves, np.zeros(2, np.uint32))
        action, memory, _ = policy.act(
            _either(begun, memory, policy.init()),
            space.assemble([inputs[port("observation", field)] for field in space.fields]),
            jnp.where(begun, inputs["reward"], 0),
            jax.random.wrap_key_data(key, impl=GENERATOR),
            **({"mask": inputs["mask"]} if "mask" in inputs else {}),
        )
        state = jnp.concatenate([jnp.ones(1), *map(_as_floats, jax.tree.leaves(memory))])
        return [*policy.action_space.leaves(action), state]

    def _unpacked(self, state: Float[Array, " size"]) -> Tree:
        shapes, structure = jax.tree.flatten(self._memory)
        parts = jnp.split(state, np.cumsum([1, *self._sizes]))[1:-1]
        pairs = zip(parts, shapes, strict=True)
        return jax.tree.unflatten(structure, [_from_floats(*pair) for pair in pairs])


def _either(flag: Array, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), chosen, other)
