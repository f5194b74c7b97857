"""Predicts several columns one after another, with a light head like the step-level TT's."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dtjax.agents.world.columns import Column
from dtjax.nn.layers import Dense
from dtjax.runtime import kernels
from dtjax.trees import Tree

_HEAD_WIDTH = 16


class Predictor(nn.Module):
    """A trunk gives every column's outputs, and the columns drawn before each adjust them."""

    hidden: tuple[int, ...]
    shape: tuple[int, ...]  # P columns, and V outputs for each

    def setup(self) -> None:
        columns, outputs = self.shape
        self.layers = [Dense(width) for width in self.hidden]
        self.to_outputs = Dense(columns * outputs + _HEAD_WIDTH, gain=0.1)
        self.direct = Dense(columns, gain=0.01)
        fed, read = (columns, _HEAD_WIDTH, outputs), (columns, outputs, _HEAD_WIDTH)
        self.fed_kernel = self.param("fed_kernel", nn.initializers.normal(0.3), fed)
        self.read_kernel = self.param("read_kernel", nn.initializers.zeros, read)

    def __call__(self, seen: Array, features: Float[Array, "P V B"]) -> Float[Array, "P V B"]:
        """The outputs, given every column's `features`."""
        outputs, hidden = self._trunk(seen)
        earlier = jnp.tensordot(jnp.tri(len(outputs), k=-1), self.fed_kernel @ features, 1)
        return outputs + self.read_kernel @ nn.relu(hidden + earlier)

    def draw(
        self, seen: Array, columns: Column, anchor: Array, uniform: Float[Array, "P 2 B"]
    ) -> Float[Array, "P B"]:
        outputs, hidden = self._trunk(seen)

        def one(hidden: Array, given: Tree) -> tuple[Array, Array]:
            column, fed, read, outputs, anchor, uniform = given
            value = column.draw(outputs + read @ nn.relu(hidden), anchor, uniform)
            return hidden + fed @ column.features(value, anchor), value

        given = columns, self.fed_kernel, self.read_kernel, outputs, anchor, uniform
        return jnp.asarray(kernels.scan_slots(one, hidden, given)[1])

    def _trunk(self, seen: Float[Array, "B F"]) -> tuple[Array, Array]:
        x = self.layers[0](seen)
        for layer in self.layers[1:]:
            x += layer(_smooth_relu(x))
        outputs, hidden = jnp.split(self.to_outputs(_smooth_relu(x)).T, [-_HEAD_WIDTH])
        # Much of a process is linear, and stays so a little beyond the log.
        return Column.shifted(outputs.reshape(*self.shape, -1), self.direct(seen).T), hidden


def _smooth_relu(x: Array) -> Array:
    """Like SiLU, without its exponential."""
    return x * (0.5 + 0.5 * x * jax.lax.rsqrt(1 + x * x))
