"""The action head: how a network's outputs stand for an action, and how they are fitted to one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dtjax.base import Distribution
from dtjax.data.scaling import Scaling, one_hot_columns
from dtjax.data.spaces import Space
from dtjax.trees import Pytree, Tree, static

FORBIDDEN = -1e9  # a logit
_LEAST_SPREAD = 1e-3


class ActionHead(Pytree):
    """For any mix of columns. Actions are flat, in real units.

    Outputs and encodings have `size` columns: first C *points*, one per continuous column, whose
    logged range is [-1, 1]; then K logits or indicators, one per choice of each discrete column.
    A *spread* is the standard deviation around each point.
    """

    choices: tuple[int, ...] = static()  # of each column; 0 for a continuous one
    low: Float[Array, " C"]
    high: Float[Array, " C"]
    allowed: Bool[Array, "... K"]

    @staticmethod
    def of(space: Space, scaling: Scaling) -> ActionHead:
        """It allows only the choices that were logged."""
        own = np.flatnonzero(np.equal(space.choices, 0))
        low, high = scaling.action_low[own], scaling.action_high[own]
        return ActionHead(space.choices, low, high, scaling.logged)

    def within(self, mask: Bool[Array, "... K"] | None) -> ActionHead:
        return self if mask is None else dataclasses.replace(self, allowed=self.allowed & mask)

    @property
    def points(self) -> int:
        return self.choices.count(0)

    @property
    def size(self) -> int:
        return self.points + sum(self.choices)

    def split(self, outputs: Array) -> tuple[Float[Array, "... C"], Float[Array, "... K"]]:
        return outputs[..., : self.points], outputs[..., self.points :]

    def per_column(self, choices: Float[Array, "... K"]) -> list[Array]:
        counts = [count for count in self.choices if count]
        return jnp.split(choices, np.cumsum(counts)[:-1], axis=-1) if counts else []

    def encode(self, action: Float[Array, "... A"]) -> Float[Array, "... size"]:
        """An action as a network's input."""
        points, chosen = self.split(one_hot_columns(action, self.choices))
        span = self.high - self.low
        return _joined((2 * points - self.low - self.high) / jnp.where(span > 0, span, 1), chosen)

    def bounded(self, outputs: Array) -> Array:
        """Outputs that cannot leave the logged range."""
        points, logits = self.split(outputs)
        return _joined(jnp.tanh(points), logits)

    def log_chances(self, outputs: Array) -> Float[Array, "... K"]:
        logits = jnp.where(self.allowed, self.split(outputs)[1], FORBIDDEN)
        return _joined(logits[..., :0], *map(jax.nn.log_softmax, self.per_column(logits)))

    def expected(self, outputs: Array) -> Float[Array, "... size"]:
        """The mean encoding, through which gradients flow."""
        return _joined(self.split(outputs)[0], jnp.exp(self.log_chances(outputs)))

    def loss(self, outputs: Array, action: Float[Array, "... A"]) -> Float[Array, "..."]:
        return self.misfit(outputs, self.encode(action))

    def misfit(self, outputs: Array, encoded: Array) -> Float[Array, "..."]:
        """Squared error and cross-entropy, as a mean over the action's columns."""
        points, chosen = self.split(encoded)
        squares = jnp.square(self.split(outputs)[0] - points).sum(axis=-1)
        surprise = -jnp.sum(chosen * self.log_chances(outputs), axis=-1, where=self.allowed)
        return (squares + surprise) / len(self.choices)

    @staticmethod
    def spread(raw: Array) -> Array:
        """From a network's unbounded output."""
        return _LEAST_SPREAD + jax.nn.sigmoid(3 * raw)

    def spread_loss(self, outputs: Array, spread: Array, encoded: Array) -> Float[Array, "..."]:
        """The Gaussian's negative log-likelihood. It leaves the points alone."""
        error = jax.lax.stop_gradient(self.split(outputs)[0] - self.split(encoded)[0])
        return jnp.sum(jnp.log(spread) + jnp.square(error / spread) / 2, -1) / len(self.choices)

    def likeliest(self, outputs: Array) -> Float[Array, "... A"]:
        points, logits = self.split(outputs)
        real = iter(jnp.unstack(jnp.clip(self._real(points), self.low, self.high), axis=-1))
        logits = jnp.where(self.allowed, logits, -jnp.inf)
        chosen = (part.argmax(axis=-1).astype(jnp.float32) for part in self.per_column(logits))
        return jnp.stack([next(chosen if count else real) for count in self.choices], axis=-1)

    def sample(self, outputs: Array, spread: Tree, uniform: Float[Array, "... size"]) -> Array:
        """A flat action, from draws in (0, 1)."""
        points, logits = self.split(jnp.clip(uniform, 1e-7, 1 - 1e-7))
        noise = _joined(spread * jax.scipy.special.ndtri(points), -jnp.log(-jnp.log(logits)))
        return self.likeliest(outputs + noise)

    def distribution(self, outputs: Array, spread: Tree) -> Distribution:
        points, chances = self.split(self.expected(outputs))
        mean = jnp.clip(self._real(points), self.low, self.high)
        parts = mean, spread * (self.high - self.low) / 2, chances
        return Distribution(*(part if part.size else None for part in parts))

    def _real(self, points: Array) -> Array:
        return self.low + (points + 1) / 2 * (self.high - self.low)


def _joined(*parts: Array) -> Array:
    return jnp.concatenate(parts, axis=-1)
