import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dtjax
from dtjax.agents.world.columns import Column
from dtjax.trees import take
from tests.support import arrays

RNG = np.random.default_rng(0)
COLUMNS = {
    "few values": RNG.choice([-15.0, 1.0, 5.0], 5000),
    "counts with a floor": np.maximum(RNG.normal(20, 30, 5000).round(), 0),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_draws_each_value_as_often_as_it_says(name):
    column = take(Column.stacked([(COLUMNS[name], None, None)]), 0)
    values = np.arange(column.low, column.high + 1, dtype=np.float32)
    values = np.float32([-15, 1, 5]) if column.listed else values
    outputs = np.random.default_rng(1).normal(0, 0.5, (9, 1)).astype(np.float32)
    chances = np.exp(-jax.jit(Column.surprise)(column, outputs, values, 0.0))
    uniform = np.random.default_rng(2).random((2, 100_000), np.float32)
    drawn = np.asarray(jax.jit(Column.draw)(column, outputs, 0.0, uniform))
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose((drawn[:, None] == values).mean(axis=0), chances, atol=0.005)
    rarity = jax.jit(Column.rarity)(column, outputs, values, 0.0)
    tails = np.minimum(np.cumsum(chances), np.cumsum(chances[::-1])[::-1])
    np.testing.assert_allclose(rarity, chances if column.listed else tails, atol=1e-3)


@pytest.mark.parametrize(("flips", "moves"), [(3, False), (300, True)])
def test_a_flag_that_hardly_ever_changed_is_left_as_it_is(flips, moves):
    flag = np.float32(np.arange(30_000) * (flips + 1) // 30_000 % 2)
    column = take(Column.stacked([(flag, np.diff(flag), None)]), 0)
    urge = jnp.zeros((9, 1)).at[1].set(50)
    assert column.draw(urge, jnp.zeros(1), jnp.full((2, 1), 0.5))[0] == moves


def test_each_member_learns_from_its_own_half_and_reads_no_other_episode():
    raw = arrays([3, 1, 20, 6] * 4)
    raw["observations"][:, 0] = raw["rewards"] = np.arange(120, dtype=np.float32)
    data = dtjax.load(raw)
    config = dtjax.WorldEnsemble(splits=2).sized(data.steps)
    learner = config.learner.fit(config, data)
    split = jax.device_put(dtjax.Split(learner.steps(data), np.arange(data.steps)))
    batch = jax.jit(type(learner).sample, static_argnums=3)(learner, jax.random.key(0), split, 2000)
    rows, episode = np.int32(batch.outcome[..., 0]), np.repeat(np.arange(16), data.lengths)
    halves = learner.statistics["halves"]
    assert (halves[::2] != halves[1::2]).all() and (halves[0] != halves[2]).any()
    for own, drawn in zip(halves, rows.T, strict=True):
        assert set(drawn) == set(np.flatnonzero(own[episode]))
    assert (episode[np.int32(batch.recent.states[..., 0])] == episode[rows][..., None]).all()
    assert (batch.continues == ~data.is_last()[rows]).all()
    assert (batch.outcome[..., 1] == rows + 1)[batch.continues].all()
