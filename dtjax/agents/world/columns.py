"""The distribution of one logged column: over its few values, or a mixture around an anchor.

The mixture is of logistics, as in PixelCNN++ (Salimans et al., 2017). It gives a value the mass
of a small cell around it, and a limit at which values pile up all the mass beyond.
"""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dtjax.data.scaling import moments, with_margin
from dtjax.nn.heads import FORBIDDEN
from dtjax.trees import Tree

_PEAKS = 3
_FEW, _REPEATS = 32, 10  # values of a listed column, and rows for each
_EDGE, _PILED = 0.01, 0.005  # so near an extreme, this share of the rows makes it a limit
_LEARNABLE = 10  # changes
_FINEST = 0.01  # cell, in units
_SQUARES_WEIGHT = 1.5
_FAR = 30.0  # scales, which stand for infinity

Rows = Float[Array, " B"]


class Column(NamedTuple):
    """A network gives it V outputs. Rows are the last axis, which a CPU then vectorises.

    Stacked along a first axis, it stands for several columns, and is mapped over.
    """

    values: Float[Array, " V"]  # if it is listed, and then infinite
    staying: Float[Array, ""]  # the usual log-odds that a listed value equals its anchor
    mean: Float[Array, ""]  # of the value less its anchor
    unit: Float[Array, ""]  # and the deviation of that
    low: Float[Array, ""]
    high: Float[Array, ""]
    whole: Bool[Array, ""]
    still: Bool[Array, ""]  # it left its anchor too seldom to learn when, and so is kept there

    @staticmethod
    def stacked(columns: Iterable[tuple[np.ndarray, np.ndarray | None, int | None]]) -> Column:
        """From each column's values, its changes if it has an anchor, and its number of choices.

        That is 0 for a continuous column, and None for one to be listed if it has few values.
        """
        listings, *rest = zip(*(_fit_column(*column) for column in columns), strict=True)
        size = max(3 * _PEAKS, *map(len, listings))
        padded = [np.pad(own, (0, size - len(own)), constant_values=np.inf) for own in listings]
        arrays: Tree = [np.array(each, np.float32) for each in (padded, *rest[:-2])]
        return Column._make([*arrays, *map(np.array, rest[-2:])])

    @staticmethod
    def shifted(outputs: Float[Array, "... V B"], units: Float[Array, "... B"]) -> Array:
        """With the whole mixture moved."""
        return outputs + units[..., None, :] * (np.arange(outputs.shape[-2]) == _PEAKS)[:, None]

    @property
    def listed(self) -> Array:
        return self.values[0] < jnp.inf

    def features(self, value: Rows, anchor: Rows) -> Float[Array, "V B"]:
        """How a drawn value enters the columns after it."""
        first = np.arange(len(self.values))[:, None] == 0
        size = softened(self._standard(value, anchor)) * first
        return jnp.where(self.listed, self._is(value), size)

    def surprise(self, outputs: Array, value: Rows, anchor: Rows) -> Rows:
        """The negative log-likelihood."""
        weights, below, above = self._cell(outputs, value, anchor)
        # The log of sigmoid(above) - sigmoid(below), in a form that holds far out in the tails.
        both = (1 + jnp.exp(-jnp.abs(above))) * (1 + jnp.exp(-jnp.abs(below)))
        width = jnp.where((value <= self.low) | (value >= self.high), _FAR, self._width(outputs))
        mass = jnp.minimum(above, 0) - jnp.maximum(below, 0) + jnp.log((1 - jnp.exp(-width)) / both)
        chosen = jnp.sum(self._log_chances(outputs, anchor) * self._is(value), axis=0)
        return ~self.still * -jnp.where(self.listed, chosen, jax.nn.logsumexp(weights + mass, 0))

    def misfit(self, outputs: Array, value: Rows, anchor: Rows) -> Rows:
        """A loss with the same optimum as `surprise`, for a model that feeds on its own draws.

        Likelihood alone polishes the easy steps and gives up on the hard ones, such as a foot
        landing. So a step counts by its predicted width (Seitzer et al., 2022), and by its error.
        """
        weights, _, scales = self._peaks(outputs)
        width = jax.lax.stop_gradient(jnp.sum(jnp.exp(weights) * scales, axis=0))
        squares = ~self.still * jnp.square((value - self._mean(outputs, anchor)) / self.unit)
        surprise = self.surprise(outputs, value, anchor)
        weighted = jnp.minimum(2 * width, 1) * surprise + _SQUARES_WEIGHT * squares
        return jnp.where(self.listed, surprise, weighted)

    def typical(self, outputs: Array, anchor: Rows) -> Rows:
        """The likeliest listed value, or about the mean."""
        likeliest = self.values[self._log_chances(outputs, anchor).argmax(axis=0)]
        return jnp.where(self.listed, likeliest, self._mean(outputs, anchor))

    def rarity(self, outputs: Array, value: Rows, anchor: Rows) -> Rows:
        """The chance of this listed value, or of one at least this far out."""
        weights, below, above = self._cell(outputs, value, anchor)
        tails = (jnp.sum(jnp.exp(weights) * jax.nn.sigmoid(z), axis=0) for z in (above, -below))
        chosen = jnp.sum(jnp.exp(self._log_chances(outputs, anchor)) * self._is(value), axis=0)
        return jnp.where(self.listed, chosen, jnp.minimum(*tails))

    def draw(self, outputs: Array, anchor: Rows, uniform: Float[Array, "2 B"]) -> Rows:
        which, where = jnp.clip(uniform, 1e-6, 1 - 1e-6)
        weights, centres, scales = self._peaks(outputs)
        offset = _pick(centres + scales * jax.scipy.special.logit(where), weights, which)
        value = anchor + self.mean + self.unit * offset
        value = jnp.clip(jnp.where(self.whole, value.round(), value), self.low, self.high)
        choice = _pick(self.values[:, None], self._log_chances(outputs, anchor), which)
        return jnp.where(self.still, anchor, jnp.where(self.listed, choice, value))

    def _mean(self, outputs: Array, anchor: Rows) -> Rows:
        weights, centres, _ = self._peaks(outputs)
        places = jnp.clip(anchor + self.mean + self.unit * centres, self.low, self.high)
        return anchor + jnp.sum(jnp.exp(weights) * (places - anchor), axis=0)

    def _is(self, value: Rows) -> Bool[Array, "V B"]:
        return self.values[:, None] == value

    def _standard(self, value: Rows, anchor: Rows) -> Rows:
        return (value - anchor - self.mean) / self.unit

    def _log_chances(self, outputs: Array, anchor: Rows) -> Array:
        logits = outputs + self.staying * self._is(anchor)
        return jax.nn.log_softmax(jnp.where(self.values[:, None] < jnp.inf, logits, FORBIDDEN), 0)

    def _peaks(self, outputs: Array) -> tuple[Array, Array, Array]:
        """Their log-weights, centres and scales. The others are placed from the first."""
        logits, centres, raw = jnp.split(outputs[: 3 * _PEAKS], 3)
        centres += centres[0] * (np.arange(_PEAKS) > 0)[:, None]
        raw = 2 * raw + np.linspace(-2, 0, _PEAKS, dtype=np.float32)[:, None]
        scales = _FINEST / 5 + jnp.exp(jnp.minimum(raw, 0)) + jnp.maximum(raw, 0)
        return jax.nn.log_softmax(logits, 0), centres, scales

    def _width(self, outputs: Array) -> Array:
        """Of a cell, in each peak's scale."""
        cell = jnp.maximum(self.whole / self.unit, _FINEST)
        return cell / self._peaks(outputs)[2]

    def _cell(self, outputs: Array, value: Rows, anchor: Rows) -> tuple[Array, Array, Array]:
        """Each peak's log-weight, and the edges of the value's cell in its scale."""
        weights, centres, scales = self._peaks(outputs)
        middle, half = (self._standard(value, anchor) - centres) / scales, self._width(outputs) / 2
        below = jnp.where(value <= self.low, -_FAR, middle - half)
        return weights, below, jnp.where(value >= self.high, _FAR, middle + half)


