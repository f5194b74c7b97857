"""Acting with the Decision Transformer."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.agents.advantage.moments import Moment
from dtjax.agents.advantage.settings import ADVANTAGE
from dtjax.agents.bases import BasePolicy
from dtjax.agents.critic.guide import Guide, fixed_pull_critic
from dtjax.agents.critic.settings import CRITIC
from dtjax.agents.dt.learner import DTLearner
from dtjax.agents.dt.settings import DTOptions
from dtjax.base import Params
from dtjax.console import warn
from dtjax.data.windows import push
from dtjax.errors import DtjaxError
from dtjax.trees import Key, Tree

_CANDIDATES = 4  # among which a critic with a fixed pull chooses


class History(NamedTuple):
    """The last `context` steps, as the network reads them."""

    returns: Float[Array, " T"]  # to go, in real units
    states: Float[Array, "T D"]
    actions: Float[Array, "T size"]
    timestep: Int[Array, ""]  # of the next step
    wanted: Float[Array, ""]  # the target, less the rewards received
    moment: Moment | None  # for a guide


class DTPolicy(BasePolicy):
    """Asks for `target` less what it has earned, or for what each state promises.

    With no target it acts as the logger would, and any guide tilts that towards high advantage.
    """

    target: Tree

    @classmethod
    def build(cls, learner: DTLearner, params: Params, options: Any, returns: np.ndarray) -> Self:
        config = learner.config
        options = options if config.reads_return else DTOptions(**vars(options))
        target, predicts = options.target_return, config.predicts_return
        if not config.spread and learner.head.points and options.sample:
            raise DtjaxError("This model cannot vary its actions; train one with --spread.")
        if options.imitate and target is None and not options.guidance:
            if config.reads_return and not config.spread:
                raise DtjaxError("This model always needs a target; train one with --spread.")
            return cls(learner, params._replace(helpers={}), options.replace(critic=None), None)
        unasked = config.spread and target is None and not options.guidance and Guide.of(params)
        if unasked or not config.reads_return:
            return cls(learner, params, options.replace(critic=None), None)
        if ADVANTAGE in params.helpers and CRITIC not in params.helpers:  # a target means itself
            params = params._replace(helpers={})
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
        wanted = learner.condition.start(0 if self.target is None else self.target)
        moment = Guide.of(self.params) and Moment.before_start(self.profile)
        return History(returns, states, actions, jnp.int32(0), wanted, moment)

    def observe(self, memory: History, observation: Tree, reward: Array) -> History:
        condition, flat = self.learner.condition, self.flatten(observation)
        network = self.learner.network.bind({"params": self.params.trained})
        state = network.embed_states(self.learner.scale(flat))
        wanted = asked = memory.wanted
        if self.target is not None:
            wanted, asked = condition.update(self.target, wanted, flat.vector, reward)
        if self.options.target_return == "predicted":
            asked = condition.unscale(network.predict_return(state, memory.timestep))
        window = memory.returns, memory.states, memory.actions
        returns, states, actions = push(window, (asked, state, memory.actions[-1]))
        moment = memory.moment and memory.moment.then(flat.vector)
        return History(returns, states, actions, memory.timestep + 1, wanted, moment)

    def choose(self, memory: History, observation: Tree, key: Key) -> tuple[Array, Tree]:
        head, (candidates, spreads) = self.head, self._candidates(memory)
        outputs = candidates[0]
        spread = jnp.full(head.points, jnp.nan) if spreads is None else spreads[0]
        if self.options.guidance:
            outputs += self.options.guidance * (outputs - candidates[-1])
        if found := fixed_pull_critic(self.params):
            (critic, weights), candidates = found, candidates.at[0].set(outputs)
            vectors = jnp.tile(self.flatten(observation).vector, (len(candidates), 1))
            worth = critic.worth(weights, "improved", vectors, head.likeliest(candidates))
            outputs = candidates[jnp.argmax(worth)]
        if (guide := Guide.of(self.params)) and memory.moment:
            spread = guide.logger(memory.moment)[1] if spreads is None else spread
            if self.target is None:
                outputs = guide.steadied(head, memory.moment, outputs)
            outputs = guide.improved(head, memory.moment, outputs, spread)
        if self.options.sample:
            action = head.sample(outputs, spread, jax.random.uniform(key, outputs.shape))
        else:
            action = head.likeliest(outputs)
        return action, head.distribution(outputs, spread)

    def record(self, memory: History, action: Array, info: Tree = ()) -> History:
        actions = memory.actions.at[-1].set(self.head.encode(action))
        return memory._replace(
            actions=actions, moment=memory.moment and memory.moment.after(action)
        )

    def _candidates(self, memory: History) -> tuple[Array, Array | None]:
        """The outputs and their spread, for each request."""
        learner, count, returns = self.learner, self._requests, None
        timesteps = memory.timestep + jnp.arange(-len(memory.returns), 0)
        if self.target is not None:
            returns = learner.condition.scale(memory.returns) - np.linspace(0, 1, count)[:, None]
        shared = memory.states, memory.actions, timesteps
        inputs = (jnp.broadcast_to(x, (count, *x.shape)) for x in shared)
        variables = {"params": self.params.trained}
        raw = learner.network.apply(variables, returns, *inputs, last_only=True)
        return learner.decoded(raw[:, -1])

    @property
    def _requests(self) -> int:
        """How many returns are tried, from the one asked for down to one deviation less."""
        if fixed_pull_critic(self.params) and self.target is not None:
            return _CANDIDATES
        return 2 if self.options.guidance else 1
