"""A finished critic, as the agents that it guides use it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from dtjax.agents.critic.learner import CriticLearner
from dtjax.agents.critic.settings import CRITIC
from dtjax.base import Metrics, Params
from dtjax.planning.model import Proposal
from dtjax.trees import Tree


class Guide(NamedTuple):
    """It takes flat observations and actions, and gives real units."""

    learner: CriticLearner
    weights: Tree

    @staticmethod
    def of(params: Params) -> "Guide | None":
        return Guide(*params.helpers[CRITIC]) if CRITIC in params.helpers else None

    def q(self, name: str, vector: Float[Array, "... S"], action: Float[Array, "... A"]) -> Array:
        """`name` is "improved" or "supported"."""
        learner = self.learner
        q = learner.q(self.weights, name, learner.state(vector), learner.head.encode(action))
        return q * learner.statistics["value_scale"]

    def best(self, vector: Float[Array, " S"], actions: Float[Array, "C A"]) -> Float[Array, " A"]:
        return actions[jnp.argmax(self.q("improved", jnp.tile(vector, (len(actions), 1)), actions))]

    def shortfall(self, params: Params, vector: Array, encoded: Array) -> tuple[Array, Metrics]:
        """The loss that leads another learner's actions up the improved Q."""
        state, action = self.learner.state(vector), jnp.clip(encoded, -1, 1)
        return self.learner.shortfall(self.weights, state, action, params.recent)

    def score(self, proposal: Proposal, discount: float) -> Proposal:
        """With the value that makes each step worth its supported Q."""
        worth = self.q("supported", proposal.state, proposal.action)
        return proposal._replace(value=(worth - proposal.reward) / discount)
