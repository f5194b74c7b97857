"""A trained Trajectory Transformer as a model to plan with and to imagine with."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dtjax.agents.tt.learner import TTLearner, log_prob
from dtjax.agents.tt.network import REWARD, VALUE, Outcome, Window
from dtjax.nn.heads import FORBIDDEN
from dtjax.planning.model import Proposal
from dtjax.planning.sampling import sample, spread_uniforms
from dtjax.runtime import kernels
from dtjax.runtime.numerics import exactly
from dtjax.settings import Search
from dtjax.trees import Key, Pytree, Tree, static

Choose = Callable[[Array, Tree], Array]  # (logits [B, C, V], this slot's input) -> tokens [B, C]


class Nodes(NamedTuple):
    cursor: Tree
    state: Float[Array, "B S"]  # a whole observation vector
    mask: Bool[Array, "B K"] | None = None  # the legal actions, which only a root knows


class Branches(NamedTuple):
    cursor: Tree
    state: Float[Array, "B S"]
    action: Int[Array, "B C A"]
    reward: Int[Array, "B C"]


class Acted(NamedTuple):
    proposal: Proposal
    branches: Branches
    action_logits: Float[Array, "A B C V"]
    outcome: Outcome


class Moved(NamedTuple):
    nodes: Nodes
    state_logits: Float[Array, "S B 1 V"]


class TTModel(Pytree):
    """Follows the `SamplingModel` protocol. Its logits equal the training forward pass's."""

    learner: TTLearner
    weights: Tree
    search: Search = static()

    def root(self, window: Window, state: Float[Array, "B S"]) -> Nodes:
        """The node at the last step of a window, whose action and reward are ignored."""
        return Nodes(self._call("prefill", window), state)

    def sampling_as(self, search: Search) -> Self:
        return dataclasses.replace(self, search=search)

    def propose(self, nodes: Nodes, key: Key, children: int) -> tuple[Proposal, Branches]:
        slots = self.learner.profile.action_space.columns
        given = spread_uniforms(key, slots, len(nodes.state), children), self.legal(nodes)

        def choose(logits: Array, given: Tree) -> Array:
            uniform, legal = given
            return self.draw(jnp.where(legal, logits, FORBIDDEN), uniform)

        acted = self.take_actions(nodes, children, choose, given)
        return acted.proposal, acted.branches

    def draw(self, logits: Array, uniform: Array) -> Array:
        search = self.search
        return sample(logits, uniform, search.temperature, search.top_k, search.cutoff)

    def legal(self, nodes: Nodes) -> Bool[Array, "A #V"]:
        """The tokens that each action slot may take. Nodes with a mask all have the same."""
        head = self.learner.head.within(None if nodes.mask is None else nodes.mask[0])
        bins = self.learner.bins.edges.shape[1] if any(head.choices) else 1
        parts = (jnp.pad(part, (0, bins - len(part))) for part in head.per_column(head.allowed))
        return jnp.stack([next(parts) if count else jnp.ones(bins, bool) for count in head.choices])

    def advance(self, branches: Branches, parent: Array, child: Array, key: Key) -> Nodes:
        return self.take_states(
            branches, parent, child, lambda logits, _: kernels.argmax(logits), None
        ).nodes

    def take_actions(self, nodes: Nodes, children: int, choose: Choose, inputs: Tree) -> Acted:
        learner = self.learner
        bins = self.learner.bins
        slots = np.arange(learner.slots)[learner.action_slots]
        cursor = self._call("fork", nodes.cursor, children)
        cursor, tokens, logits = self._decode(cursor, slots, choose, inputs)
        outcome = learner.only_used_outcome(self._call("outcome", cursor))
        action = jnp.moveaxis(tokens, 0, -1)
        proposal = Proposal(
            state=nodes.state[:, None].repeat(children, axis=1),
            action=bins[learner.action_slots].decode(action),
            reward=jax.nn.softmax(outcome.reward) @ bins.centres[REWARD],
            value=jax.nn.softmax(outcome.value) @ bins.centres[VALUE],
            ending=jax.nn.sigmoid(outcome.ending),
            log_prob=log_prob(logits, tokens).sum(axis=0),
        )
        branches = Branches(cursor, nodes.state, action, kernels.argmax(outcome.reward))
        return Acted(proposal, branches, logits, outcome)

    def take_states(
        self, branches: Branches, parent: Array, child: Array, choose: Choose, inputs: Tree
    ) -> Moved:
        columns, reward = self.learner.state_columns, branches.reward[parent, child]
        cursor = self._call("select", branches.cursor, parent, child, reward)
        cursor, tokens, logits = self._decode(cursor, np.arange(len(columns)), choose, inputs)
        tokens = tokens[..., 0].T
        step = jnp.concatenate([tokens, branches.action[parent, child], reward[:, None]], axis=1)
        state = self.learner.bins[self.learner.state_slots].decode(tokens)
        if len(columns) < branches.state.shape[1]:
            state = branches.state[parent].at[:, columns].set(state)
        return Moved(Nodes(self._call("enter", cursor, step), state), logits)

    def follow(self, nodes: Nodes, action: Float[Array, " A"]) -> Acted:
        """Every node takes the same action."""
        tokens = self.learner.bins[self.learner.action_slots].encode(action)
        return self.take_actions(nodes, 1, lambda logits, t: jnp.full(logits.shape[:2], t), tokens)

    def draw_outcome(
        self, acted: Acted, draw: Choose, uniforms: Float[Array, "P B 1"]
    ) -> tuple[Nodes, Int[Array, "B 1"]]:
        """The next nodes, and the reward tokens that they follow."""
        reward, rows = draw(acted.outcome.reward, uniforms[-1]), jnp.arange(uniforms.shape[1])
        branches, at = acted.branches._replace(reward=reward), uniforms[self.learner.state_slots]
        return self.take_states(branches, rows, 0 * rows, draw, at).nodes, reward

    def _decode(self, cursor: Tree, slots: np.ndarray, choose: Choose, inputs: Tree) -> Tree:
        def one(cursor: Tree, step: Tree) -> tuple[Tree, tuple[Array, Array]]:
            slot, given = step
            logits = self.learner.only_used(self._call("slot_logits", cursor, slot), slot)
            token = choose(logits, given)
            return self._call("feed", cursor, slot, token), (token, logits)

        cursor, drawn = kernels.scan_slots(one, cursor, (slots, inputs))
        return cursor, *drawn

    @exactly
    def _call(self, method: str, *arguments: Any) -> Any:
        return self.learner.network.apply({"params": self.weights}, *arguments, method=method)
