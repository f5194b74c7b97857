"""Turns each column of numbers into tokens and back."""

from collections.abc import Iterable
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.trees import Pytree, Tree

Binning = Literal["quantile", "uniform"]
# Pure quantiles lump a rare large value in with its ordinary neighbours, and leave the tails,
# where robots fall, with the coarsest bins. So this share of the edges is spread evenly.
_EVEN_SHARE = 0.25


class Bins(Pytree):
    """Up to V bins for each of P columns."""

    edges: Float[Array, "P V"]  # lower edges; infinite past a column's last bin
    centres: Float[Array, "P V"]  # the mean of each bin's data; the last repeats past the end
    extent: Float[Array, "P 2"]  # the least and greatest value

    @staticmethod
    def fit(
        columns: Iterable[np.ndarray], choices: tuple[int, ...], count: int, binning: Binning
    ) -> Bins:
        """`choices` holds each column's number of discrete values, or 0 if it is continuous."""
        size = max(count, *choices)
        edges: Tree = np.full((len(choices), size), np.inf, np.float32)
        centres: Tree = np.zeros_like(edges)
        extent: Tree = np.zeros((len(choices), 2), np.float32)
        for slot, (column, discrete) in enumerate(zip(columns, choices, strict=True)):
            extent[slot] = column.min(), column.max()
            if discrete:
                lower, middle = np.arange(discrete) - 0.5, np.arange(discrete)
            else:
                lower, middle = _fit_column(column, count, binning)
            edges[slot, : len(lower)] = lower
            centres[slot] = np.pad(middle, (0, size - len(middle)), mode="edge")
        return Bins(edges, centres, extent)

    def __getitem__(self, columns: Tree) -> Bins:
        return Bins(*(jnp.asarray(array)[columns] for array in vars(self).values()))

    @property
    def used(self) -> Array:
        return self.edges < jnp.inf

    def encode(self, values: Float[Array, "... P"]) -> Int[Array, "... P"]:
        return jnp.sum(values[..., None] >= self.edges[:, 1:], axis=-1, dtype=jnp.int32)

    def excess(self, values: Float[Array, "... P"]) -> Float[Array, "..."]:
        """How far values lie outside the data's range in all, counted in mean bin widths."""
        low, high = self.extent.T
        width = jnp.where(high > low, high - low, 1) / self.used.sum(axis=1)
        return jnp.sum(jnp.abs(values - jnp.clip(values, low, high)) / width, axis=-1)

    def decode(self, tokens: Int[Array, "... P"]) -> Float[Array, "... P"]:
        return jnp.asarray(self.centres)[np.arange(len(self.centres)), tokens]


def smooth_features(bins: Bins, count: int) -> np.ndarray:
    """[P, V, count]: each bin's standardised centre, and cosines of its rank.

    Neighbouring bins look alike, so a model need not learn that 41 lies between 40 and 42.
    """
    used, centres = np.asarray(bins.used), np.asarray(bins.centres, np.float64)
    mean = centres.mean(axis=1, where=used, keepdims=True)
    deviation = centres.std(axis=1, where=used, keepdims=True)
    standard = (centres - mean) / np.where(deviation > 0, deviation, 1)
    rank = (np.arange(used.shape[1]) + 0.5) / used.sum(axis=1, keepdims=True)
    waves = np.cos(np.pi * rank[..., None] * np.arange(1, count))
    return np.concatenate([standard[..., None], waves], axis=-1, dtype=np.float32)


def _fit_column(column: np.ndarray, count: int, binning: Binning) -> tuple[np.ndarray, np.ndarray]:
    distinct, repeats = np.unique(column, return_counts=True)
    values = distinct.astype(np.float64)
    if len(values) <= count:
        firsts = np.arange(len(values))
    else:
        position = (values - values[0]) / (values[-1] - values[0])
        if binning == "quantile":
            position = _EVEN_SHARE * position + (1 - _EVEN_SHARE) * _rank(repeats, count)
        index = np.minimum((position * count).astype(int), count - 1)
        firsts = np.flatnonzero(np.diff(index, prepend=-1))
    centres = np.add.reduceat(values * repeats, firsts) / np.add.reduceat(repeats, firsts)
    below, above = distinct[firsts[1:] - 1], distinct[firsts[1:]]
    # The midpoint of neighbouring float32 values can round down onto the lower one.
    between = np.maximum(below / 2 + above / 2, np.nextafter(below, above))
    return np.concatenate([[-np.inf], between]), centres


def _rank(repeats: np.ndarray, count: int) -> np.ndarray:
    """Mid-ranks in [0, 1]. A value that fills many bins is cut down to about one of its own."""
    mass = repeats.astype(np.float64)
    while mass.max() > max(4 * mass.sum() / count, 1):
        mass = np.minimum(mass, max(3 * mass.sum() / count, 1))
    return np.asarray((np.cumsum(mass) - mass / 2) / mass.sum())
