"""Action heads: how a network's outputs stand for an action, and how they are fitted to one."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.data.scaling import Scaling, one_hot_columns
from dtjax.data.spaces import Space
from dtjax.trees import Pytree, static


class ActionHead(Protocol):
    """Actions are flat, in real units. Outputs and encodings both have `size` columns."""

    @property
    def size(self) -> int: ...

    def encode(self, action: Float[Array, "... A"]) -> Float[Array, "... size"]:
        """An action as a network's input."""

    def bounded(self, outputs: Array) -> Array:
        """Outputs that cannot leave the logged range."""

    def expected(self, outputs: Array) -> Float[Array, "... size"]:
        """The mean encoding, through which gradients flow."""

    def loss(self, outputs: Array, action: Float[Array, "... A"]) -> Float[Array, "..."]:
        """Per step, as a mean over the action's columns."""

    def likeliest(self, outputs: Array) -> Float[Array, "... A"]: ...


class PointHead(Pytree):
    """Continuous actions, fitted by squared error. The logged range is [-1, 1]."""

    low: Float[Array, " A"]
    high: Float[Array, " A"]

    @property
    def size(self) -> int:
        return len(self.low)

    def encode(self, action: Array) -> Array:
        span = self.high - self.low
        return (2 * action - self.low - self.high) / jnp.where(span > 0, span, 1)

    def bounded(self, outputs: Array) -> Array:
        return jnp.tanh(outputs)

    def expected(self, outputs: Array) -> Array:
        return outputs

    def loss(self, outputs: Array, action: Array) -> Array:
        return jnp.square(outputs - self.encode(action)).mean(axis=-1)

    def likeliest(self, outputs: Array) -> Array:
        action = self.low + (outputs + 1) / 2 * (self.high - self.low)
        return jnp.clip(action, self.low, self.high)


class CategoricalHead(Pytree):
    """Discrete actions, with a logit per choice, fitted by cross-entropy."""

    choices: tuple[int, ...] = static()  # of each column

    @property
    def size(self) -> int:
        return sum(self.choices)

    def encode(self, action: Array) -> Array:
        return one_hot_columns(action, self.choices)

    def bounded(self, outputs: Array) -> Array:
        return outputs

    def expected(self, outputs: Array) -> Array:
        return jnp.concatenate([jax.nn.softmax(part) for part in self._columns(outputs)], -1)

    def loss(self, outputs: Array, action: Array) -> Array:
        log_probs = [jax.nn.log_softmax(part) for part in self._columns(outputs)]
        chosen = self.encode(action) * jnp.concatenate(log_probs, -1)
        return -chosen.sum(axis=-1) / len(self.choices)

    def likeliest(self, outputs: Array) -> Array:
        chosen = [part.argmax(axis=-1) for part in self._columns(outputs)]
        return jnp.stack(chosen, axis=-1).astype(jnp.float32)

    def _columns(self, outputs: Array) -> list[Array]:
        return jnp.split(outputs, np.cumsum(self.choices)[:-1], axis=-1)


def action_head(space: Space, scaling: Scaling) -> ActionHead:
    if space.discrete:
        return CategoricalHead(space.choices)
    return PointHead(scaling.action_low, scaling.action_high)
