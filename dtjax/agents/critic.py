"""The critic: twin Q-functions, a state value and a policy, all small MLPs."""

import os
from typing import NamedTuple

import flax.linen as nn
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
from dtjax.nn.layers import MLP
from dtjax.settings import Critic

MODE = os.environ.get("MODE", "")


class Backup(NamedTuple):
    """Where some logged steps led."""

    earned: Float[Array, " B"]  # discounted rewards on the way
    weight: Float[Array, " B"]  # the discount on arrival; 0 if the task ended
    state: Float[Array, "B S"]


class Batch(NamedTuple):
    state: Float[Array, "B S"]
    action: Float[Array, "B A"]
    next_action: Float[Array, "B A"]
    short: Backup  # one step
    long: Backup  # up to `lookahead` steps
    usable: Bool[Array, " B"]  # not so where a timeout left no next state


@pytree
class CriticLearner(BaseLearner):
    @staticmethod
    def fit(config: Critic, data: Trajectories) -> "CriticLearner":
        if data.observation_space.has_images:
            raise DtjaxError(
                f"{data.name} has images, which the critic does not take; train without it."
            )
        values = np.asarray(returns_to_go(data.rewards, data.is_last(), config.discount))
        scale = np.float32(np.abs(values).max() or 1) / 100
        return CriticLearner(
            config, Profile.of(data), vars(Scaling.fit(data)) | {"value_scale": scale}
        )

    def steps(self, data: Trajectories) -> Steps:
        return as_steps(data, data.rewards)

    @property
    def row_size(self) -> int:
        return int(self.config.width)

    def init(self, key: Key, data: Split) -> Params:
        batch, keys = self.sample(key, data, 1), jax.random.split(key, 4)
        state = self.scale(batch.state)
        both = self._q_input(state, self.scaling.action(batch.action, self.profile.action_space))
        trained = {
            "q0": self._q_network.init(keys[0], both)["params"],
            "q1": self._q_network.init(keys[1], both)["params"],
            "v": self._v_network.init(keys[3], state)["params"],
            "policy": self._policy_network.init(keys[2], state)["params"],
        }
        return Params(trained, trained)

    def sample(self, key: Key, data: Split, size: int) -> Batch:
        steps, scale = data.steps, self.statistics["value_scale"]
        row = data.draw(key, size, 1)[:, 0]
        remaining = steps.remaining[row]
        # After a termination nothing follows, but a timeout's last step has no known successor.
        known = remaining + steps.terminal[row + remaining]

        def backup(most: int) -> Backup:
            count, ahead = jnp.minimum(known, most), np.arange(most)
            rewards = steps.reward[row[:, None] + jnp.minimum(ahead, remaining[:, None])] / scale
            earned = jnp.sum(rewards * self.config.discount**ahead, 1, where=ahead < count[:, None])
            weight = jnp.where(count > remaining, 0, self.config.discount**count)
            return Backup(
                earned, weight, steps.observation.vector[row + jnp.minimum(count, remaining)]
            )

        actions = steps.action[row], steps.action[row + jnp.minimum(remaining, 1)]
        backups = backup(1), backup(self.config.lookahead)
        return Batch(steps.observation.vector[row], *actions, *backups, known > 0)

    def loss(self, params: Params, batch: Batch, key: Key | None) -> tuple[Array, Metrics]:
        config, space, target = self.config, self.profile.action_space, params.held
        state, following = self.scale(batch.state), self.scale(batch.short.state)
        action, next_action = (
            self.scaling.action(a, space) for a in (batch.action, batch.next_action)
        )
        onward = relaxed_action(self.outputs(target, following), space)
        if key is not None and not space.discrete:
            noise = jnp.clip(0.2 * jax.random.normal(key, onward.shape), -0.5, 0.5)
            onward = jnp.clip(onward + noise, -1, 1)
        worth = jnp.minimum(*(self.q(target[name], following, onward) for name in ("q0", "q1")))
        V = lambda p, s: self._v_network.apply({"params": p["v"]}, s)[..., 0]
        far = batch.long.earned + batch.long.weight * V(target, self.scale(batch.long.state))
        v_loss = jnp.mean(
            batch.usable * expectile_loss(far - V(params.trained, state), config.expectile)
        )
        if MODE == "max":
            worth = jnp.maximum(worth, V(target, following))
        if MODE == "iql":
            worth = V(target, following)
        wanted = batch.short.earned + batch.short.weight * worth
        errors = [self.q(params.trained[name], state, action) - wanted for name in ("q0", "q1")]
        q_loss = jnp.mean(batch.usable * (errors[0] ** 2 + errors[1] ** 2))
        own = relaxed_action(self.outputs(params.trained, state), space)
        q = self.q(jax.lax.stop_gradient(params.trained["q0"]), state, own)
        cloning = jnp.sum((own - action) ** 2, axis=-1).mean()
        policy_loss = config.cloning * cloning - q.mean() / jax.lax.stop_gradient(
            jnp.abs(q).mean() + 1e-6
        )
        metrics = {
            "q_loss": q_loss,
            "cloning_loss": cloning,
            "mean_q": q.mean() * self.statistics["value_scale"],
            "mean_v": V(params.trained, state).mean() * self.statistics["value_scale"],
        }
        return q_loss + policy_loss + v_loss, metrics

    def refresh(self, params: Params) -> Params:
        held = optax.incremental_update(params.trained, params.held, self.config.target_rate)
        return params._replace(held=held)

    def scale(self, vector: Array) -> Array:
        return self.scaling.observation(vector, self.profile.observation_space)

    def q(self, weights: Tree, state: Array, action: Array) -> Array:
        """In network units. It is linear in a discrete action, so probabilities give its mean."""
        outputs = self._q_network.apply({"params": weights}, self._q_input(state, action))
        return (
            jnp.sum(outputs * action, -1) if self.profile.action_space.discrete else outputs[..., 0]
        )

    def outputs(self, weights: Tree, state: Array) -> Array:
        outputs = self._policy_network.apply({"params": weights["policy"]}, state)
        return outputs if self.profile.action_space.discrete else jnp.tanh(outputs)

    def _q_input(self, state: Array, action: Array) -> Array:
        return state if self.profile.action_space.discrete else jnp.concatenate([state, action], -1)

    @property
    def _q_network(self) -> nn.Module:
        outputs = self.profile.action_outputs if self.profile.action_space.discrete else 1
        return MLP((self.config.width,) * 2, outputs, normalise=True)

    @property
    def _v_network(self) -> nn.Module:
        return MLP((self.config.width // 2,) * 2, 1, normalise=True)

    @property
    def _policy_network(self) -> nn.Module:
        return MLP((self.config.width,) * 2, self.profile.action_outputs)


@pytree
class QFunction:
    """A finished critic."""

    learner: CriticLearner
    weights: Tree

    def __call__(self, vector: Float[Array, "... S"], action: Float[Array, "... A"]) -> Array:
        """The discounted return of a flat action at a flat observation, in real units."""
        learner = self.learner
        scaled = learner.scaling.action(action, learner.profile.action_space)
        return (
            learner.q(self.weights["q0"], learner.scale(vector), scaled)
            * learner.statistics["value_scale"]
        )

    def shortfall(self, vector: Array, action: Array) -> Array:
        """A loss that falls as Q rises, on the scale of a mean squared action error."""
        learner = self.learner
        inside = jnp.clip(action, -1, 1)
        q = learner.q(self.weights["q0"], learner.scale(vector), inside)
        size = jax.lax.stop_gradient(jnp.abs(q).mean() + 1e-6)
        return -q.mean() / size / (learner.config.cloning * action.shape[-1])


@pytree
class CriticPolicy(BasePolicy):
    """The critic's own policy."""

    working_bytes = 1 << 12

    def init(self) -> Tree:
        return ()

    def act(self, state: Tree, observation: Tree, reward: Array, key: Key) -> Tree:
        learner, vector = self.learner, self.observation_space.flatten(observation, xp=jnp).vector
        outputs = learner.outputs(self.params.trained, learner.scale(vector))
        return (
            self.action_space.unflatten(flat_action(outputs, learner.scaling, self.action_space)),
            (),
            (),
        )