def softened(units: Array) -> Array:
    """Large values grow only as their root, so that a rare jump upsets no network."""
    return units * jax.lax.rsqrt(1 + jnp.abs(units) / 2)


def _pick(options: Array, log_chances: Array, uniform: Rows) -> Rows:
    running = jnp.tri(len(log_chances)) @ jnp.exp(log_chances)
    index = jnp.sum(running < uniform * running[-1], axis=0)
    return jnp.where(index == np.arange(len(running))[:, None], options, 0).sum(axis=0)


def _fit_column(
    values: np.ndarray, changes: np.ndarray | None, choices: int | None
) -> tuple[Tree, ...]:
    distinct, repeats = np.unique(values, return_counts=True)
    is_few = choices is None and len(distinct) <= max(min(_FEW, len(values) // _REPEATS), 2)
    ends = distinct[[0, -1]]
    near = np.abs(distinct - ends[:, None]) <= _EDGE * np.ptp(ends)
    piled = near @ repeats > max(_PILED * len(values), 2)
    low, high = np.where(piled, ends, with_margin(*ends))
    whole = not np.any(distinct % 1)
    low, high = (np.floor(low), np.ceil(high)) if whole else (low, high)
    staying, still, moved = 0.0, False, values
    if changes is not None and len(changes):
        left = np.count_nonzero(changes)
        staying, moved = max(np.log((len(changes) - left + 1) / (left + 1)), 0), changes
        still = bool(left < min(_LEARNABLE, len(changes) / 1000))
    listing = distinct if choices or is_few else distinct[:0]
    return listing, staying, *moments(moved), low, high, whole, still
