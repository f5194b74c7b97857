"""What the built-in learners share."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.base import Params, Tree, pytree, static
from dtjax.data.scaling import Scaling
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Trajectories


@dataclasses.dataclass(frozen=True)
class Profile:
    """The facts about a data set that shape a network."""

    observation_space: Space
    action_space: Space
    longest: int  # steps in an episode
    rewards_delayed: bool = False

    @staticmethod
    def of(data: Trajectories) -> "Profile":
        longest = int(data.lengths.max())
        return Profile(data.observation_space, data.action_space, longest, data.rewards_delayed)

    @property
    def action_outputs(self) -> int:
        """One per continuous action, or one per choice."""
        return sum(self.action_space.choices) or self.action_space.columns


@pytree
class BaseLearner:
    """A config with what it measured in the data. Together with weights, that is enough to act."""

    config: Any = static()
    profile: Profile = static()
    statistics: dict[str, Tree]

    @property
    def scaling(self) -> Scaling:
        return Scaling(*(self.statistics[field.name] for field in dataclasses.fields(Scaling)))

    def refresh(self, params: Params) -> Params:
        return params


@pytree
class BasePolicy:
    learner: Any
    params: Params

    @property
    def observation_space(self) -> Space:
        return self.learner.profile.observation_space

    @property
    def action_space(self) -> Space:
        return self.learner.profile.action_space

    def seen(self, reward: Array) -> Array:
        """A model trained on delayed rewards has never seen one before an episode's end."""
        return jnp.zeros(()) if self.learner.profile.rewards_delayed else jnp.float32(reward)


def per_choice(logits: Float[Array, "... choices"], space: Space) -> list[Array]:
    """One array of logits per discrete action column."""
    return jnp.split(logits, np.cumsum(space.choices)[:-1], axis=-1)


def relaxed_action(outputs: Array, space: Space) -> Array:
    """Network outputs on the scale of `Scaling.action`, with probabilities for indicators."""
    if not space.discrete:
        return outputs
    return jnp.concatenate([jax.nn.softmax(part) for part in per_choice(outputs, space)], axis=-1)


def flat_action(outputs: Array, scaling: Scaling, space: Space) -> Float[Array, "... A"]:
    """The action that network outputs stand for; the likeliest, if discrete."""
    if not space.discrete:
        return scaling.real_action(outputs)
    choices = [part.argmax(axis=-1) for part in per_choice(outputs, space)]
    return jnp.stack(choices, axis=-1).astype(jnp.float32)


def expectile_loss(error: Array, expectile: float) -> Array:
    """`error` is target minus prediction."""
    return jnp.where(error > 0, expectile, 1 - expectile) * error**2
