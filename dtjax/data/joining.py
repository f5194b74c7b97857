"""Joins several sets of episodes into one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dtjax.data.spaces import Field, Space
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.errors import DtjaxError


def join(sets: Sequence[Trajectories]) -> Trajectories:
    """One set with the episodes of all, which must have the same spaces."""
    if len(sets) == 1:
        return sets[0]
    observation_space = _common_space(sets, "observation_space")
    action_space = _common_space(sets, "action_space")
    observations = [
        data.observations._replace(
            vector=_recount(data.observations.vector, data.observation_space, observation_space)
        )
        for data in sets
    ]
    tasks = [data.task for data in sets if data.task]
    agree = all((task.id, task.options) == (tasks[0].id, tasks[0].options) for task in tasks)
    return Trajectories(
        observations=jax.tree.map(lambda *parts: np.concatenate(parts), *observations),
        actions=np.concatenate([_recount(d.actions, d.action_space, action_space) for d in sets]),
        rewards=np.concatenate([data.rewards for data in sets]),
        lengths=np.concatenate([data.lengths for data in sets]),
        terminated=np.concatenate([data.terminated for data in sets]),
        observation_space=observation_space,
        action_space=action_space,
        name=" + ".join(data.name for data in sets),
        task=tasks[0] if tasks and agree else None,
        rewards_delayed=all(data.rewards_delayed for data in sets),
        notes=tuple(note for data in sets for note in data.notes),
    )


def _common_space(sets: Sequence[Trajectories], which: str) -> Space:
    def layout(space: Space) -> list[Any]:
        return [(field.path, field.kind, field.shape) for field in space.fields]

    def widest(versions: Sequence[Field]) -> Field:
        if not all(field.low for field in versions):
            return dataclasses.replace(versions[0], low=(), high=())
        low = np.min([field.low for field in versions], axis=0).tolist()
        high = np.max([field.high for field in versions], axis=0).tolist()
        return dataclasses.replace(versions[0], low=tuple(low), high=tuple(high))

    spaces = [getattr(data, which) for data in sets]
    for data, space in zip(sets, spaces, strict=True):
        if layout(space) != layout(spaces[0]):
            raise DtjaxError(
                f"{data.name} has the {which.replace('_', ' ')} {space} but {sets[0].name} has "
                f"{spaces[0]}; join only data from one task."
            )
    return Space(tuple(map(widest, zip(*(space.fields for space in spaces), strict=True))))


def _recount(vector: np.ndarray, old: Space, new: Space) -> np.ndarray:
    """Discrete columns count from their space's lowest value, which joining can lower."""
    if not any(old.choices):
        return vector
    shifts = [
        np.subtract(before.low, after.low)
        if before.kind == "discrete"
        else np.zeros(before.columns)
        for before, after in zip(old.fields, new.fields, strict=True)
    ]
    return vector + np.concatenate(shifts, dtype=np.float32)


def conform(other: Trajectories, data: Trajectories) -> Trajectories:
    """`other` in the spaces of `data`, of whose discrete values it may show only some."""
    joined = join([data.select([0]), other]).select(range(1, 1 + other.episodes))
    joined = dataclasses.replace(joined, name=other.name)
    Profile.of(data).check_fits(joined, data.name)
    return joined.delayed() if data.rewards_delayed else joined
