"""Losses that Optax lacks."""

import jax.numpy as jnp
from jaxtyping import Array


def expectile_loss(error: Array, expectile: float) -> Array:
    """`error` is target minus prediction."""
    return jnp.where(error > 0, expectile, 1 - expectile) * error**2
