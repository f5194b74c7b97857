"""The critic: two estimates of Q, and a policy, all small MLPs.

The *improved* Q values the critic's own policy, as in ReBRAC, and has the gradients that lead DT
beyond the data. The *supported* Q is an upper expectile of several logged steps' returns, as in
implicit Q-learning. It never sees an unlogged action, so it carries a sparse reward a long way
without error building up, and a search cannot exploit it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from dtjax.agents.bases import BaseLearner
from dtjax.agents.critic.settings import Critic
from dtjax.base import Metrics, Params
from dtjax.data.returns import returns_to_go
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.errors import DtjaxError
from dtjax.nn.layers import MLP
from dtjax.nn.losses import expectile_loss
from dtjax.trees import Key, Tree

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


class CriticLearner(BaseLearner):
    @classmethod
    def measure(cls, config: Critic, data: Trajectories) -> dict[str, Tree]:
        if data.observation_space.has_images:
            raise DtjaxError(f"{data.name} has images, which the critic does not take; omit it.")
        values = np.asarray(returns_to_go(data.rewards, data.is_last(), config.discount))
        return {"value_scale": np.float32((np.abs(values).max() or 1) / _LARGEST_VALUE)}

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
            return self.state(steps.observation.vector[rows]), self.head.encode(steps.action[rows])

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
        own = self.head.expected(self.outputs(params.trained, batch.state))
        long_errors = errors("supported", batch.long, far)
        short_errors = jnp.stack([errors(name, batch.short, near) for name in _TWINS])
        supported = expectile_loss(long_errors, self.config.expectile).mean()
        improved = jnp.square(short_errors).sum(axis=0).mean()
        cloning = jnp.square(own - batch.action).mean()
        fixed = jax.lax.stop_gradient(params.trained)
        shortfall, sizes = self.shortfall(fixed, batch.state, own, params.recent)
        metrics = {"supported_loss": supported, "improved_loss": improved, "cloning_loss": cloning}
        return supported + improved + self.config.cloning * (cloning + shortfall), metrics | sizes

    def shortfall(
        self, weights: Tree, state: Array, action: Array, recent: Mapping[str, Array]
    ) -> tuple[Array, Metrics]:
        """-mean Q / mean |Q|, as in TD3+BC, on the scale of a mean squared action error.

        The divisor is the last update's, so that it is the same for every part of a batch.
        """
        q = self.q(weights, "improved", state, action)
        own_size = jax.lax.stop_gradient(jnp.abs(q).mean()) + 1e-6
        size = recent.get("q_size", own_size)
        size = jnp.where(size > 0, size, _LARGEST_VALUE)
        return -q.mean() / size / (self.config.cloning * action.shape[-1]), {"q_size": own_size}

    def refresh(self, params: Params) -> Params:
        held = optax.incremental_update(params.trained, params.held, self.config.target_rate)
        return params._replace(held=held)

    def state(self, vector: Array) -> Array:
        return self.scaling.observation(vector, self.profile.observation_space)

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
        return self.head.bounded(outputs)

    def _onward_worth(self, target: Tree, backup: Backup, keys: Key | None) -> Array:
        space = self.profile.action_space
        action = self.head.expected(self.outputs(target, backup.state))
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
        return MLP((width, width), self.head.size if per_action else 1, name != "policy")
