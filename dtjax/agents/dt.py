"""The Decision Transformer, and behaviour cloning as its special case."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.agents.critic import QFunction
from dtjax.agents.learner import (
    BaseLearner,
    BasePolicy,
    Profile,
    expectile_loss,
    flat_action,
    per_choice,
    relaxed_action,
)
from dtjax.base import Key, Metrics, Params, Tree, pytree, static
from dtjax.data.returns import returns_to_go
from dtjax.data.scaling import Scaling, moments
from dtjax.data.spaces import Flat
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Split, Steps, as_steps, push
from dtjax.nn.decision import DecisionNetwork
from dtjax.nn.layers import Dropout
from dtjax.settings import BC, DT

_CANDIDATES = 4


@pytree
class DTLearner(BaseLearner):
    @staticmethod
    def fit(config: DT, data: Trajectories) -> "DTLearner":
        returns = np.asarray(returns_to_go(data.rewards, data.is_last()))
        mean, deviation = moments(returns)
        statistics = vars(Scaling.fit(data)) | {
            "return_mean": mean,
            "return_deviation": deviation,
            "return_range": np.array([returns.min(), returns.max()]),
        }
        return DTLearner(config, Profile.of(data), statistics)

    def steps(self, data: Trajectories) -> Steps:
        return as_steps(data, np.asarray(returns_to_go(data.rewards, data.is_last())))

    @property
    def network(self) -> DecisionNetwork:
        return DecisionNetwork(self.config, self.profile.action_outputs, self.profile.longest)

    @property
    def row_size(self) -> int:
        fields = self.profile.observation_space.fields
        pixels = sum(int(np.prod(field.shape)) for field in fields if field.kind == "image")
        return int(self.config.context * (3 * self.config.width + pixels))

    def init(self, key: Key, data: Split) -> Params:
        batch = self.sample(key, data, 1)
        return Params(self.network.init(key, batch, None, method=self._forward_method)["params"])

    def sample(self, key: Key, data: Split, size: int) -> Steps:
        return data.take(data.draw(key, size, self.config.context))

    def predict(self, params: Params, batch: Steps, keys: Key | None = None) -> Tree:
        """The action outputs and the predicted return, in network units, at every step."""
        variables = {"params": params.trained}
        return self.network.apply(variables, batch, keys, method=self._forward_method)

    def loss(self, params: Params, batch: Steps, keys: Key | None) -> tuple[Array, Metrics]:
        space = self.profile.action_space
        outputs, predicted_return = self.predict(params, batch, keys)
        logged = self.scaling.action(batch.action, space)
        if space.discrete:
            log_probs = jnp.concatenate(
                list(map(jax.nn.log_softmax, per_choice(outputs, space))), -1
            )
            loss = -jnp.sum(logged * log_probs, axis=-1).mean() / space.columns
        else:
            loss = jnp.mean((outputs - logged) ** 2)
        metrics = {"action_loss": loss}
        if self.config.predicts_return:
            error = self.scale_return(batch.outcome) - predicted_return
            metrics["return_loss"] = expectile_loss(error, self.config.expectile).mean()
            loss += metrics["return_loss"]
        critic: QFunction | None = params.held
        if critic is not None:
            metrics["critic_loss"] = critic.shortfall(
                batch.observation.vector, relaxed_action(outputs, space)
            )
            loss += self.config.critic_weight * metrics["critic_loss"]
        return loss, metrics

    def scale_return(self, returns: Array) -> Array:
        return (returns - self.statistics["return_mean"]) / self.statistics["return_deviation"]

    def scale_observation(self, observation: Flat) -> Flat:
        vector = self.scaling.observation(observation.vector, self.profile.observation_space)
        return observation._replace(vector=vector)

    def finish(self, outputs: Array) -> Array:
        squash = self.config.squash and not self.profile.action_space.discrete
        return jnp.tanh(outputs) if squash else outputs

    @property
    def _forward_method(self) -> Tree:
        def forward(
            network: DecisionNetwork, batch: Steps, keys: Key | None
        ) -> tuple[Array, Array]:
            states = network.embed_states(self.scale_observation(batch.observation))
            actions = self.scaling.action(batch.action, self.profile.action_space)
            dropout = Dropout(self.config.dropout, keys)
            returns = self.scale_return(batch.outcome)
            outputs = network(returns, states, actions, batch.timestep, dropout=dropout)
            if self.config.predicts_return:
                returns = network.predict_return(states, batch.timestep)
            return self.finish(outputs), returns

        return forward


class History(NamedTuple):
    """The last `context` steps, as the network reads them."""

    returns: Float[Array, " T"]  # to go, in real units
    states: Float[Array, "T D"]
    actions: Float[Array, "T outputs"]
    timestep: Int[Array, ""]  # of the next step
    wanted: Float[Array, ""]  # the target, less the rewards received


@pytree
class DTPolicy(BasePolicy):
    """Asks for `target` less what it has earned or, if `predicted`, for what the state promises."""

    target: Tree
    predicted: bool = static(default=False)
    guidance: float = static(default=0.0)  # how far to extend the effect of asking for more

    @property
    def working_bytes(self) -> int:
        config = self.learner.config
        return int(4 * 3 * config.context * config.width * 4 * self._rows)

    def init(self) -> History:
        context, width = self.learner.config.context, self.learner.config.width
        actions = jnp.zeros((context, self.learner.profile.action_outputs))
        windows = jnp.zeros(context), jnp.zeros((context, width)), actions
        return History(*windows, jnp.int32(0), jnp.asarray(self.target, jnp.float32))

    def observe(self, history: History, observation: Tree, reward: Array) -> History:
        """Appends a step whose action is still to be chosen."""
        learner, statistics = self.learner, self.learner.statistics
        network = learner.network.bind({"params": self.params.trained})
        flat = learner.scale_observation(self.observation_space.flatten(observation, xp=jnp))
        state = network.embed_states(flat)
        wanted = history.wanted - self.seen(reward)
        low, high = statistics["return_range"]
        if self.predicted:
            asked = network.predict_return(state, history.timestep) * statistics["return_deviation"]
            asked = jnp.clip(asked + statistics["return_mean"], low, high)
        else:  # subtracting rewards must not carry the request out of the range that was learned
            asked = jnp.clip(wanted, jnp.minimum(low, self.target), jnp.maximum(high, self.target))
        returns, states, actions = push(history[:3], (asked, state, history.actions[-1]))
        return History(returns, states, actions, history.timestep + 1, wanted)

    def commit(self, history: History, action: Float[Array, " A"]) -> History:
        """Records the action of the last step."""
        scaled = self.learner.scaling.action(action, self.action_space)
        return history._replace(actions=history.actions.at[-1].set(scaled))

    def choose(self, history: History) -> Float[Array, "rows A"]:
        """One action, or with a critic one for each of a few lower returns as well."""
        learner, count = self.learner, self._rows
        timesteps = history.timestep + jnp.arange(-len(history.returns), 0)
        returns = learner.scale_return(history.returns) - np.linspace(0, 1, count)[:, None]
        shared = history.states, history.actions, timesteps
        inputs = (jnp.broadcast_to(x, (count, *x.shape)) for x in shared)
        outputs = learner.network.apply({"params": self.params.trained}, returns, *inputs, True)
        outputs = learner.finish(outputs[:, 0])
        if self.guidance:
            outputs = outputs.at[0].add(self.guidance * (outputs[0] - outputs[-1]))
        return flat_action(outputs, learner.scaling, self.action_space)

    def act(
        self, state: History, observation: Tree, reward: Array, key: Key
    ) -> tuple[Array, History, Tree]:
        history = self.observe(state, observation, reward)
        actions = self.choose(history)
        action = actions[0]
        if self.params.held is not None:
            vector = self.observation_space.flatten(observation, xp=jnp).vector
            worth = self.params.held("improved", jnp.tile(vector, (len(actions), 1)), actions)
            action = actions[jnp.argmax(worth)]
        return self.action_space.unflatten(action), self.commit(history, action), ()

    @property
    def _rows(self) -> int:
        """How many returns are tried, from the one asked for down to one deviation less."""
        if self.params.held is not None and not isinstance(self.learner.config, BC):
            return _CANDIDATES
        return 2 if self.guidance else 1
