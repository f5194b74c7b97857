"""A trained Trajectory Transformer as a model to plan with and to imagine with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.agents.tt import TTLearner, log_prob
from dtjax.base import Key, Proposal, Tree, pytree, static
from dtjax.nn.trajectory import Outcome, Window
from dtjax.planning.sampling import likeliest, sample, spread_uniforms
from dtjax.settings import Search

Choose = Callable[[Array, Tree], Array]  # (logits [B, C, V], this slot's input) -> tokens [B, C]


class Nodes(NamedTuple):
    cursor: Tree
    state: Float[Array, "B S"]  # a whole observation vector


class Branches(NamedTuple):
    cursor: Tree
    state: Float[Array, "B S"]
    action: Int[Array, "B C A"]
    reward: Int[Array, "B C"]


@pytree
class TTModel:
    """Follows the `PlanningModel` protocol. Its logits equal the training forward pass's."""

    learner: TTLearner
    weights: Tree
    search: Search = static()

    def root(self, window: Window, state: Float[Array, "B S"]) -> Nodes:
        """The node at the last step of a window, whose action and reward are ignored."""
        return Nodes(self._call("prefill", window, self.search.children), state)

    def propose(self, nodes: Nodes, key: Key, children: int) -> tuple[Proposal, Branches]:
        search, slots = self.search, self.learner.profile.action_space.columns
        return self.take_actions(
            nodes,
            children,
            lambda logits, at: sample(logits, at, search.temperature, search.top_k, search.cutoff),
            spread_uniforms(key, slots, len(nodes.state), children),
        )[:2]

    def advance(self, branches: Branches, parent: Array, child: Array, key: Key) -> Nodes:
        return self.take_states(branches, parent, child, lambda logits, _: likeliest(logits), None)[
            0
        ]

    def take_actions(
        self, nodes: Nodes, children: int, choose: Choose, inputs: Tree
    ) -> tuple[Proposal, Branches, tuple[Float[Array, "A B C V"], Outcome]]:
        learner = self.learner
        bins = self.learner.bins
        first = len(self.learner.state_columns)
        slots = first + np.arange(learner.profile.action_space.columns)
        cursor = self._call("fork", nodes.cursor, children)
        cursor, tokens, logits = self._decode(cursor, slots, choose, inputs)
        outcome = learner.only_used_outcome(self._call("outcome", cursor))
        action = jnp.moveaxis(tokens, 0, -1)
        proposal = Proposal(
            state=nodes.state[:, None].repeat(children, axis=1),
            action=bins[first:-2].decode(action),
            reward=_expectation(outcome.reward, bins.centres[-2]),
            value=_expectation(outcome.value, bins.centres[-1]),
            ending=jax.nn.sigmoid(outcome.ending),
            log_prob=log_prob(logits, tokens).sum(axis=0),
        )
        branches = Branches(cursor, nodes.state, action, likeliest(outcome.reward))
        return proposal, branches, (logits, outcome)

    def take_states(
        self, branches: Branches, parent: Array, child: Array, choose: Choose, inputs: Tree
    ) -> tuple[Nodes, Float[Array, "S B 1 V"]]:
        columns, reward = self.learner.state_columns, branches.reward[parent, child]
        cursor = self._call("select", branches.cursor, parent, child, reward)
        cursor, tokens, logits = self._decode(cursor, np.arange(len(columns)), choose, inputs)
        tokens = tokens[..., 0].T
        step = jnp.concatenate([tokens, branches.action[parent, child], reward[:, None]], axis=1)
        state = self.learner.bins[: len(columns)].decode(tokens)
        if len(columns) < branches.state.shape[1]:
            state = branches.state[parent].at[:, columns].set(state)
        return Nodes(self._call("enter", cursor, step), state), logits

    def _decode(self, cursor: Tree, slots: np.ndarray, choose: Choose, inputs: Tree) -> Tree:
        def one(cursor: Tree, step: Tree) -> tuple[Tree, tuple[Array, Array]]:
            slot, given = step
            logits = self.learner.only_used(self._call("slot_logits", cursor, slot), slot)
            token = choose(logits, given)
            return self._call("feed", cursor, slot, token), (token, logits)

        cursor, drawn = jax.lax.scan(one, cursor, (slots, inputs))
        return cursor, *drawn

    def _call(self, method: str, *arguments: Any) -> Any:
        return self.learner.network.apply({"params": self.weights}, *arguments, method=method)


def _expectation(logits: Float[Array, "... V"], centres: Float[Array, " V"]) -> Array:
    weight = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
    return jnp.sum(weight * centres, axis=-1) / weight.sum(axis=-1)
