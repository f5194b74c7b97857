"""Whether the logger varied: a log shows what an action does only if others were tried too."""

import numpy as np

from dtjax.data.scaling import moments
from dtjax.data.trajectories import Trajectories

ENOUGH = 0.1
_FITTED, _TESTED, _FEATURES = 8000, 500, 256
_LEAST_ROWS = 200


def variation(data: Trajectories) -> np.ndarray | None:
    """The share of each action column's spread that its situation leaves unexplained.

    The situation is the observation and the step before. The share is the lesser of two quick
    fits' errors, so an intricate rule can still pass for variation. None if that cannot be told.
    """
    rows = np.flatnonzero(data.timesteps() > 0 if data.lengths.max() > 1 else data.lengths)
    if len(rows) < _LEAST_ROWS or data.observation_space.has_images:
        return None
    rng, vectors = np.random.default_rng(0), data.observations.vector
    rows = rng.choice(rows, min(len(rows), _FITTED + _TESTED), replace=False)
    parts = vectors[rows], vectors[rows] - vectors[rows - 1], data.actions[rows - 1]
    seen, actions = np.hstack(parts, dtype=float), data.actions[rows].astype(float)
    mean, deviation = moments(seen)
    seen, tested = (seen - mean) / deviation, min(_TESTED, len(rows) // 4)
    bends = seen @ rng.normal(size=(seen.shape[1], min(_FEATURES, len(rows) // 16)))
    bends = np.maximum(bends / np.sqrt(seen.shape[1]) + rng.normal(size=bends.shape[1]), 0)
    features = np.hstack([seen, bends, np.ones((len(rows), 1))])
    known = features[tested:]
    ridge = known.T @ known + 1e-3 * np.eye(known.shape[1])
    smooth = features[:tested] @ np.linalg.solve(ridge, known.T @ actions[tested:])
    present = seen[:, : vectors.shape[1]]
    nearness = 2 * present[:tested] @ present[tested:].T - np.square(present[tested:]).sum(axis=1)
    discrete = np.array(data.action_space.choices) > 0

    def error(guess: np.ndarray) -> np.ndarray:
        apart = np.abs(guess - actions[:tested])
        return np.asarray(np.where(discrete, apart > 0.5, apart).mean(axis=0))

    by_chance = error(actions[-tested:])
    least = np.minimum(np.sqrt(2) * error(smooth), error(actions[tested + nearness.argmax(axis=1)]))
    return np.asarray(np.minimum(least / np.where(by_chance > 0, by_chance, np.inf), 1))
