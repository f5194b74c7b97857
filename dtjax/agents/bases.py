"""What a learner and a policy inherit, so that a new agent writes only its own mathematics."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.base import Metrics, Params
from dtjax.data.scaling import Scaling
from dtjax.data.spaces import Flat, Space
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.nn.heads import ActionHead
from dtjax.runtime.numerics import exactly
from dtjax.trees import Key, Pytree, Tree, static


class BaseLearner(Pytree):
    """A `Learner` that lacks only `init` and `loss`. Its batches are windows of `Steps`."""

    config: Any = static()
    profile: Profile = static()
    statistics: dict[str, Tree]

    @classmethod
    def fit(cls, config: Any, data: Trajectories) -> Self:
        return cls(config, Profile.of(data), vars(Scaling.fit(data)) | cls.measure(config, data))

    @classmethod
    def measure(cls, config: Any, data: Trajectories) -> dict[str, Tree]:
        """Statistics of the data besides its scaling."""
        return {}

    def stored(self, kind: Any) -> Any:
        """The dataclass whose fields are among the statistics."""
        return kind(*(self.statistics[field.name] for field in dataclasses.fields(kind)))

    @property
    def scaling(self) -> Scaling:
        return self.stored(Scaling)

    @property
    def head(self) -> ActionHead:
        return ActionHead.of(self.profile.action_space, self.scaling)

    def scale(self, observation: Flat) -> Flat:
        """With standardised numbers, and indicators for categories."""
        vector = self.scaling.observation(observation.vector, self.profile.observation_space)
        return observation._replace(vector=vector)

    @property
    def window(self) -> int:
        return 1

    @property
    def row_size(self) -> int:
        return 256 * self.window

    def steps(self, data: Trajectories) -> Steps:
        return as_steps(data, data.rewards)

    def sample(self, key: Key, data: Split, size: int) -> Tree:
        return data.take(data.draw(key, size, self.window))

    def inherited(self, source: Self) -> dict[str, Tree]:
        """The statistics that `source`'s weights assume, with room for this learner's data."""
        return source.statistics | vars(source.scaling.widened(self.scaling))

    def init(self, key: Key, data: Split) -> Params:
        raise NotImplementedError(f"{type(self).__name__} must define init.")

    def loss(self, params: Params, batch: Tree, keys: Key | None) -> tuple[Array, Metrics]:
        raise NotImplementedError(f"{type(self).__name__} must define loss.")

    def refresh(self, params: Params) -> Params:
        return params

    def example_options(self) -> dict[str, Any]:
        return {}

    def sweep(self, returns: np.ndarray) -> list[dict[str, Any]]:
        return []


class BasePolicy(Pytree):
    """A `Policy` in three steps: it observes, chooses, and records the action taken.

    One without a memory defines only `choose`. Observations are raw, and actions are flat.
    """

    learner: Any
    params: Params
    options: Any = static()
    # The discrete actions that are legal at this step, which `head` and `choose` respect.
    mask: Tree = dataclasses.field(default=None, kw_only=True)
    can_mask = True

    @classmethod
    def build(cls, learner: Any, params: Params, options: Any, returns: np.ndarray) -> Self:
        """Override this to turn an option into a traced field, which then compiles nothing."""
        return cls(learner, params, options)

    @property
    def profile(self) -> Profile:
        return self.learner.profile

    @property
    def scaling(self) -> Scaling:
        return self.learner.scaling

    @property
    def head(self) -> ActionHead:
        return self.learner.head.within(self.mask)

    @property
    def observation_space(self) -> Space:
        return self.profile.observation_space

    @property
    def action_space(self) -> Space:
        return self.profile.action_space

    @property
    def working_bytes(self) -> int:
        return 16 * self.learner.row_size

    def flatten(self, observation: Tree) -> Flat:
        return self.observation_space.received(observation, xp=jnp)

    def init(self) -> Tree:
        return ()

    def observe(self, memory: Tree, observation: Tree, reward: Array) -> Tree:
        """The memory, with a step whose action is still to be chosen."""
        return memory

    def choose(self, memory: Tree, observation: Tree, key: Key) -> tuple[Float[Array, " A"], Tree]:
        """The action, and an info as `Policy.act` describes it."""
        raise NotImplementedError(f"{type(self).__name__} must define choose.")

    def record(self, memory: Tree, action: Float[Array, " A"], info: Tree = ()) -> Tree:
        """The memory, with the last step's action. It is called again if another was taken."""
        return memory

    def amend(self, memory: Tree, action: Float[Array, " A"]) -> Tree:
        """The memory, with the action that was really taken in place of the last one chosen."""
        span = self.scaling.action_high - self.scaling.action_low
        return self.record(
            memory,
            jnp.clip(action, self.scaling.action_low - span, self.scaling.action_high + span),
        )

    @exactly
    def act(
        self, memory: Tree, observation: Tree, reward: Array, key: Key, mask: Tree = None
    ) -> tuple[Array, Tree, Tree]:
        # A model trained on delayed rewards has never seen one before an episode's end.
        reward = jnp.zeros(()) if self.profile.rewards_delayed else jnp.float32(reward)
        memory = self.observe(memory, observation, reward)
        action, info = dataclasses.replace(self, mask=mask).choose(memory, observation, key)
        return self.action_space.unflatten(action), self.record(memory, action, info), info
