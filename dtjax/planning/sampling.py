"""Draws tokens by inverting their distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.runtime import kernels
from dtjax.trees import Key


def weights(
    logits: Float[Array, "... V"], temperature: float = 1.0, top_k: int = 0, cutoff: float = 0.0
) -> Float[Array, "... V"]:
    """Unnormalised probabilities, without all but the `top_k` and without the `cutoff` tail."""
    weight = jnp.exp((logits - logits.max(axis=-1, keepdims=True)) / temperature)
    keep = kernels.rank(weight) < top_k if top_k else True
    if cutoff:
        tail = cutoff * weight.sum(axis=-1, keepdims=True)
        keep &= (kernels.mass_up_to(weight) > tail) | (weight == 1)
    return jnp.where(keep, weight, 0)


def sample(
    logits: Float[Array, "... V"],
    uniform: Float[Array, "..."],
    temperature: float = 1.0,
    top_k: int = 0,
    cutoff: float = 0.0,
) -> Int[Array, "..."]:
    """The token at the quantile `uniform`. At temperature 0, the likeliest."""
    if temperature == 0:
        return kernels.argmax(logits)
    count = logits.shape[-1]
    weight = weights(logits, temperature, top_k, cutoff).reshape(-1, count)
    running = kernels.cumsum(weight)
    threshold = uniform.reshape(-1, 1) * running[:, -1:]
    # The last bin that begins by then. Rounding must never land on one without weight.
    begun = (running - weight <= threshold) & (weight > 0)
    token = jnp.max(jnp.where(begun, np.arange(count, dtype=np.float32), 0), axis=-1)
    return token.astype(jnp.int32).reshape(uniform.shape)


def spread_uniforms(key: Key, slots: int, beams: int, children: int) -> Float[Array, "slots B C"]:
    """Uniform draws whose first slot is stratified, so that siblings rarely repeat each other."""
    draws = jax.random.uniform(key, (slots, beams, children))
    return draws.at[0].set((draws[0, :, :1] + np.arange(children) / children) % 1)
