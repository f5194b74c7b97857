"""Acting with the Decision Transformer."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.agents.bases import BasePolicy
from dtjax.agents.critic.guide import Guide
from dtjax.agents.dt.learner import DTLearner
from dtjax.agents.dt.settings import DTOptions
from dtjax.base import Params
from dtjax.console import warn
from dtjax.data.windows import push
from dtjax.errors import DtjaxError
from dtjax.trees import Key, Tree

_CANDIDATES = 4  # among which a critic chooses


class History(NamedTuple):
    """The last `context` steps, as the network reads them."""

    returns: Float[Array, " T"]  # to go, in real units
    states: Float[Array, "T D"]
    actions: Float[Array, "T size"]
    timestep: Int[Array, ""]  # of the next step
    wanted: Float[Array, ""]  # the target, less the rewards received


class DTPolicy(BasePolicy):
    """Asks for `target` less what it has earned, or for what each state promises."""

    target: Tree

    @classmethod
    def build(cls, learner: DTLearner, params: Params, options: Any, returns: np.ndarray) -> Self:
        options = options if learner.config.reads_return else DTOptions()
        target, predicts = options.target_return, learner.config.predicts_return
        if target is None:
            target = "predicted" if predicts else "best"
        if target == "predicted" and not predicts:
            raise DtjaxError("This model does not predict returns; pass a number as the target.")
        low, high = float(returns.min()), float(returns.max())
        value, margin = high if isinstance(target, str) else target, (high - low) / 2
        if margin and not low - margin <= value <= high + margin:
            warn(
                f"The target return {value:g} lies far outside the data's returns "
                f"({low:g} to {high:g}), so the model has never seen such a request."
            )
        # A number is traced, so that all targets share one program.
        kind = "predicted" if target == "predicted" else None
        fixed = options.replace(target_return=kind, critic=None)
        return cls(learner, params, fixed, np.float32(value))

    @property
    def working_bytes(self) -> int:
        config = self.learner.config
        return int(4 * 3 * config.context * config.width * 4 * self._requests)

    def init(self) -> History:
        learner, context = self.learner, self.learner.config.context
        shapes = context, (context, learner.config.width), (context, learner.head.size)
        returns, states, actions = map(jnp.zeros, shapes)
        return History(returns, states, actions, jnp.int32(0), learner.condition.start(self.target))

    def observe(self, memory: History, observation: Tree, reward: Array) -> History:
        condition, flat = self.learner.condition, self.flatten(observation)
        network = self.learner.network.bind({"params": self.params.trained})
        state = network.embed_states(self.learner.scale(flat))
        wanted, asked = condition.update(self.target, memory.wanted, flat.vector, reward)
        if self.options.target_return == "predicted":
            asked = condition.unscale(network.predict_return(state, memory.timestep))
        window = memory.returns, memory.states, memory.actions
        returns, states, actions = push(window, (asked, state, memory.actions[-1]))
        return History(returns, states, actions, memory.timestep + 1, wanted)

    def choose(self, memory: History, observation: Tree, key: Key) -> tuple[Array, Tree]:
        learner, count = self.learner, self._requests
        timesteps = memory.timestep + jnp.arange(-len(memory.returns), 0)
        returns = learner.condition.scale(memory.returns) - np.linspace(0, 1, count)[:, None]
        shared = memory.states, memory.actions, timesteps
        inputs = (jnp.broadcast_to(x, (count, *x.shape)) for x in shared)
        variables = {"params": self.params.trained}
        outputs = learner.network.apply(variables, returns, *inputs, last_only=True)
        outputs = learner.squashed(outputs[:, -1])
        if self.options.guidance:
            outputs = outputs.at[0].add(self.options.guidance * (outputs[0] - outputs[-1]))
        actions, critic = learner.head.likeliest(outputs), Guide.of(self.params)
        return critic.best(self.flatten(observation).vector, actions) if critic else actions[0], ()

    def record(self, memory: History, action: Array, info: Tree = ()) -> History:
        return memory._replace(actions=memory.actions.at[-1].set(self.learner.head.encode(action)))

    @property
    def _requests(self) -> int:
        """How many returns are tried, from the one asked for down to one deviation less."""
        if Guide.of(self.params) and self.learner.config.reads_return:
            return _CANDIDATES
        return 2 if self.options.guidance else 1
