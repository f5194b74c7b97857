import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dtjax.agents.dt.settings import DT
from dtjax.nn.layers import Dropout
from dtjax.nn.transformer import Transformer, distances_between


def test_hashed_dropout_is_unbiased_and_independent():
    ones = jnp.ones((400, 512))
    first, other = (Dropout(0.1, jax.random.split(jax.random.key(seed), 400)) for seed in (0, 1))
    masks = np.array([first(ones), first(ones), other(ones)])
    np.testing.assert_allclose(masks.mean(axis=(1, 2)), 1, atol=0.005)
    np.testing.assert_allclose((masks == 0).mean(axis=(1, 2)), 0.1, atol=0.005)
    shifted = [np.roll(masks[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef([mask.ravel() for mask in [*masks, *shifted]])
    np.testing.assert_allclose(correlations, np.eye(5), atol=0.01)


@pytest.fixture(scope="module")
def run():
    x = jax.random.normal(jax.random.key(0), (2, 9, 16))
    distance = distances_between(9)
    inputs, shape = (x, distance[None] >= 0, distance), DT(width=16, heads=2)
    weights = jax.jit(Transformer(shape, 9).init)(jax.random.key(1), *inputs)

    def run(precision="float32", **options):
        model = Transformer(shape.replace(precision=precision), 9)
        return jax.jit(lambda: model.apply(weights, *inputs, **options)[0])()

    return run


def test_reading_some_tokens_changes_none_of_them(run):
    chex.assert_trees_all_close(run(read=slice(1, None, 3)), run()[:, 1::3], atol=1e-5)


def test_bfloat16_stays_close_to_float32(run):
    assert 0 < np.abs(run("bfloat16") - run()).max() < 0.05
