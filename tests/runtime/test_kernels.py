"""Each faster form against its plain one."""

import inspect

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dtjax.nn import transformer
from dtjax.nn.layers import NO_DROPOUT
from dtjax.runtime import kernels
from dtjax.runtime.kernels import Affine
from experiments.shortcuts import PLAIN_KERNELS, attend_to_all

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32) / 8


def layer(inputs, outputs):
    return Affine(normal(inputs, outputs), normal(outputs))


TOKENS, LAYERS = normal(5, 8), [layer(8, 8) for _ in range(4)]


def one_head(attention_layers):
    query, key, value, mix = attention_layers(*LAYERS, 1)
    return mix(jax.nn.softmax(query(TOKENS) @ key(TOKENS).T) @ value(TOKENS))


def calling(*arguments):
    return lambda function: function(*arguments)


TIES = RNG.integers(5, size=(200, 7)).astype(np.float32)
WIDE = layer(128, 512), jax.nn.relu, layer(512, 128)
CASES = [
    ("matmul", calling(normal(2, 3, 4), normal(4, 5))),
    *(("feed_forward", calling(normal(rows, 128), *WIDE)) for rows in (1, 40, 60, 200)),
    ("attention_layers", one_head),
    ("by_query", calling(lambda q, bias: jnp.cumsum(q * bias, -1), normal(2, 3, 4), normal(3, 4))),
    *(
        ("convolve", calling(normal(2, 21, 19, 3), layer(3 * size**2, 4), size, stride))
        for size, stride in [(8, 4), (4, 2), (3, 2), (3, 1)]
    ),
    *((name, calling(TIES)) for name in ("argmax", "cumsum", "mass_up_to", "rank")),
    ("accumulate", calling(normal(9), 1e30 * normal(9))),
    ("scan_slots", calling(lambda total, x: (total + x, total * x), 1.0, normal(5))),
    ("sums_from_end", calling(normal(9), TIES[:9, 0] / 4)),
    ("over_seeds", calling(jnp.cumsum, normal(1, 4))),
]


@pytest.mark.parametrize(("name", "use"), CASES, ids=[name for name, _ in CASES])
def test_it_changes_only_rounding(name, use):
    ours, plain = (
        jax.jit(lambda f=f: use(f))() for f in (getattr(kernels, name), PLAIN_KERNELS[name])
    )
    chex.assert_trees_all_close(ours, plain, atol=1e-5)


def test_every_kernel_has_a_plain_form_to_be_timed_against():
    members = inspect.getmembers(kernels, inspect.isfunction)
    own = {name for name, function in members if function.__module__ == kernels.__name__}
    assert own - {"scramble"} == set(PLAIN_KERNELS)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU's products are cut")
@pytest.mark.parametrize(("rows", "products"), [(1, 2), (40, 6), (60, 8), (200, 2)])
def test_only_middling_products_are_cut(rows, products):
    traced = jax.make_jaxpr(lambda x: kernels.feed_forward(x, *WIDE))(normal(rows, 128))
    assert str(traced).count("dot_general") == products


def test_attention_in_bands_equals_a_mask_over_all_keys():
    steps, size, band = 4, 3, 2
    queries, keys, values = normal(3, 2, 2, steps * size, 8)
    before_the_start = np.arange(steps)[:, None, None] < np.arange(band)[::-1].repeat(size)
    bias = np.where(before_the_start, -1e30, normal(2, 2, steps, size, band * size))
    given = queries, transformer.LayerCache(keys.mT, values), bias, NO_DROPOUT
    banded, masked = (jax.jit(lambda f=f: f(*given))() for f in (transformer.attend, attend_to_all))
    np.testing.assert_allclose(banded, masked, atol=1e-6)
