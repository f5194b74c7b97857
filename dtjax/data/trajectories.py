"""A set of logged episodes, as flat host arrays."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dtjax.data import storage
from dtjax.data.spaces import Flat, Space
from dtjax.errors import DtjaxError

_PER_STEP = ("observations", "actions", "rewards", "masks")
_PER_EPISODE = ("lengths", "terminated", "instructions", "held_out")


@dataclasses.dataclass(frozen=True)
class Task:
    """The environment that a data set belongs to. A stored one is only ever a registered id."""

    id: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    reference: Sequence[float] | None = None  # the returns that score 0 and 100
    # The caller's own environment or factory, which `id` then only describes.
    live: Any = dataclasses.field(default=None, repr=False)

    def to_json(self) -> dict[str, Any] | None:
        stored = {"id": self.id, "options": self.options, "reference": self.reference}
        return stored if self.live is None else None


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
    masks: np.ndarray | None = None  # bool [N, choices]: the discrete actions that were legal
    has_rewards: bool = True  # or else they are zeros
    instructions: np.ndarray | None = None  # text [E]: what each episode was to do
    held_out: np.ndarray | None = None  # bool [E]: those that the log sets aside for validation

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
        values = [self.observations, self.actions, self.rewards, shape, self.masks]
        for array in jax.tree.leaves(values):
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def select(self, episodes: Sequence[int] | np.ndarray) -> Trajectories:
        """The given episodes, in their logged order."""
        keep = np.zeros(self.episodes, bool)
        keep[np.asarray(episodes, int)] = True
        rows = np.flatnonzero(np.repeat(keep, self.lengths))
        steps = {name: getattr(self, name) for name in _PER_STEP}
        whole = {name: getattr(self, name) for name in _PER_EPISODE}
        return dataclasses.replace(
            self,
            **jax.tree.map(lambda array: storage.rows_of(array, rows), steps),
            **jax.tree.map(lambda array: array[keep], whole),
            recipe=None,
        )

    def best(self, fraction: float) -> Trajectories:
        """The given fraction of the episodes, rounded up, with the highest returns."""
        self.need_rewards("Choosing the best episodes")
        if not 0 < fraction <= 1:
            raise DtjaxError(f"The best fraction must be above 0 and at most 1, not {fraction}.")
        count = math.ceil(round(fraction * self.episodes, 9))
        return self.select(np.argsort(-self.returns, kind="stable")[:count])

    def need_rewards(self, purpose: str, other_remedy: str = "") -> None:
        if not self.has_rewards:
            raise DtjaxError(
                f"{purpose} needs rewards, and {self.name} has none; name their column or give "
                f"a formula with --reward{other_remedy}."
            )

    def delayed(self) -> Trajectories:
        """The same episodes, each with its whole return on its last step."""
        self.need_rewards("Delaying rewards")
        rewards = np.zeros_like(self.rewards)
        rewards[self.ends - 1] = self.returns
        return dataclasses.replace(self, rewards=rewards, rewards_delayed=True, recipe=None)


@dataclasses.dataclass(frozen=True)
class Profile:
    """The facts about a data set that shape a network."""

    observation_space: Space
    action_space: Space
    longest: int  # steps in an episode
    rewards_delayed: bool = False
    deadline: bool = False  # the task itself ends at step `longest`, so the time left matters
    continuing: bool = False  # a process that never ends, logged in a few stretches
    paid_at_end: bool = False
    seeks_goal: bool = False  # a few episodes arrive and are paid; the rest are cut off unpaid
    has_rewards: bool = True

    @staticmethod
    def of(data: Trajectories) -> Profile:
        longest = int(data.lengths.max())
        full = data.lengths == longest
        ends = data.terminated[full]
        # A tie between the two longest of many episodes is chance, and no time limit.
        limited = full.sum() >= max(2, data.episodes / 20)
        paid_at_end = bool(data.episodes > 1 and not data.rewards[~data.is_last()].any())
        arrivals = paid_at_end and np.array_equal(data.returns > 0, data.terminated)
        return Profile(
            data.observation_space,
            data.action_space,
            longest,
            data.rewards_delayed,
            deadline=bool(longest == 1 or (limited and ends.all())),
            continuing=bool(data.terminated.sum() <= 1 and not limited),
            paid_at_end=paid_at_end,
            seeks_goal=bool(arrivals and 0 < data.terminated.mean() < 0.5),
            has_rewards=data.has_rewards,
        )

    @property
    def hides_earnings(self) -> bool:
        """So only whole returns can be trusted. Arriving at a goal depends on the state alone."""
        return self.paid_at_end and not self.seeks_goal
