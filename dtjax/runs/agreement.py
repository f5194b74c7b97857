"""Checks that an export acts as its policy does, on made-up steps at the scale of the data."""

import warnings
from typing import Any

import numpy as np

from dtjax.base import Policy, TrainedPolicy
from dtjax.console import DtjaxWarning
from dtjax.errors import DtjaxError
from dtjax.evaluation.actor import Actor

_STEPS, _TOLERANCE = 24, 1e-4
_TIES = 2  # steps on which another runtime's rounding may tip a close choice


def check(policy: Policy, live: Actor, exported: Any, ties: bool = False) -> float:
    """The largest difference between their actions. Raises if they disagree."""
    rng, taken, differences = np.random.default_rng(0), None, []
    for _ in range(_STEPS):
        step = _observation(policy, rng), rng.normal()
        with warnings.catch_warnings(action="ignore", category=DtjaxWarning):  # of the data's range
            actions = live.act(*step, taken=taken), exported.act(*step)
        ours, theirs = (policy.action_space.flatten(action).vector for action in actions)
        differences.append(np.max(np.abs(ours - theirs) / _scale(policy)))
        tipped = differences[-1] > _TOLERANCE and np.isfinite(theirs).all()
        taken = actions[1] if tipped and getattr(policy, "amend", None) else None
    largest = float(np.max(differences))
    if np.isnan(largest) or np.sum(np.greater(differences, _TOLERANCE)) > _TIES * ties:
        raise DtjaxError(
            f"The export's actions differ from the live policy's by {largest:.2g}, "
            "so nothing was written; check that any scoring function is pure."
        )
    return largest


def _scale(policy: Policy) -> Any:
    """Actions in the thousands are rounded by more than the tolerance."""
    if not isinstance(policy, TrainedPolicy):
        return 1
    size = np.maximum(abs(policy.scaling.action_low), abs(policy.scaling.action_high))
    return np.where(policy.action_space.choices, 1, np.maximum(size, 1))


def _observation(policy: Policy, rng: np.random.Generator) -> Any:
    space = policy.observation_space
    scaling = policy.scaling if isinstance(policy, TrainedPolicy) else None
    mean, deviation = (scaling.mean, scaling.deviation) if scaling else (0, 1)
    vector: Any = np.asarray(mean + deviation * rng.normal(size=space.columns), np.float32)
    choices = np.array(space.choices, np.float32)
    vector = np.where(choices > 0, np.floor(choices * rng.random(space.columns)), vector)
    leaves = [
        rng.integers(256, size=field.shape, dtype=np.uint8) if field.kind == "image" else leaf
        for field, leaf in zip(space.fields, space.leaves(space.raw(vector)), strict=True)
    ]
    return space.assemble(leaves)
