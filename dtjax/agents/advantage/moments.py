"""A step as the value networks see it, and where the logged steps after it led."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dtjax.agents.bases import BaseLearner
from dtjax.data.scaling import extent, moments
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.data.windows import Steps
from dtjax.trees import Tree

_SAMPLED_ROWS = 50_000
_LEAST_CHANGE = 0.05  # deviations; finer ones are below the resolution of TT's bins


class Moment(NamedTuple):
    """Flat and in real units. At an episode's first step, the earlier one is not read."""

    vector: Float[Array, "... S"]
    timestep: Int[Array, "..."]
    earlier_vector: Float[Array, "... S"]
    earlier_action: Float[Array, "... A"]

    @staticmethod
    def at(steps: Steps, rows: Int[Array, "..."]) -> Moment:
        vectors = steps.observation.vector
        return Moment(
            vectors[rows], steps.timestep[rows], vectors[rows - 1], steps.action[rows - 1]
        )

    @staticmethod
    def before_start(profile: Profile) -> Moment:
        vector = jnp.zeros(profile.observation_space.columns)
        return Moment(vector, jnp.int32(-1), vector, jnp.zeros(profile.action_space.columns))

    def after(self, action: Array) -> Moment:
        """With the action that `then` will take as the earlier one."""
        return self._replace(earlier_action=action)

    def then(self, vector: Array) -> Moment:
        return Moment(vector, self.timestep + 1, self.vector, self.earlier_action)


def clock(timestep: Int[Array, "..."], longest: int) -> Float[Array, "... 4"]:
    """The time left: overall, and ever more finely near the end."""
    left = jnp.clip(longest - 1 - timestep, 0, longest)[..., None]
    return jnp.concatenate([2 * left / longest - 1, 2 * jnp.exp(-left / np.array([1, 3, 9]))], -1)


class MomentLearner(BaseLearner):
    """A learner whose networks read moments."""

    @classmethod
    def measure(cls, config: Any, data: Trajectories) -> dict[str, Tree]:
        vectors = data.observations.vector
        rows = np.flatnonzero(~data.is_last())[:: 1 + data.steps // _SAMPLED_ROWS]
        changes = vectors[rows + 1] - vectors[rows] if len(rows) else 0 * vectors
        return {"change": moments(changes)[1], "change_range": extent(changes)}

    @property
    def reads_clock(self) -> bool:
        return self.profile.deadline

    def present(self, vector: Array, timestep: Array) -> Float[Array, "... F"]:
        state = self.scaling.observation(vector, self.profile.observation_space)
        if self.reads_clock:
            return jnp.concatenate([state, clock(timestep, self.profile.longest)], axis=-1)
        return state

    def seen(self, moment: Moment) -> Float[Array, "... F"]:
        """With the last change and action, lest what the state hides be credited to actions."""
        scaling = self.scaling
        unit = jnp.maximum(self.statistics["change"], _LEAST_CHANGE * scaling.deviation)
        change = scaling.inside(moment.vector) - scaling.inside(moment.earlier_vector)
        change = jnp.clip(change, *self.statistics["change_range"]) / unit
        past = jnp.concatenate(
            [jnp.clip(change, -5, 5), self.head.encode(moment.earlier_action)], -1
        )
        past = jnp.where(moment.timestep[..., None] > 0, past, 0)
        return jnp.concatenate([self.present(moment.vector, moment.timestep), past], axis=-1)

    def without_past(self, seen: Float[Array, "... F"]) -> Array:
        return seen[..., : -self.profile.observation_space.columns - self.head.size]


class Backup(NamedTuple):
    earned: Float[Array, "..."]  # discounted rewards on the way
    weight: Float[Array, "..."]  # the discount on arrival; 0 if the task ended
    row: Int[Array, "..."]  # of the arrival
    usable: Bool[Array, "..."]  # not so where a timeout left no next state

    @staticmethod
    def of(steps: Steps, rows: Array, most: int, discount: float, profile: Profile) -> Backup:
        """Over up to `most` steps, whose rewards `steps.outcome` holds."""
        remaining, ahead = steps.remaining[rows], np.arange(most)
        # After a termination nothing follows, but a timeout's last step has no known successor.
        known = remaining + (
            steps.terminal[rows + remaining] | profile.deadline & (profile.longest == 1)
        )
        count = jnp.minimum(known, most)
        rewards = steps.outcome[rows[..., None] + jnp.minimum(ahead, remaining[..., None])]
        earned = jnp.sum(rewards * discount**ahead, axis=-1, where=count[..., None] > ahead)
        weight = jnp.where(count > remaining, 0, discount**count)
        return Backup(earned, weight, rows + jnp.minimum(count, remaining), known > 0)
