"""Beam search over any `PlanningModel`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from dtjax.planning.model import PlanningModel, Proposal, SamplingModel
from dtjax.planning.scores import Score, expected_return
from dtjax.runtime.numerics import exactly
from dtjax.settings import Search
from dtjax.trees import Key, Tree, take


class Plan(NamedTuple):
    """The final beams, best first. Rewards are the model's, before any scoring function."""

    states: Float[Array, "B H S"]
    actions: Float[Array, "B H A"]
    rewards: Float[Array, "B H"]
    scores: Float[Array, " B"]  # -inf where fewer distinct plans exist than beams


class _Beams(NamedTuple):
    earned: Float[Array, " B"]  # discounted expected rewards so far
    weight: Float[Array, " B"]  # the discount so far, times the chance of not having ended
    path: UInt32[Array, " B"]  # a hash of the actions so far
    score: Float[Array, " B"]
    parent: Int[Array, " B"]
    child: Int[Array, " B"]


@exactly
def beam_search(
    model: PlanningModel, root: Tree, key: Key, search: Search, score: Score = expected_return
) -> Plan:
    """Plans from `root`, a batch of one node.

    A beam is worth its discounted expected rewards plus the value after its last action. Both
    are weighted by its chance of still running, so beams that end earn nothing more.
    """
    width, children = search.beam_width, search.children
    if isinstance(model, SamplingModel):
        model = model.sampling_as(search)

    def expand(nodes: Tree, beams: _Beams, key: Key) -> tuple[tuple[Tree, _Beams], Tree]:
        proposal, branches = model.propose(nodes, key, children)
        beams = _keep_best(beams, score(proposal), search.discount)
        kept = take((proposal.state, proposal.action, proposal.reward), (beams.parent, beams.child))
        return (branches, beams), (beams.parent, kept)

    def deepen(carry: tuple[Tree, _Beams], keys: Key) -> tuple[tuple[Tree, _Beams], Tree]:
        branches, beams = carry
        return expand(model.advance(branches, beams.parent, beams.child, keys[0]), beams, keys[1])

    keys = jax.random.split(key, (search.horizon, 2))
    nodes = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (width, *leaf.shape[1:])), root)
    zeros, index = jnp.zeros(width), jnp.zeros(width, jnp.int32)
    start = _Beams(zeros, zeros + 1, index.astype(jnp.uint32), zeros, index, index)
    (branches, beams), first = expand(nodes, start, keys[0, 1])
    steps = take(first, None)
    if search.horizon > 1:
        (_, beams), rest = jax.lax.scan(deepen, (branches, beams), keys[1:])
        steps = jax.tree.map(lambda head, tail: jnp.concatenate([head, tail]), steps, rest)
    _, traced = jax.lax.scan(
        lambda row, step: take(step, row), jnp.arange(width), steps, reverse=True
    )
    states, actions, rewards = (column.swapaxes(0, 1) for column in traced)
    return Plan(states, actions, rewards, beams.score)


def _keep_best(beams: _Beams, scored: Proposal, discount: float) -> _Beams:
    width, children = scored.reward.shape

    def weighted(weight: Array, worth: Array) -> Array:
        return jnp.where(weight > 0, weight * worth, 0)  # a forbidden state may be worth -inf

    weight = beams.weight[:, None]
    earned = beams.earned[:, None] + weighted(weight, scored.reward)
    total = earned + weighted(weight, discount * scored.value)
    path = _extend(beams.path, scored.action).ravel()
    # Copies of the best plan would otherwise crowd out every alternative.
    total = jnp.where(_repeated(path) | jnp.isnan(total.ravel()), -jnp.inf, total.ravel())
    best, chosen = jax.lax.top_k(total, width)
    weight = weight * discount * (1 - scored.ending)
    parent, child = jnp.divmod(chosen, children)
    return _Beams(earned.ravel()[chosen], weight.ravel()[chosen], path[chosen], best, parent, child)


def _extend(path: UInt32[Array, " B"], action: Float[Array, "B C A"]) -> UInt32[Array, "B C"]:
    def scramble(bits: Array) -> Array:
        bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
        return (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)

    salts = np.random.default_rng(0).integers(2**32, size=action.shape[-1], dtype=np.uint32)
    bits = jax.lax.bitcast_convert_type(action.astype(jnp.float32), jnp.uint32)
    return scramble(path)[:, None] + scramble(bits + salts).sum(axis=-1, dtype=jnp.uint32)


def _repeated(path: UInt32[Array, " candidates"]) -> Bool[Array, " candidates"]:
    index, path = jnp.arange(len(path)), path.astype(jnp.int32)  # onnxruntime sorts no unsigned
    order = jnp.argsort(path, stable=True)
    same = (path[order] == jnp.roll(path[order], 1)) & (index > 0)
    return jnp.zeros(len(path), bool).at[order].set(same)
