"""The critic of agents without advantages, as those of format 1 are.

Its policy is pulled towards the logged actions by a fixed `cloning`. DT follows its Q by gradient.
TT ranks beams by a third, *supported* Q: an upper expectile of logged returns, luck included.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from dtjax.agents.advantage.moments import Moment
from dtjax.agents.critic.learner import LARGEST_VALUE, TWINS, CriticLearner
from dtjax.base import Metrics, Params
from dtjax.data.windows import Split
from dtjax.nn.losses import expectile_loss
from dtjax.trees import Key, Tree


def _alone(vector: Array) -> Moment:
    unread: Tree = None
    return Moment(vector, unread, unread, unread)


class FixedPullLearner(CriticLearner):
    def init(self, key: Key, data: Split) -> Params:
        trained = self.first_weights(key, data, (*TWINS, "supported", "policy"))
        return Params(trained, trained)

    def sample(self, key: Key, data: Split, size: int) -> Tree:
        steps, rows = data.steps, data.draw(key, size, 1)[:, 0]
        far = self.batch(steps, rows, self.config.long_backup)
        return self.batch(steps, rows), far, self.head.encode(steps.action[far.backup.row])

    def loss(self, params: Params, batch: Tree, keys: Key | None) -> tuple[Array, Metrics]:
        near, far, far_action = batch
        onward = far.backup.weight * self.q(params.held, "supported", far.arrival, far_action)
        error = (
            far.backup.earned + onward - self.q(params.trained, "supported", far.moment, far.action)
        )
        supported = expectile_loss(far.backup.usable * error, self.config.expectile).mean()
        improved = self.q_loss(params, near, keys)
        own = self.head.expected(self.outputs(params.trained, near.moment))
        cloning = jnp.square(own - near.action).mean()
        fixed = jax.lax.stop_gradient(params.trained)
        shortfall, sizes = self.shortfall(fixed, near.moment.vector, own, params.recent)
        metrics = {"supported_loss": supported, "improved_loss": improved, "cloning_loss": cloning}
        return supported + improved + self.config.cloning * (cloning + shortfall), metrics | sizes

    def shortfall(
        self, weights: Tree, vector: Array, action: Array, recent: Mapping[str, Array]
    ) -> tuple[Array, Metrics]:
        """-mean Q / mean |Q|, as in TD3+BC, on the scale of a mean squared action error.

        The divisor is the last update's, so that it is the same for every part of a batch.
        """
        q = self.q(weights, "improved", _alone(vector), jnp.clip(action, -1, 1))
        own_size = jax.lax.stop_gradient(jnp.abs(q).mean()) + 1e-6
        size = recent.get("q_size", own_size)
        size = jnp.where(size > 0, size, LARGEST_VALUE)
        return -q.mean() / size / (self.config.cloning * action.shape[-1]), {"q_size": own_size}

    def refresh(self, params: Params) -> Params:
        held = optax.incremental_update(params.trained, params.held, self.config.target_rate)
        return params._replace(held=held)

    def worth(
        self, weights: Tree, name: str, vector: Float[Array, "... S"], action: Float[Array, "... A"]
    ) -> Array:
        """Of flat observations and actions, in real units."""
        q = self.q(weights, name, _alone(vector), self.head.encode(action))
        return q * self.statistics["value_scale"]

    @property
    def reads_clock(self) -> bool:
        return False

    def seen(self, moment: Moment) -> Array:
        return self.present(moment.vector, moment.timestep)

    def network(self, name: str) -> Any:
        network, half = super().network(name), max(self.config.width // 2, 1)
        return network.clone(hidden=(half, half)) if name == "supported" else network
