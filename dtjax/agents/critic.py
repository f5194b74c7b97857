"""The critic: two estimates of Q, and a policy, all small MLPs.

The *improved* Q values the critic's own policy, as in ReBRAC, and has the gradients that lead DT
beyond the data. The *supported* Q is an upper expectile of several logged steps' returns, as in
implicit Q-learning. It never sees an unlogged action, so it carries a sparse reward a long way
without error building up, and a search cannot exploit it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from dtjax.agents.learner import (
    BaseLearner,
    BasePolicy,
    Profile,
    expectile_loss,
    flat_action,
    relaxed_action,
)
from dtjax.base import Key, Metrics, Params, Tree, pytree
from dtjax.data.returns import returns_to_go
from dtjax.data.scaling import Scaling
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.errors import DtjaxError
from dtjax.hardware import mean_over_devices
from dtjax.nn.layers import MLP
from dtjax.settings import Critic

_TWINS = ("improved", "twin")
# The largest logged value in network units. Near 1, Adam's jitter would drown the differences
# between actions.
_LARGEST_VALUE = 100


class Backup(NamedTuple):
    """Where some logged steps led."""

    earned: Float[Array, " B"]  # discounted rewards on the way
    weight: Float[Array, " B"]  # the discount on arrival; 0 if the task ended
    state: Float[Array, "B S"]
    action: Float[Array, "B A"]


class Batch(NamedTuple):
    """In network units."""

    state: Float[Array, "B S"]
    action: Float[Array, "B A"]
    short: Backup  # for the improved Q
    long: Backup  # for the supported Q
    usable: Bool[Array, " B"]  # not so where a timeout left no next state


@pytree
class CriticLearner(BaseLearner):
    @staticmethod
    def fit(config: Critic, data: Trajectories) -> "CriticLearner":
        if data.observation_space.has_images:
            raise DtjaxError(f"{data.name} has images, which the critic does not take; omit it.")
        values = np.asarray(returns_to_go(data.rewards, data.is_last(), config.discount))
        scale = {"value_scale": np.float32((np.abs(values).max() or 1) / _LARGEST_VALUE)}
        return CriticLearner(config, Profile.of(data), vars(Scaling.fit(data)) | scale)

    def steps(self, data: Trajectories) -> Steps:
        return as_steps(data, data.rewards / self.statistics["value_scale"])

    @property
    def row_size(self) -> int:
        return int(self.config.width)

    def init(self, key: Key, data: Split) -> Params:
        batch, names = self.sample(key, data, 1), (*_TWINS, "supported", "policy")
        trained = {
            name: self._network(name).init(key, self._inputs(name, batch.state, batch.action))[
                "params"
            ]
            for name, key in zip(names, jax.random.split(key, len(names)), strict=True)
        }
        return Params(trained, trained)

    def sample(self, key: Key, data: Split, size: int) -> Batch:
        steps = data.steps
        discount = self.config.discount
        row = data.draw(key, size, 1)[:, 0]
        remaining = steps.remaining[row]
        # After a termination nothing follows, but a timeout's last step has no known successor.
        known = remaining + steps.terminal[row + remaining]

        def pair(rows: Array) -> tuple[Array, Array]:
            return self.scale(steps.observation.vector[rows]), self.scale_action(steps.action[rows])

        def backup(most: int) -> Backup:
            count, ahead = jnp.minimum(known, most), np.arange(most)
            rewards = steps.outcome[row[:, None] + jnp.minimum(ahead, remaining[:, None])]
            earned = jnp.sum(rewards * discount**ahead, axis=1, where=count[:, None] > ahead)
            weight = jnp.where(count > remaining, 0, discount**count)
            return Backup(earned, weight, *pair(row + jnp.minimum(count, remaining)))

        return Batch(
            *pair(row), backup(self.config.short_backup), backup(self.config.long_backup), known > 0
        )

    def loss(self, params: Params, batch: Batch, keys: Key | None) -> tuple[Array, Metrics]:
        def errors(name: str, backup: Backup, worth: Array) -> Array:
            predicted = self.q(params.trained, name, batch.state, batch.action)
            return batch.usable * (backup.earned + backup.weight * worth - predicted)

        far = self.q(params.held, "supported", batch.long.state, batch.long.action)
        near = self._onward_worth(params.held, batch.short, keys)
        own = relaxed_action(self.outputs(params.trained, batch.state), self.profile.action_space)
        long_errors = errors("supported", batch.long, far)
        short_errors = jnp.stack([errors(name, batch.short, near) for name in _TWINS])
        supported = expectile_loss(long_errors, self.config.expectile).mean()
        improved = jnp.square(short_errors).sum(axis=0).mean()
        cloning = jnp.square(own - batch.action).mean()
        policy = cloning + self.shortfall(jax.lax.stop_gradient(params.trained), batch.state, own)
        metrics = {"supported_loss": supported, "improved_loss": improved, "cloning_loss": cloning}
        return supported + improved + self.config.cloning * policy, metrics

    def shortfall(self, weights: Tree, state: Array, action: Array) -> Array:
        """A loss that falls as Q rises, on the scale of a mean squared action error."""
        q = self.q(weights, "improved", state, action)
        size = mean_over_devices(jax.lax.stop_gradient(jnp.abs(q).mean())) + 1e-6
        return -q.mean() / size / (self.config.cloning * action.shape[-1])

    def refresh(self, params: Params) -> Params:
        held = optax.incremental_update(params.trained, params.held, self.config.target_rate)
        return params._replace(held=held)

    def scale(self, vector: Array) -> Array:
        return self.scaling.observation(vector, self.profile.observation_space)

    def scale_action(self, action: Array) -> Array:
        return self.scaling.action(action, self.profile.action_space)

    def q(self, weights: Tree, name: str, state: Array, action: Array) -> Any:
        """In network units. It is linear in a discrete action, so probabilities give its mean."""
        outputs = self._network(name).apply(
            {"params": weights[name]}, self._inputs(name, state, action)
        )
        return (
            jnp.sum(outputs * action, -1) if self.profile.action_space.discrete else outputs[..., 0]
        )

    def outputs(self, weights: Tree, state: Array) -> Array:
        outputs = self._network("policy").apply({"params": weights["policy"]}, state)
        return outputs if self.profile.action_space.discrete else jnp.tanh(outputs)

    def _onward_worth(self, target: Tree, backup: Backup, keys: Key | None) -> Array:
        space = self.profile.action_space
        action = relaxed_action(self.outputs(target, backup.state), space)
        if keys is not None and not space.discrete:  # so that a narrow peak of Q is worth little
            noise = jax.vmap(lambda key: jax.random.normal(key, action.shape[1:]))(keys)
            action = jnp.clip(action + jnp.clip(0.2 * noise, -0.5, 0.5), -1, 1)
        return jnp.minimum(*(self.q(target, name, backup.state, action) for name in _TWINS))

    def _inputs(self, name: str, state: Array, action: Array) -> Array:
        if name == "policy" or self.profile.action_space.discrete:
            return state
        return jnp.concatenate([state, action], axis=-1)

    def _network(self, name: str) -> Any:
        width = max(self.config.width // 2, 1) if name == "supported" else self.config.width
        per_action = name == "policy" or self.profile.action_space.discrete
        return MLP(
            (width, width), self.profile.action_outputs if per_action else 1, name != "policy"
        )


@pytree
class QFunction:
    """A finished critic. It takes flat observations and actions, and gives real units."""

    learner: CriticLearner
    weights: Tree

    def __call__(
        self, name: str, vector: Float[Array, "... S"], action: Float[Array, "... A"]
    ) -> Array:
        """`name` is "improved" or "supported"."""
        learner = self.learner
        q = learner.q(self.weights, name, learner.scale(vector), learner.scale_action(action))
        return q * learner.statistics["value_scale"]

    def shortfall(self, vector: Array, relaxed: Array) -> Array:
        return self.learner.shortfall(
            self.weights, self.learner.scale(vector), jnp.clip(relaxed, -1, 1)
        )


@pytree
class CriticPolicy(BasePolicy):
    """The critic's own policy."""

    working_bytes = 1 << 12

    def init(self) -> Tree:
        return ()

    def act(self, state: Tree, observation: Tree, reward: Array, key: Key) -> Tree:
        learner, space = self.learner, self.action_space
        vector = self.observation_space.flatten(observation, xp=jnp).vector
        outputs = learner.outputs(self.params.trained, learner.scale(vector))
        return space.unflatten(flat_action(outputs, learner.scaling, space)), (), ()
