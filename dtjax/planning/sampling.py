"""Draws tokens by inverting their distribution. Nothing is sorted, as sorts are slow on CPU."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.base import Key


def likeliest(logits: Float[Array, "... V"]) -> Int[Array, "..."]:
    """`argmax`, as two plain reductions: those vectorise, and XLA's own does not."""
    count = logits.shape[-1]
    best = logits >= logits.max(axis=-1, keepdims=True)
    first = jnp.max(jnp.where(best, np.arange(count, 0, -1, dtype=np.float32), 1), axis=-1)
    return count - first.astype(jnp.int32)


def weights(
    logits: Float[Array, "... V"], temperature: float = 1.0, top_k: int = 0, cutoff: float = 0.0
) -> Float[Array, "... V"]:
    """Unnormalised probabilities, without all but the `top_k` and without the `cutoff` tail."""
    weight = jnp.exp((logits - logits.max(axis=-1, keepdims=True)) / temperature)
    if not top_k and not cutoff:
        return weight
    others, own = weight[..., None, :], weight[..., :, None]
    keep = jnp.ones(weight.shape, bool)
    if top_k:
        earlier = np.tri(weight.shape[-1], k=-1, dtype=bool)  # breaks ties
        keep &= jnp.sum((others > own) | ((others == own) & earlier), axis=-1) < top_k
    if cutoff:
        mass_up_to = jnp.sum(jnp.where(others <= own, others, 0), axis=-1)
        keep &= (mass_up_to > cutoff * weight.sum(axis=-1, keepdims=True)) | (weight == 1)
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
        return likeliest(logits)
    count = logits.shape[-1]
    weight = weights(logits, temperature, top_k, cutoff).reshape(-1, count)
    running = jnp.dot(weight, np.tri(count, dtype=np.float32).T, precision="highest")
    threshold = uniform.reshape(-1, 1) * running[:, -1:]
    # Rounding must never land on a bin without weight.
    reached = (running >= threshold) & (weight > 0)
    nearest = jnp.where(reached, jnp.inf, jnp.where(weight > 0, running, -1))
    return likeliest(nearest).reshape(uniform.shape)


def spread_uniforms(key: Key, slots: int, beams: int, children: int) -> Float[Array, "slots B C"]:
    """Uniform draws whose first slot is stratified, so that siblings rarely repeat each other."""
    draws = jax.random.uniform(key, (slots, beams, children))
    return draws.at[0].set((draws[0, :, :1] + np.arange(children) / children) % 1)
