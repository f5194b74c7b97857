import numpy as np
import pytest
import scipy.stats

from dtjax import Result
from dtjax.evaluation.statistics import estimate


def test_one_seed_matches_scipy():
    returns = np.random.default_rng(0).normal(10, 3, 201)
    mean, middle = estimate(returns)
    expected = scipy.stats.bootstrap(
        (returns,), np.mean, method="percentile", rng=0
    ).confidence_interval
    np.testing.assert_allclose(mean, [returns.mean(), *expected], atol=0.05)
    assert middle.value == pytest.approx(scipy.stats.trim_mean(returns, 0.25))


def test_the_interval_respects_training_seeds():
    returns = np.arange(5.0)[:, None] + np.random.default_rng(0).normal(0, 0.01, (5, 200))
    by_seed, pooled = estimate(returns)[0], estimate(returns.ravel())[0]
    assert by_seed.high - by_seed.low > 10 * (pooled.high - pooled.low)


def test_scores_are_normalised_only_with_references():
    arrays = np.full(4, 30.0), np.ones(4), np.ones(4, bool), "env", "jax"
    assert Result(*arrays, (10, 50)).to_json()["score_mean"] == 50
    assert Result(*arrays).score is None
