import jax
import numpy as np
import pytest

from dtjax.planning.sampling import sample, spread_uniforms

CHANCES = np.array([0.1, 0.0, 0.4, 0.05, 0.25, 0.2, 0.0])
LOGITS = np.log(CHANCES + 1e-300).astype(np.float32)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 0}, CHANCES == 0.4),
        ({"top_k": 2}, CHANCES * (CHANCES >= 0.25)),
        ({"cutoff": 0.3}, CHANCES * (CHANCES >= 0.2)),
        ({"cutoff": 0.99}, CHANCES == 0.4),
    ],
)
def test_tokens_follow_the_filtered_distribution(options, weights):
    quantiles = np.linspace(0, 1, 2000, dtype=np.float32)
    counts = np.bincount(sample(np.tile(LOGITS, (2000, 1)), quantiles, **options), minlength=7)
    np.testing.assert_allclose(counts / 2000, weights / weights.sum(), atol=2e-3)
    assert not counts[weights == 0].any()


def test_siblings_draw_from_different_strata():
    draws = np.asarray(spread_uniforms(jax.random.key(0), 2, 500, 4))
    assert (np.sort((draws[0] * 4).astype(int)) == np.arange(4)).all()
    np.testing.assert_allclose(draws.mean(axis=1), 0.5, atol=0.05)
