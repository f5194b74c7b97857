"""TT as a model whose proposals carry their advantage, so that a search cannot mistake luck."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from dtjax.agents.advantage.moments import Moment
from dtjax.agents.advantage.tilt import CHOICE_GAIN, supported
from dtjax.agents.critic.guide import Guide
from dtjax.agents.tt.model import Acted, Nodes, TTModel
from dtjax.nn.heads import FORBIDDEN, ActionHead
from dtjax.planning.model import Proposal
from dtjax.planning.sampling import spread_uniforms
from dtjax.trees import Key, Pytree, Tree, take

# The weight of steps that will be planned again before they are executed. An advantage already
# covers what follows, and at full weight the best of many noisy sums would be the luckiest.
_LATER = 0.1
_DECISIVE, _HEAD_START = 100, 1.5  # in log-probability
_STEADY = 0.1  # a spread, or a chance of another choice, below which a logger has one action


class Judged(NamedTuple):
    inner: Tree  # the model's own nodes or branches
    moment: Moment
    depth: Int[Array, " B"]
    is_root: Tree = None  # anything but None at the root, so that it is known while tracing


def _ending_in(candidates: Array, last: Array) -> Array:
    """[B, C, ...], with its last entries replaced."""
    flat = candidates.reshape(-1, *candidates.shape[2:])
    return flat.at[len(flat) - len(last) :].set(last).reshape(candidates.shape)


def _as_logged(head: ActionHead, mean: Array, spread: Array, drawn: Array) -> tuple[Array, Array]:
    """Whether the logger's usual action will do, and which of the draws stands in if not.

    The mean of two ways may be neither, and the likeliest choice may be to wait.
    """
    (points, chances), draws = head.split(mean), head.split(drawn)[0]
    if not head.points:
        return jnp.all(jnp.minimum(chances, 1 - chances) < _STEADY), jnp.int32(0)
    above = jnp.mean(draws > points, axis=0)
    two_ways = (spread > _STEADY) & (jnp.minimum(above, 1 - above) > 2 * _STEADY)
    return ~two_ways.any(), jnp.abs(draws - points).sum(axis=-1).argmin()


class JudgedModel(Pytree):
    """A `PlanningModel`. It proposes only what the logger does at least now and then."""

    model: TTModel
    guide: Guide

    def root(self, nodes: Nodes, moment: Moment) -> Judged:
        return Judged(nodes, jax.tree.map(lambda leaf: leaf[None], moment), jnp.zeros(1, int), ())

    def propose(self, nodes: Judged, key: Key, children: int) -> tuple[Proposal, Tree]:
        head, moment = self.model.learner.head, jax.tree.map(lambda x: x[:, None], nodes.moment)
        if nodes.is_root is None:
            uniforms = spread_uniforms(key, len(head.choices), len(nodes.depth), children)
            acted, prior = self._drawn(nodes.inner, uniforms, None), 0.0
        else:
            acted, prior = self._first(nodes, key, children)
        prior /= 1 if head.points else CHOICE_GAIN
        proposal, profile = acted.proposal, self.model.learner.profile
        gain = self.guide.gain(head, moment, head.encode(proposal.action))
        weight = jnp.where(nodes.depth < self.model.search.replan_every, 1, _LATER)
        proposal = proposal._replace(
            advantage=weight[:, None] * gain + self.guide.tolerance * prior,
            ending=jnp.where(
                profile.deadline & (moment.timestep >= profile.longest - 1), 1, proposal.ending
            ),
        )
        return proposal, Judged((acted.branches, proposal.action), nodes.moment, nodes.depth)

    def _first(self, nodes: Judged, key: Key, children: int) -> tuple[Acted, Tree]:
        """The actions of which one will be executed, and the log-probability that each counts as.

        The first is a plain draw. The last are not drawn, but are what the critic's own policy and
        the logger would do.
        """
        learner, moment, beams = self.model.learner, take(nodes.moment, 0), len(nodes.depth)
        head = learner.head.within(None if nodes.inner.mask is None else nodes.inner.mask[0])
        # All beams are one here, so they share out the draws.
        count = beams * children
        uniforms = spread_uniforms(key, len(head.choices), 1, count).reshape(-1, beams, children)
        logged, spread = self.guide.logger(moment)
        hint = self.guide.hint(head, moment)
        offered = head.likeliest(jnp.stack([logged] if hint is None else [hint, logged]))
        offered = offered[: count - 1]
        tokens = learner.bins[learner.action_slots].encode(offered)
        acted = self._drawn(nodes.inner, uniforms, tokens.T)
        if count == 1:
            return acted, 0.0
        proposal = acted.proposal._replace(action=_ending_in(acted.proposal.action, offered))

        drawn = head.encode(proposal.action).reshape(count, -1)[: -len(offered)]
        steady, stand_in = _as_logged(head, head.expected(logged), spread, drawn)
        steady |= self.guide.is_outside(moment)
        likeliest = jnp.full(len(offered), proposal.log_prob.max())
        if hint is not None and head.points:  # a critic's errors favour some draw or other
            likeliest += _HEAD_START
        place = np.arange(count).reshape(-1, children)
        prior = _ending_in(proposal.log_prob, likeliest)
        prior -= _DECISIVE * ((place == count - 1) & ~steady)
        # With no evidence to go by, do as the logger did.
        fallback = place == jnp.where(steady, count - 1, stand_in)
        prior += _DECISIVE * (fallback & (self.guide.trust(moment) == 0))
        return acted._replace(proposal=proposal), prior

    def _drawn(self, nodes: Nodes, uniforms: Array, last: Int[Array, "A n"] | None) -> Acted:
        """At the root, `last` holds the tokens of the last candidates."""

        def choose(logits: Array, given: Tree) -> Array:
            uniform, legal, discrete, last = given
            logits = jnp.where(legal, logits, FORBIDDEN)
            # A few draws should cover all of a discrete column's usual choices.
            shaped = jnp.where(supported(logits), logits / (1 + 3 * discrete), FORBIDDEN)
            if last is None:
                return self.model.draw(shaped, uniform)
            return _ending_in(self.model.draw(shaped.at[0, 0].set(logits[0, 0]), uniform), last)

        discrete = jnp.array(self.model.learner.head.choices) > 0
        given = uniforms, self.model.legal(nodes), discrete, last
        return self.model.take_actions(nodes, uniforms.shape[-1], choose, given)

    def advance(self, branches: Judged, parent: Array, child: Array, key: Key) -> Judged:
        inner, actions = branches.inner
        nodes = self.model.advance(inner, parent, child, key)
        moment = take(branches.moment, parent).after(actions[parent, child]).then(nodes.state)
        return Judged(nodes, moment, branches.depth + 1)
