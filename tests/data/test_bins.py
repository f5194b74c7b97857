import numpy as np
import pytest
from hypothesis import given, strategies as st

from dtjax.data.bins import Bins
from dtjax.data.scaling import moments

RNG = np.random.default_rng(0)
binnings = pytest.mark.parametrize("binning", ["quantile", "uniform"])


def round_trip(column, binning="quantile", count=100):
    column = np.asarray(column, np.float32)
    bins = Bins.fit([column], (0,), count, binning)
    tokens = bins.encode(column[:, None])
    return np.asarray(tokens)[:, 0], np.asarray(bins.decode(tokens))[:, 0]


@binnings
@given(st.lists(st.floats(-1e6, 1e6, width=32, allow_subnormal=False), min_size=1, max_size=20))
def test_few_values_round_trip_exactly(binning, values):
    column = np.resize(np.float32(values), 64)
    np.testing.assert_array_equal(round_trip(column, binning)[1], column)


def test_neighbouring_floats_stay_apart():
    column = np.array([1, np.nextafter(np.float32(1), np.float32(2))], np.float32)
    np.testing.assert_array_equal(round_trip(column)[1], column)


@binnings
def test_a_rare_value_survives_among_continuous_ones(binning):
    assert round_trip(np.append(RNG.random(100_000), 100), binning)[1][-1] == 100


def test_a_dominant_value_keeps_one_bin_and_leaves_the_others_theirs():
    tokens, decoded = round_trip(np.append(np.zeros(95_000), RNG.random(5000)))
    assert decoded[0] == 0
    assert len(np.unique(tokens)) > 90


@given(st.integers(0, 1000), st.integers(2, 30))
def test_tokens_keep_order_and_centres_are_means(seed, count):
    column = np.sort(np.random.default_rng(seed).standard_t(2, 300)).astype(np.float32)
    tokens, decoded = round_trip(column, count=count)
    assert (np.diff(tokens) >= 0).all() and tokens.max() < count
    for token in np.unique(tokens):
        np.testing.assert_allclose(
            decoded[tokens == token], column[tokens == token].mean(), atol=1e-4
        )


def test_quantile_bins_follow_the_mass_and_uniform_bins_the_range():
    column = RNG.exponential(size=20_000)
    assert np.bincount(round_trip(column)[0]).max() < 300
    assert np.bincount(round_trip(column, "uniform")[0]).max() > 1000


def test_constant_columns_scale_to_zero_and_tiny_ones_are_not_constant():
    mean, deviation = moments(np.float32([[3.3, 0, 1e-9], [3.3, 0, 3e-9]] * 50))
    np.testing.assert_allclose(mean, [3.3, 0, 2e-9], rtol=1e-6)
    np.testing.assert_allclose(deviation, [1, 1, 1e-9], rtol=1e-5)
