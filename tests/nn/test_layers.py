import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dtjax.nn.encoders import _patches
from dtjax.nn.layers import Affine, Dropout, feed_forward
from dtjax.nn.transformer import Transformer, distances_between
from dtjax.settings import DT


def test_hashed_dropout_is_unbiased_and_independent():
    ones = jnp.ones((400, 512))
    first, other = (Dropout(0.1, jax.random.split(jax.random.key(seed), 400)) for seed in (0, 1))
    masks = np.array([first(ones), first(ones), other(ones)])
    np.testing.assert_allclose(masks.mean(axis=(1, 2)), 1, atol=0.005)
    np.testing.assert_allclose((masks == 0).mean(axis=(1, 2)), 0.1, atol=0.005)
    shifted = [np.roll(masks[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef([mask.ravel() for mask in [*masks, *shifted]])
    np.testing.assert_allclose(correlations, np.eye(5), atol=0.01)


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 2), (3, 1)])
def test_patches_are_a_convolutions_windows(size, stride):
    image = jax.random.normal(jax.random.key(0), (2, 21, 19, 3))
    expected = jax.lax.conv_general_dilated_patches(
        image, (size, size), (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    np.testing.assert_array_equal(np.sort(_patches(image, size, stride)), np.sort(expected))


@pytest.mark.parametrize(("rows", "products"), [(1, 2), (40, 6), (60, 8), (200, 2)])
def test_slicing_the_hidden_layer_changes_only_rounding(rows, products):
    rng = np.random.default_rng(0)
    x, *weights = (
        rng.normal(size=shape).astype(np.float32) / 8
        for shape in [(rows, 128), (128, 512), 512, (512, 128), 128]
    )
    first, second = Affine(*weights[:2]), Affine(*weights[2:])
    sliced = jax.jit(lambda x: feed_forward(x, first, jax.nn.relu, second, "float32"))
    expected = np.maximum(x @ first.kernel + first.bias, 0) @ second.kernel + second.bias
    np.testing.assert_allclose(sliced(x), expected, atol=1e-5)
    if jax.default_backend() == "cpu":
        assert str(sliced.trace(x).jaxpr).count("dot_general") == products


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
