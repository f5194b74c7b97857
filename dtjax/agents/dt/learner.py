"""Training the Decision Transformer."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.agents.bases import BaseLearner
from dtjax.agents.critic.guide import fixed_pull_critic
from dtjax.agents.dt.network import DecisionNetwork
from dtjax.agents.dt.settings import DT
from dtjax.base import Metrics, Params
from dtjax.data.returns import returns_to_go
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.nn.conditions import ReturnToGo
from dtjax.nn.layers import Dropout
from dtjax.nn.losses import expectile_loss
from dtjax.trees import Key, Tree

_SPREAD_WEIGHT = 0.01  # small, so that its gradient never sets off the clipping


class Prediction(NamedTuple):
    """At every step, in network units."""

    outputs: Float[Array, "B T size"]  # for the action head
    returns: Float[Array, "B T"] | None  # what each state promises
    spread: Float[Array, "B T C"] | None


def _returns(data: Trajectories) -> np.ndarray:
    return np.asarray(returns_to_go(data.rewards, data.is_last()))


class DTLearner(BaseLearner):
    """Override `action_loss` or `loss` to change the objective, and `network` to swap that."""

    @classmethod
    def measure(cls, config: DT, data: Trajectories) -> dict[str, Tree]:
        return vars(ReturnToGo.fit(_returns(data)))

    def steps(self, data: Trajectories) -> Steps:
        return as_steps(data, _returns(data))

    @property
    def condition(self) -> ReturnToGo:
        return self.stored(ReturnToGo)

    @property
    def network(self) -> Any:
        """A Flax module with the methods of `DecisionNetwork`."""
        return DecisionNetwork(self.config, *self.sizes)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Outputs, timesteps and spreads. An unbroken log's timesteps mean nothing."""
        timeless = self.profile.continuing and self.config.positions == "relative"
        longest = 1 if timeless else self.profile.longest
        return self.head.size, longest, self.config.spread * self.head.points

    @property
    def window(self) -> int:
        return int(self.config.context)

    @property
    def row_size(self) -> int:
        fields = self.profile.observation_space.fields
        pixels = sum(math.prod(field.shape) for field in fields if field.kind == "image")
        return int(self.window * (3 * self.config.width + pixels))

    def init(self, key: Key, data: Split) -> Params:
        batch = self.sample(key, data, 1)
        return Params(self.network.init(key, batch, None, method=self._forward)["params"])

    def sample(self, key: Key, data: Split, size: int) -> Steps:
        rows = data.draw(key, size, self.window)
        return data.take(rows)._replace(outcome=self.condition.label(key, data, rows))

    def predict(self, params: Params, batch: Steps, keys: Key | None = None) -> Prediction:
        return self.network.apply({"params": params.trained}, batch, keys, method=self._forward)

    def action_loss(self, outputs: Array, batch: Steps) -> Float[Array, "B T"]:
        return self.head.within(batch.mask).loss(outputs, batch.action)

    def loss(self, params: Params, batch: Steps, keys: Key | None) -> tuple[Array, Metrics]:
        predicted = self.predict(params, batch, keys)
        loss = self.action_loss(predicted.outputs, batch).mean()
        metrics = {"action_loss": loss}
        if predicted.returns is not None:
            error = self.condition.scale(batch.outcome) - predicted.returns
            metrics["return_loss"] = expectile_loss(error, self.config.expectile).mean()
            loss += metrics["return_loss"]
        if predicted.spread is not None:
            fitted = predicted.outputs, predicted.spread, self.head.encode(batch.action)
            loss += _SPREAD_WEIGHT * self.head.spread_loss(*fitted).mean()
        if found := fixed_pull_critic(params):
            (critic, weights), action = found, self.head.expected(predicted.outputs)
            shortfall, sizes = critic.shortfall(
                weights, batch.observation.vector, action, params.recent
            )
            metrics |= {"critic_loss": shortfall, **sizes}
            loss += self.config.critic_weight * shortfall
        return loss, metrics

    def decoded(self, raw: Array) -> tuple[Array, Array | None]:
        """The network's output as the action head's outputs, and their spread if it has one."""
        outputs, spread = raw[..., : self.head.size], raw[..., self.head.size :]
        outputs = self.head.bounded(outputs) if self.config.squash else outputs
        return outputs, self.head.spread(spread) if spread.shape[-1] == self.head.points else None

    def inherited(self, source: Self) -> dict[str, Tree]:
        ranges = jnp.stack([self.condition.return_range, source.condition.return_range])
        return super().inherited(source) | {"return_range": np.array([ranges.min(), ranges.max()])}

    def sweep(self, returns: np.ndarray) -> list[dict[str, Any]]:
        """Targets from the worst logged return to a little beyond the best."""
        high = returns.max()
        span = high - returns.min() or abs(high) or 1
        targets = high + span * np.linspace(-1, 0.25, 6 if self.config.reads_return else 0)
        return [{"target_return": float(f"{target:.3g}")} for target in targets]

    @property
    def _forward(self) -> Any:
        def forward(network: DecisionNetwork, batch: Steps, keys: Key | None) -> Prediction:
            states = network.embed_states(self.scale(batch.observation))
            returns, actions = self.condition.scale(batch.outcome), self.head.encode(batch.action)
            dropout = Dropout(self.config.dropout, keys)
            asked = None
            if self.config.spread and keys is not None:  # half of the rows learn plain cloning
                asked = jax.vmap(jax.random.bernoulli)(keys)[:, None, None]
            raw = network(returns, states, actions, batch.timestep, dropout=dropout, asked=asked)
            promised = None
            if self.config.predicts_return:
                promised = network.predict_return(states, batch.timestep)
            outputs, spread = self.decoded(raw)
            return Prediction(outputs, promised, spread)

        return forward
