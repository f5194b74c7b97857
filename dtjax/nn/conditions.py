"""Conditions: what a model is asked for, beside what it sees.

In training, a condition is labelled in hindsight. In acting, it starts from a request and is
brought up to date at each step. Both then pass through `scale`, so the two cannot drift apart.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.data.scaling import Scaling, moments
from dtjax.data.spaces import Space
from dtjax.data.windows import Split
from dtjax.errors import DtjaxError
from dtjax.trees import Key, Pytree, Tree, static

_FARTHEST_GOAL = 1e4  # deviations; it keeps a network's numbers finite


class Condition(Protocol):
    def label(self, key: Key, data: Split, rows: Int[Array, "B T"]) -> Tree:
        """What the logged steps achieved, in real units."""

    def start(self, request: Tree) -> Tree:
        """What to remember of a request, when an episode begins."""

    def update(
        self, request: Tree, memory: Tree, vector: Array, reward: Array
    ) -> tuple[Tree, Tree]:
        """After a step: the new memory, and what to ask for now, in real units."""

    def scale(self, asked: Tree) -> Tree:
        """As a network's input."""


class ReturnToGo(Pytree):
    """The sum of the rewards from a step to its episode's end, which `Steps.outcome` holds."""

    return_mean: Tree
    return_deviation: Tree
    return_range: Tree

    @staticmethod
    def fit(returns: np.ndarray) -> ReturnToGo:
        return ReturnToGo(*moments(returns), np.array([returns.min(), returns.max()]))

    def label(self, key: Key, data: Split, rows: Array) -> Array:
        return data.steps.outcome[rows]

    def start(self, request: Tree) -> Float[Array, ""]:
        return jnp.asarray(request, jnp.float32)

    def update(
        self, request: Tree, memory: Tree, vector: Array, reward: Array
    ) -> tuple[Tree, Array]:
        """The request less the rewards, which never carry it out of the range that was learned."""
        (low, high), remaining = self.return_range, memory - reward
        return remaining, jnp.clip(remaining, jnp.minimum(low, request), jnp.maximum(high, request))

    def scale(self, asked: Array) -> Array:
        return (asked - self.return_mean) / self.return_deviation

    def unscale(self, scaled: Array) -> Array:
        """In real units, and within the logged range."""
        return jnp.clip(scaled * self.return_deviation + self.return_mean, *self.return_range)


class Goal(Pytree):
    """A state to reach: the observation's `achieved_goal` if it has one, or else all of it."""

    space: Space = static()
    scaling: Scaling

    @staticmethod
    def state_columns(space: Space) -> np.ndarray:
        """All but `desired_goal`, which is a condition and not part of the state."""
        return np.setdiff1d(np.arange(space.columns), space.columns_of("desired_goal")).astype(int)

    @property
    def columns(self) -> np.ndarray:
        return np.array(self.space.columns_of("achieved_goal") or self.state_columns(self.space))

    @property
    def is_observed(self) -> bool:
        """Whether each observation says what its goal is."""
        return len(self.space.columns_of("desired_goal")) == len(self.columns)

    def label(self, key: Key, data: Split, rows: Array) -> Float[Array, "B T G"]:
        """Any later state of an episode was its goal. One episode's rows share one.

        Nearer states are drawn more often, as they say more about the action.
        """
        remaining = data.steps.remaining[rows]
        ahead = jnp.minimum(remaining, jnp.arange(rows.shape[1])[::-1])
        share = jax.random.uniform(key, (len(rows), 1)) ** 2
        later = rows + ahead + jnp.round(share * (remaining - ahead)).astype(int)
        return data.steps.observation.vector[later][..., self.columns]

    def logged(self, vectors: Tree, rows: Tree, remaining: Tree) -> Float[Array, "... G"]:
        """The goal of logged rows: the one observed, or else where their episode ended."""
        if self.is_observed:
            return self._observed(vectors[rows])
        return vectors[rows + remaining][..., self.columns]

    def checked(self, request: Tree) -> np.ndarray | None:
        """A user's goal as flat columns; None leaves it to the observations."""
        if request is None and self.is_observed:
            return None
        leaves = map(np.ravel, jax.tree.leaves(request))
        flat = np.concatenate([np.zeros(0), *leaves], dtype=float)
        if len(flat) != len(self.columns) or not np.isfinite(flat).all():
            raise DtjaxError(
                f"This model needs a goal of {len(self.columns)} finite numbers; pass it as --goal."
            )
        return (flat - self.space.origin[self.columns]).astype(np.float32)

    def start(self, request: Tree) -> Tree:
        return ()

    def update(
        self, request: Tree, memory: Tree, vector: Array, reward: Array
    ) -> tuple[Tree, Array]:
        return memory, self._observed(vector) if request is None else request

    def _observed(self, vector: Array) -> Array:
        return vector[..., np.array(self.space.columns_of("desired_goal"))]

    def scale(self, asked: Float[Array, "... G"]) -> Array:
        scaled = (asked - self.scaling.mean[self.columns]) / self.scaling.deviation[self.columns]
        return jnp.clip(scaled, -_FARTHEST_GOAL, _FARTHEST_GOAL)
