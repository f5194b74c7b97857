"""Acting with the Trajectory Transformer: observe, plan, execute, and plan again."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.agents.advantage.moments import Moment
from dtjax.agents.bases import BasePolicy
from dtjax.agents.critic.guide import Guide, fixed_pull_critic
from dtjax.agents.tt.judged import JudgedModel
from dtjax.agents.tt.learner import TTLearner
from dtjax.agents.tt.model import Nodes, TTModel
from dtjax.agents.tt.network import Window
from dtjax.agents.tt.settings import TTOptions
from dtjax.base import Params
from dtjax.data.windows import push
from dtjax.errors import DtjaxError
from dtjax.planning.beam import Plan, beam_search
from dtjax.planning.model import Proposal
from dtjax.planning.scores import likelihood
from dtjax.runtime import hardware
from dtjax.settings import Search, declared
from dtjax.trees import Key, Tree, take


class History(NamedTuple):
    tokens: Int[Array, "T P"]  # every step that can influence the next
    timestep: Int[Array, ""]  # of the next step
    plan: Plan  # the best beam, which begins at the last replanning
    moment: Moment | None  # for a guide


class TTPolicy(BasePolicy):
    goal: Tree = None  # traced, so that a new one compiles nothing

    @classmethod
    def build(
        cls, learner: TTLearner, params: Params, options: TTOptions, returns: np.ndarray
    ) -> Self:
        if options.goal is not None and not learner.goal:
            raise DtjaxError("This model takes no goal; train it with --goals.")
        goal = learner.goal.checked(options.goal) if learner.goal else None
        if not learner.profile.has_rewards and options.score is None:
            options = options.replace(imitate=True)
        params = params._replace(helpers={}) if options.imitate else params
        policy = cls(learner, params, options.replace(goal=None, critic=None), goal)
        needed, limit = policy.working_bytes, hardware.decision_memory()
        if needed > limit:
            raise DtjaxError(
                f"This search needs about {needed / 1e9:,.1f} GB and the device allows "
                f"{limit / 1e9:,.1f}; a beam width of "
                f"{int(0.99 * options.beam_width * limit / needed):,} would fit."
            )
        return policy

    @property
    def search(self) -> Search:
        return Search(**{name: getattr(self.options, name) for name in declared(Search)})

    @property
    def tokens_per_plan(self) -> int:
        search, actions = self.options, self.action_space.columns
        states_and_rewards = (search.horizon - 1) * (self.learner.slots - actions)
        return int(
            search.beam_width * (search.horizon * search.children * actions + states_and_rewards)
        )

    @property
    def model(self) -> TTModel:
        return TTModel(self.learner, self.params.trained, self.search)

    @property
    def working_bytes(self) -> int:
        config, search = self.learner.config, self.options
        slots, bins = self.learner.slots, self.learner.statistics["edges"].shape[-1]
        cached = config.band * (slots if config.level == "token" else 1)
        cache = 2 * 2 * config.layers * cached * config.width  # keys and values, old and reordered
        per_child = 8 * config.width + bins * (self.action_space.columns + 2)
        per_child += bins * bins * bool(search.top_k or search.cutoff)
        per_beam = cache + search.children * per_child + 3 * search.horizon * slots
        # Each episode also pulls all weights through the cache, so none counts as small.
        return int(4 * search.beam_width * per_beam + (1 << 17))

    def init(self) -> History:
        horizon, learner = self.options.horizon, self.learner
        states, actions = self.observation_space.columns, self.action_space.columns
        shapes = (horizon, states), (horizon, actions), (horizon,), ()
        tokens = jnp.zeros((learner.config.reach, learner.slots), jnp.int32)
        moment = Guide.of(self.params) and Moment.before_start(self.profile)
        return History(tokens, jnp.int32(0), Plan(*map(jnp.zeros, shapes)), moment)

    def observe(self, memory: History, observation: Tree, reward: Array) -> History:
        """Completes the last step with its reward, and appends one with the new state."""
        vector, no_action = self.flatten(observation).vector, jnp.zeros(self.action_space.columns)
        step = self.learner.tokens(vector, no_action, jnp.float32(reward))
        tokens = push(memory.tokens.at[-1, -1].set(step[-1]), step)
        moment = memory.moment and memory.moment.then(vector)
        return memory._replace(tokens=tokens, timestep=memory.timestep + 1, moment=moment)

    def choose(self, memory: History, observation: Tree, key: Key) -> tuple[Array, Plan]:
        executed = (memory.timestep - 1) % self.options.replan_every

        def replan() -> Plan:
            return take(self.plan(memory, self.flatten(observation).vector, key), 0)

        def replan_midway() -> Plan:
            return jax.tree.map(lambda x: jnp.roll(x, executed, axis=0) if x.ndim else x, replan())

        if self.options.replan_every == 1:
            plan = replan()
        else:
            chosen = self.head.split(self.head.encode(memory.plan.actions[executed]))[1]
            due = (executed == 0) | jnp.any((chosen > 0) & ~self.head.allowed)
            plan = jax.lax.cond(due, replan_midway, lambda: memory.plan)
        return plan.actions[executed], plan

    def record(self, memory: History, action: Array, info: Tree = ()) -> History:
        slots = self.learner.action_slots
        tokens = memory.tokens.at[-1, slots].set(self.learner.bins[slots].encode(action))
        moment = memory.moment and memory.moment.after(action)
        return memory._replace(tokens=tokens, plan=info or memory.plan, moment=moment)

    def root(self, memory: History, vector: Float[Array, " S"]) -> Nodes:
        """Where a search begins, from a memory that has observed `vector`."""
        length, condition, goal = len(memory.tokens), self.learner.goal, None
        if condition:
            _, asked = condition.update(self.goal, (), vector, jnp.zeros(()))
            goal = jnp.tile(condition.scale(asked), (1, length, 1))
        timesteps = memory.timestep + jnp.arange(-length, 0)
        root = self.model.root(Window(memory.tokens[None], timesteps[None], goal), vector[None])
        return root._replace(mask=None if self.mask is None else self.mask[None])

    def plan(self, memory: History, vector: Float[Array, " S"], key: Key) -> Plan:
        """Every final beam."""
        model: Tree = self.model
        root: Tree = self.root(memory, vector)
        if (guide := Guide.of(self.params)) and memory.moment:
            model = JudgedModel(model, guide)
            root = model.root(root, memory.moment)
        return beam_search(model, root, key, self.search, self._score)

    def _score(self, proposal: Proposal) -> Proposal:
        if found := fixed_pull_critic(self.params):  # each step becomes worth its supported Q
            worth = found.learner.worth(found.weights, "supported", proposal.state, proposal.action)
            proposal = proposal._replace(value=(worth - proposal.reward) / self.options.discount)
        if self.options.imitate:
            proposal = likelihood(proposal)
        scored = self.options.score(proposal) if self.options.score else proposal
        if proposal.advantage is None or scored.value is not proposal.value:
            return scored  # a score with a value of its own is another objective
        penalty = scored.reward - proposal.reward
        return scored._replace(reward=scored.advantage + penalty, value=0 * scored.value)
