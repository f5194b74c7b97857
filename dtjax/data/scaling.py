"""Statistics that bring a data set's numbers to a scale that networks like."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.data.spaces import Space
from dtjax.data.trajectories import Trajectories
from dtjax.trees import Pytree, Tree

_BLOCK = 1 << 16


def moments(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation per column, in bounded memory. A constant column gets deviation 1."""
    blocks = [columns[start : start + _BLOCK] for start in range(0, len(columns), _BLOCK)]
    mean = sum(block.sum(axis=0, dtype=np.float64) for block in blocks) / len(columns)
    deviation = np.sqrt(sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(columns))
    constant = deviation <= 1e-7 * np.abs(mean)  # all that float32 can resolve
    return np.asarray(mean, np.float32), np.where(constant, 1, deviation).astype(np.float32)


def action_bounds(data: Trajectories) -> tuple[np.ndarray, np.ndarray]:
    """The range of the logged actions, inside the declared bounds if there are any."""
    bounds = np.stack([data.actions.min(axis=0), data.actions.max(axis=0)])
    field = data.action_space.fields[0]
    if field.kind == "box" and field.low:
        bounds = bounds.clip(field.low, field.high).astype(np.float32)
    return bounds[0], bounds[1]


def one_hot_columns(vector: Array, choices: tuple[int, ...]) -> Array:
    """Replaces each discrete column by its indicators, after the continuous columns."""
    if not any(choices):
        return vector
    columns = np.repeat(np.arange(len(choices)), choices)
    values = np.concatenate([np.arange(count) for count in choices])
    continuous = vector[..., np.flatnonzero(np.equal(choices, 0))]
    return jnp.concatenate([continuous, vector[..., columns] == values], axis=-1)


class Scaling(Pytree):
    """Standardises observations, and holds the range of the logged actions."""

    mean: Float[Array, " S"]
    deviation: Float[Array, " S"]
    action_low: Float[Array, " A"]
    action_high: Float[Array, " A"]

    @staticmethod
    def fit(data: Trajectories) -> "Scaling":
        mean, deviation = moments(data.observations.vector)
        discrete = np.asarray(data.observation_space.choices, bool)
        arrays: Tree = np.where(discrete, 0, mean), np.where(discrete, 1, deviation)
        return Scaling(*arrays + action_bounds(data))

    def observation(self, vector: Float[Array, "... S"], space: Space) -> Array:
        return one_hot_columns((vector - self.mean) / self.deviation, space.choices)
