"""A set of logged episodes, as flat host arrays."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dtjax.data.spaces import Field, Flat, Space
from dtjax.errors import DtjaxError


@dataclasses.dataclass(frozen=True)
class Task:
    """The environment that a data set belongs to. It is only ever built from a registered id."""

    id: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    reference: Sequence[float] | None = None  # the returns that score 0 and 100


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trajectories:
    """N steps of E episodes, one episode after another. `dtjax.load` builds and checks these."""

    observations: Flat  # [N, ...]
    actions: np.ndarray  # float32 [N, A], flat
    rewards: np.ndarray  # float32 [N]
    lengths: np.ndarray  # int [E]
    terminated: np.ndarray  # bool [E]; the others were cut off, as by a time limit
    observation_space: Space
    action_space: Space
    name: str = "arrays"
    task: Task | None = None
    rewards_delayed: bool = False  # a policy trained on this is not shown rewards either
    notes: tuple[str, ...] = ()  # what the reader had to interpret
    recipe: dict[str, Any] | None = None  # arguments with which `load` rebuilds this set

    def __repr__(self) -> str:
        return f"Trajectories({self.name!r}, {self.episodes:,} episodes, {self.steps:,} steps)"

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def ends(self) -> np.ndarray:
        """One past each episode's last step."""
        return np.cumsum(self.lengths)

    @functools.cached_property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.rewards, self.ends - self.lengths, dtype=np.float64)

    def is_last(self) -> np.ndarray:
        flags = np.zeros(self.steps, bool)
        flags[self.ends - 1] = True
        return flags

    def timesteps(self) -> np.ndarray:
        starts = (self.ends - self.lengths).astype(np.int32)
        return np.arange(self.steps, dtype=np.int32) - np.repeat(starts, self.lengths)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        shape = [self.lengths.astype(np.int64), self.terminated]
        for array in jax.tree.leaves([self.observations, self.actions, self.rewards, shape]):
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def select(self, episodes: Sequence[int] | np.ndarray) -> "Trajectories":
        """The given episodes, in their logged order."""
        keep = np.zeros(self.episodes, bool)
        keep[np.asarray(episodes, int)] = True
        rows = np.repeat(keep, self.lengths)
        return dataclasses.replace(
            self,
            observations=jax.tree.map(lambda array: array[rows], self.observations),
            actions=self.actions[rows],
            rewards=self.rewards[rows],
            lengths=self.lengths[keep],
            terminated=self.terminated[keep],
            recipe=None,
        )

    def best(self, fraction: float) -> "Trajectories":
        """The given fraction of the episodes, rounded up, with the highest returns."""
        if not 0 < fraction <= 1:
            raise DtjaxError(f"The best fraction must be above 0 and at most 1, not {fraction}.")
        count = math.ceil(round(fraction * self.episodes, 9))
        return self.select(np.argsort(-self.returns, kind="stable")[:count])

    def delayed(self) -> "Trajectories":
        """The same episodes, each with its whole return on its last step."""
        rewards = np.zeros_like(self.rewards)
        rewards[self.ends - 1] = self.returns
        return dataclasses.replace(self, rewards=rewards, rewards_delayed=True, recipe=None)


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
