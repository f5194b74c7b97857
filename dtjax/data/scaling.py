"""Statistics that bring a data set's numbers to a scale that networks like."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dtjax.data.spaces import Space
from dtjax.data.trajectories import Trajectories
from dtjax.trees import Pytree, Tree

_BLOCK = 1 << 16
_MARGIN = 0.1  # of a column's range
_UNKNOWN_REACH = 1e4  # deviations


def moments(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation per column, in bounded memory. A constant column gets deviation 1."""
    blocks = [columns[start : start + _BLOCK] for start in range(0, len(columns), _BLOCK)]
    mean = sum(block.sum(axis=0, dtype=np.float64) for block in blocks) / len(columns)
    deviation = np.sqrt(sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(columns))
    constant = deviation <= 1e-7 * np.abs(mean)  # all that float32 can resolve
    return np.asarray(mean, np.float32), np.where(constant, 1, deviation).astype(np.float32)


def action_bounds(data: Trajectories) -> np.ndarray:
    """The range of the logged actions, inside the declared bounds if there are any."""
    bounds, start = extent(data.actions), 0
    for field in data.action_space.fields:
        own, start = bounds[:, start : start + field.columns], start + field.columns
        if field.kind == "box" and field.low:
            own[:] = own.clip(field.low, field.high)
    return bounds


def extent(columns: np.ndarray) -> np.ndarray:
    """[2, columns]: the least and the greatest value."""
    return np.stack([columns.min(axis=0), columns.max(axis=0)])


def with_margin(low: Tree, high: Tree) -> tuple[Tree, Tree]:
    """What still counts as inside a logged range."""
    margin = _MARGIN * high - _MARGIN * low
    return low - margin, high + margin


def one_hot_columns(vector: Array, choices: tuple[int, ...]) -> Array:
    """Replaces each discrete column by its indicators, after the continuous columns."""
    if not any(choices):
        return vector
    columns = np.repeat(np.arange(len(choices)), choices)
    values = np.concatenate([np.arange(count) for count in choices])
    continuous = vector[..., np.flatnonzero(np.equal(choices, 0))]
    return jnp.concatenate([continuous, vector[..., columns] == values], axis=-1)


class Scaling(Pytree):
    """Standardises observations, and holds what the log showed of them and of actions."""

    mean: Float[Array, " S"]
    deviation: Float[Array, " S"]
    action_low: Float[Array, " A"]
    action_high: Float[Array, " A"]
    low: Float[Array, " S"]
    high: Float[Array, " S"]
    logged: Bool[Array, " K"]  # which choices of the discrete action columns were ever made

    @staticmethod
    def fit(data: Trajectories) -> Scaling:
        mean, deviation = moments(data.observations.vector)
        discrete = np.asarray(data.observation_space.choices, bool)
        counts = [
            np.bincount(column.astype(int), minlength=count)
            for column, count in zip(data.actions.T, data.action_space.choices, strict=True)
            if count
        ]
        arrays: Tree = np.where(discrete, 0, mean), np.where(discrete, 1, deviation)
        ranges = *action_bounds(data), *extent(data.observations.vector)
        return Scaling(*arrays + ranges + (np.concatenate([np.zeros(0), *counts]) > 0,))

    @staticmethod
    def unknown_ranges(mean: Tree, deviation: Tree, actions: Space) -> dict[str, np.ndarray]:
        """For a model that came without them: so wide that they only keep its numbers finite."""
        low, high = mean - _UNKNOWN_REACH * deviation, mean + _UNKNOWN_REACH * deviation
        return {"low": low, "high": high, "logged": np.ones(sum(actions.choices), bool)}

    def widened(self, other: Scaling) -> Scaling:
        """To cover another log as well."""
        lows = {n: np.minimum(getattr(self, n), getattr(other, n)) for n in ("low", "action_low")}
        highs = {
            n: np.maximum(getattr(self, n), getattr(other, n))
            for n in ("high", "action_high", "logged")
        }
        return Scaling(**vars(self) | lows | highs)

    def inside(self, vector: Float[Array, "... S"]) -> Array:
        """Held near the logged range, beyond which a network's response is untrained."""
        return jnp.clip(vector, *with_margin(self.low, self.high))

    def observation(self, vector: Float[Array, "... S"], space: Space) -> Array:
        inside = self.inside(vector)
        if any(space.choices):
            inside = jnp.where(np.array(space.choices) > 0, vector, inside)
        return one_hot_columns((inside - self.mean) / self.deviation, space.choices)
