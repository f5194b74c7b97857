import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dtjax import Proposal, Search, beam_search
from dtjax.planning.beam import _repeated
from dtjax.planning.scores import likelihood


class Table(NamedTuple):
    """A tiny tabular model that proposes every action. Arrays are [state, action]."""

    following: jax.Array
    reward: jax.Array
    value: jax.Array
    ending: jax.Array
    log_prob: jax.Array

    def propose(self, nodes, key, children):
        state, action = jnp.broadcast_arrays(nodes[:, None], jnp.arange(children))
        found = (column[state, action] for column in self[1:])
        return Proposal(state[..., None], action[..., None], *found), self.following[state, action]

    def advance(self, branches, parent, child, key):
        return branches[parent, child]


def random_table(seed):
    rng, shape = np.random.default_rng(seed), (6, 3)
    columns = rng.integers(6, size=shape), *rng.normal(size=(2, *shape)), rng.random(shape) ** 3
    return Table(*map(jnp.asarray, columns), jnp.log(rng.dirichlet([1] * 3, 6)))


def worth(table, actions, discount):
    state, total, weight = 0, 0.0, 1.0
    for action in actions:
        total += weight * table.reward[state, action]
        tail = weight * discount * table.value[state, action]
        weight *= discount * (1 - table.ending[state, action])
        state = table.following[state, action]
    return total + tail


def search(table, *score, **settings):
    settings = Search(children=3, discount=0.9, **settings)
    run = jax.jit(beam_search, static_argnums=(3, 4)[: 1 + len(score)])
    return jax.device_get(run(table, jnp.zeros(1, int), jax.random.key(0), settings, *score))


@pytest.mark.parametrize("seed", range(6))
def test_a_wide_enough_beam_finds_the_exhaustive_optimum(seed):
    table = random_table(seed)
    plain = jax.device_get(table)
    every = {plan: worth(plain, plan, 0.9) for plan in itertools.product(range(3), repeat=4)}
    plan = search(table, beam_width=27, horizon=4)
    assert tuple(plan.actions[0, :, 0]) == max(every, key=every.get)
    np.testing.assert_allclose(plan.scores, sorted(every.values())[::-1][:27], atol=1e-5)
    for states, actions in zip(plan.states[..., 0], plan.actions[..., 0], strict=True):
        np.testing.assert_array_equal(states[1:], plain.following[states, actions][:-1])


def test_a_beam_that_ends_earns_nothing_more():
    zeros, ones = jnp.zeros((6, 3)), jnp.ones((6, 3))
    table = Table(zeros.astype(int), ones.at[:, 0].set(2), zeros, zeros.at[:, 0].set(1), zeros)
    plan = search(table, beam_width=27, horizon=4)
    assert (plan.actions[0, :3, 0] != 0).all()
    assert plan.scores[0] == pytest.approx(1 + 0.9 + 0.81 + 2 * 0.729)


def test_a_score_can_forbid_a_state():
    table = random_table(1)
    banned = search(table, beam_width=27, horizon=4).states[0, 1, 0]

    def avoid(proposal):
        return proposal._replace(
            reward=jnp.where(proposal.state[..., 0] == banned, -jnp.inf, proposal.reward)
        )

    plan = search(table._replace(ending=0 * table.ending), avoid, beam_width=27, horizon=4)
    assert banned != 0 and np.isfinite(plan.scores[0]) and banned not in plan.states[0]


def test_imitation_finds_the_likeliest_actions():
    table = jax.device_get(random_table(2))
    as_rewards = Table(table.following, table.log_prob, *[0 * table.value] * 3)
    best = max(itertools.product(range(3), repeat=3), key=lambda plan: worth(as_rewards, plan, 0.9))
    assert tuple(search(table, likelihood, beam_width=9, horizon=3).actions[0, :, 0]) == best


@pytest.mark.parametrize("count", [50, 700])
def test_only_the_first_of_equal_paths_is_kept(count):
    paths = np.random.default_rng(0).integers(count // 2, size=count).astype(np.uint32)
    expected = [path in paths[:index] for index, path in enumerate(paths)]
    np.testing.assert_array_equal(_repeated(jnp.asarray(paths)), expected)
