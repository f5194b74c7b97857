"""Acting with the Trajectory Transformer: observe, plan, execute, and plan again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.agents.learner import BasePolicy
from dtjax.agents.tt_model import TTModel
from dtjax.base import Key, Proposal, Tree, pytree, static
from dtjax.data.windows import push, take
from dtjax.nn.trajectory import Window
from dtjax.planning.beam import Plan, beam_search
from dtjax.planning.scores import Score
from dtjax.settings import Search


class History(NamedTuple):
    tokens: Int[Array, "T P"]  # every step that can influence the next
    timestep: Int[Array, ""]  # of the next step
    plan: Plan  # the best beam, which begins at the last replanning


@pytree
class TTPolicy(BasePolicy):
    search: Search = static()
    scores: tuple[Score, ...] = static(default=())  # applied in order, after any critic
    goal: Tree = None  # for a goal-conditioned model; the observation's `desired_goal` if None

    @property
    def model(self) -> TTModel:
        return TTModel(self.learner, self.params.trained, self.search)

    @property
    def working_bytes(self) -> int:
        config, search = self.learner.config, self.search
        slots, bins = self.learner.slots, self.learner.statistics["edges"].shape[-1]
        cached = config.band * (slots if config.level == "token" else 1)
        cache = 2 * 2 * config.layers * cached * config.width  # keys and values, old and reordered
        per_child = 8 * config.width + bins * (self.action_space.columns + 2)
        per_child += bins * bins * bool(search.top_k or search.cutoff)
        per_beam = cache + search.children * per_child + 3 * search.horizon * slots
        # Each episode also pulls all weights through the cache, so none counts as small.
        return int(4 * search.beam_width * per_beam + (1 << 17))

    def init(self) -> History:
        horizon, slots = self.search.horizon, self.learner.slots
        states, actions = self.observation_space.columns, self.action_space.columns
        shapes = (horizon, states), (horizon, actions), (horizon,), ()
        tokens = jnp.zeros((self.learner.config.reach, slots), jnp.int32)
        return History(tokens, jnp.int32(0), Plan(*map(jnp.zeros, shapes)))

    def observe(self, history: History, vector: Float[Array, " S"], reward: Array) -> History:
        """Completes the last step with its reward, and appends one with the new state."""
        step = self.learner.tokens(vector, jnp.zeros(self.action_space.columns), self.seen(reward))
        tokens = push(history.tokens.at[-1, -1].set(step[-1]), step)
        return History(tokens, history.timestep + 1, history.plan)

    def commit(self, history: History, action: Float[Array, " A"]) -> History:
        """Records the action of the last step."""
        first = len(self.learner.state_columns)
        tokens = self.learner.bins[first:-2].encode(action)
        return history._replace(tokens=history.tokens.at[-1, first:-1].set(tokens))

    def goal_of(self, vector: Float[Array, "... S"]) -> Float[Array, "... G"]:
        if self.goal is None:
            return vector[..., np.array(self.observation_space.columns_of("desired_goal"))]
        return jnp.broadcast_to(self.goal, (*vector.shape[:-1], len(self.goal)))

    def root(self, history: History, vector: Float[Array, " S"]) -> Tree:
        length, goal = len(history.tokens), None
        if self.learner.config.goals:
            goal = jnp.tile(self.learner.scale_goal(self.goal_of(vector)), (1, length, 1))
        timesteps = history.timestep + jnp.arange(-length, 0)
        return self.model.root(Window(history.tokens[None], timesteps[None], goal), vector[None])

    def plan(self, history: History, vector: Float[Array, " S"], key: Key) -> Plan:
        """Every final beam, from a history that has observed `vector`."""
        return beam_search(self.model, self.root(history, vector), key, self.search, self._score)

    def act(
        self, state: History, observation: Tree, reward: Array, key: Key
    ) -> tuple[Array, History, Plan]:
        vector = self.observation_space.flatten(observation, xp=jnp).vector
        history = self.observe(state, vector, reward)
        executed = state.timestep % self.search.replan_every

        def replan() -> Plan:
            return take(self.plan(history, vector, key), 0)

        if self.search.replan_every == 1:
            plan = replan()
        else:
            plan = jax.lax.cond(executed == 0, replan, lambda: state.plan)
        history = self.commit(history._replace(plan=plan), plan.actions[executed])
        return self.action_space.unflatten(plan.actions[executed]), history, plan

    def _score(self, proposal: Proposal) -> Proposal:
        if self.params.held is not None:
            worth = self.params.held("supported", proposal.state, proposal.action)
            proposal = proposal._replace(value=(worth - proposal.reward) / self.search.discount)
        for score in self.scores:
            proposal = score(proposal)
        return proposal
