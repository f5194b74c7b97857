"""Moves the logger's distribution of actions towards better ones, and never out of it.

The aim is the likeliest action under p(a | good) ∝ p(a) exp(worth(a)), where `worth` is an
advantage in units of its own uncertainty.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.nn.heads import FORBIDDEN, ActionHead

REACH = 5.0  # spreads of the logger's that a point may move
RARE = np.log(0.01)  # a choice this much less likely than the likeliest has no support
# A logged choice needs no extrapolation, as a moved point does, so its worth counts for more.
CHOICE_GAIN = 3
_STRIDES = np.linspace(0, 1, 8)[:, None] ** 1.5

# From points, to the worth of each discrete choice with them, or of the points alone.
Table = Callable[[Float[Array, "... C"]], Float[Array, "... K"]]


def worth(head: ActionHead, table: Array, encoded: Array) -> Array:
    """It is linear in the discrete choices, so their probabilities give its mean."""
    return jnp.sum(table * head.split(encoded)[1], -1) if any(head.choices) else table[..., 0]


def supported(logits: Array) -> Array:
    return logits - logits.max(axis=-1, keepdims=True) > RARE


def prior(head: ActionHead, outputs: Array) -> Float[Array, "... K"]:
    """The logger's log-probabilities, without the choices that it all but never makes."""
    chances = head.log_chances(outputs)
    kept = [jnp.where(supported(part), part, FORBIDDEN) for part in head.per_column(chances)]
    return jnp.concatenate([chances[..., :0], *kept], axis=-1)


def held_near(head: ActionHead, logged: Array, spread: Array, outputs: Array) -> Array:
    """Another policy's outputs, within the support of the logger's."""
    (points, logits), centre = head.split(outputs), head.split(logged)[0]
    points = jnp.clip(points, centre - REACH * spread, centre + REACH * spread)
    return jnp.concatenate([points, jnp.where(prior(head, logged) > FORBIDDEN, logits, FORBIDDEN)])


def _largest(values: Array) -> Array:
    """The gradient of `max` is 0 / 0 where the compiler rounds two copies of its input apart."""
    return jnp.take_along_axis(values, values.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]


def tilted(
    head: ActionHead,
    outputs: Array,
    spread: Array,
    table: Table,
    hint: Array | None = None,
    explores: Table | None = None,
) -> Float[Array, " size"]:
    """The outputs of one step.

    It tries the way to another policy's outputs, the `hint`. Given a table that it
    `explores`, it also tries points up that one's slope, and every supported choice.
    """
    centre, logits = head.split(outputs)[0], prior(head, outputs)
    if hint is not None and explores is None:
        either = head.encode(head.likeliest(hint)) + head.encode(head.likeliest(outputs))
        logits = jnp.where(head.split(either)[1] > 0, logits, FORBIDDEN)

    def merit(points: Array, table: Table = table) -> tuple[Array, Array]:
        worths = table(points)
        if not any(head.choices):
            return worths[..., 0], jnp.zeros((*points.shape[:-1], 0))
        favoured = logits + CHOICE_GAIN * worths
        best = sum(map(_largest, head.per_column(favoured)))
        return jnp.asarray(best) / CHOICE_GAIN, favoured

    if not head.points:
        return merit(centre)[1]
    moves, costs = [], []  # in spreads, and in log-probability
    if explores:
        slope = spread * jax.grad(lambda points: merit(points, explores)[0])(centre)
        move = _STRIDES * REACH * slope / (jnp.abs(slope).max() + 1e-20)
        moves.append((jnp.clip(centre + spread * move, -1, 1) - centre) / spread)
        costs.append(jnp.square(moves[0]).sum(axis=-1) / 2)
    if hint is not None:  # its own training has paid for leaving the log
        way = (head.split(hint)[0] - centre) / spread
        moves.append(jnp.linspace(0, 1, 3)[:, None] * way)
        costs.append(1e-3 * jnp.arange(3))
    points = centre + spread * jnp.concatenate(moves)
    merits, logits = merit(points)
    chosen = jnp.argmax(merits - jnp.concatenate(costs))
    return jnp.concatenate([points[chosen], logits[chosen]])
