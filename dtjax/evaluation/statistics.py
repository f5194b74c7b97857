"""Summaries of returns over training seeds and episodes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES, _NUMBERS_AT_ONCE = 2000, 1 << 20


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        digits = 1 if max(map(abs, self)) >= 10 else 2
        return f"{self.value:.{digits}f} [{self.low:.{digits}f}, {self.high:.{digits}f}]"


def gain_text(row: Mapping[str, Any]) -> str:
    """Of an estimate from the log. A gain per step can be far below 1."""
    ends = row["gain"], row["gain_low"], row["gain_high"]
    return "{} [{}, {}]".format(*(f"{x:+,.0f}" if abs(x) >= 100 else f"{x:+.3g}" for x in ends))


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    cut = values.shape[-1] // 4
    return np.asarray(np.sort(values)[..., cut : values.shape[-1] - cut].mean(axis=-1))


def estimate(returns: np.ndarray) -> tuple[Estimate, Estimate]:
    """The mean and the interquartile mean of [seeds, episodes] or [episodes].

    The bootstrap draws training seeds, then episodes within each: pooling the episodes would
    hide how much the seeds disagree. With one seed, the interval covers only the episodes.
    """
    returns, rng = np.atleast_2d(returns), np.random.default_rng(0)
    seeds, episodes = returns.shape
    at_once = max(1, _NUMBERS_AT_ONCE // returns.size)

    def summarise(samples: np.ndarray) -> np.ndarray:
        pooled = samples.reshape(-1, returns.size)
        return np.stack([pooled.mean(axis=1), interquartile_mean(pooled)])

    def resample(count: int) -> np.ndarray:
        rows = rng.integers(seeds, size=(count, seeds, 1))
        return summarise(returns[rows, rng.integers(episodes, size=(count, seeds, episodes))])

    counts = [min(at_once, _RESAMPLES - done) for done in range(0, _RESAMPLES, at_once)]
    low, high = np.quantile(
        np.hstack([resample(count) for count in counts]), [0.025, 0.975], axis=1
    )
    mean, middle = (
        Estimate(*map(float, row)) for row in zip(summarise(returns)[:, 0], low, high, strict=True)
    )
    return mean, middle
