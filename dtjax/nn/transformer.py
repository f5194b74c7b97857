"""The one transformer that DT and both TT networks use."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dtjax.nn.layers import NO_DROPOUT, Dense, Dropout, LayerNorm
from dtjax.runtime import kernels
from dtjax.settings import Architecture

EVERY = slice(None)
_ACTIVATIONS = {"relu": nn.relu, "gelu": nn.gelu, "gelu_erf": lambda x: nn.gelu(x, False)}


class LayerCache(NamedTuple):
    keys: Float[Array, "B heads head_width K"]  # transposed: a paper-size plan gains a tenth
    values: Float[Array, "B heads K head_width"]


Cache = tuple[LayerCache, ...]
TOKEN_AXES = LayerCache._make([3, 2])


def last_tokens(cache: Cache, count: int, room: int = 0) -> Cache:
    """The newest `count` entries of a cache, followed by `room` empty ones."""

    def crop(array: Array, axis: int) -> Array:
        padding = [(0, 0, 0)] * array.ndim
        padding[axis] = count - array.shape[axis], room, 0
        return jax.lax.pad(array, 0.0, padding)

    return tuple(jax.tree.map(crop, layer, TOKEN_AXES) for layer in cache)


def attend(queries: Array, cache: LayerCache, bias: Array, dropout: Dropout) -> Array:
    """[B, heads, Q, head_width]. `bias` is added to the scores, and also masks."""
    if bias.ndim == 5:
        return _attend_in_bands(queries, cache, bias, dropout)

    def attention(queries: Array, bias: Array) -> Array:
        scores = jnp.einsum("bhqd,bhdk->bhqk", queries * queries.shape[-1] ** -0.5, cache.keys)
        return jnp.einsum("bhqk,bhkd->bhqd", dropout(jax.nn.softmax(scores + bias)), cache.values)

    return kernels.by_query(attention, queries, bias)


def _attend_in_bands(
    queries: Array, cache: LayerCache, bias: Float[Array, "B heads T P W"], dropout: Dropout
) -> Array:
    """Each of T steps of P tokens reads only the last W tokens up to its own end."""
    steps, size, seen = bias.shape[2:]

    def as_heads(array: Array) -> Array:
        return array.reshape(len(array), -1, *array.shape[3:])

    def bands(tokens: Array) -> Array:
        by_step = tokens.reshape(*tokens.shape[:2], steps, size, -1)
        padded = jnp.pad(by_step, [(0, 0), (0, 0), (seen // size - 1, 0), (0, 0), (0, 0)])
        shifted = [padded[:, :, start : start + steps] for start in range(seen // size)]
        return as_heads(jnp.concatenate(shifted, axis=3))

    banded = LayerCache(bands(cache.keys.mT).mT, bands(cache.values))
    by_step = queries.reshape(len(queries), -1, size, queries.shape[-1])
    return attend(by_step, banded, as_heads(bias), dropout).reshape(queries.shape)


class Block(nn.Module):
    """A pre-norm GPT block."""

    shape: Architecture

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "B Q D"],
        bias: Array,
        cache: LayerCache | None,
        offset: Array | int,
        read: slice,
        dropout: Dropout,
    ) -> tuple[Array, LayerCache]:
        width, heads = self.shape.width, self.shape.heads
        residual_gain = (2 * self.shape.layers) ** -0.5

        def dense(name: str, inputs: int, outputs: int, gain: float = 1) -> kernels.Affine:
            return Dense(outputs, self.shape.precision, gain, name=name).weights(inputs)

        def by_head(tokens: Array) -> Array:
            return tokens.reshape(*tokens.shape[:2], heads, -1).swapaxes(1, 2)

        def write(old: Array, new: Array, axis: int) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new, offset, axis)

        query, key, value, mix = kernels.attention_layers(
            dense("query", width, width),
            dense("key", width, width),
            dense("value", width, width),
            dense("mix", width, width, residual_gain),
            heads,
        )
        normed = LayerNorm(name="attention_norm")(x)
        fresh = LayerCache(by_head(key(normed)).mT, by_head(value(normed)))
        cache = fresh if cache is None else jax.tree.map(write, cache, fresh, TOKEN_AXES)
        mixed = attend(by_head(query(normed[:, read])), cache, bias[..., read, :], dropout)
        x = x[:, read]
        x += dropout(mix(mixed.swapaxes(1, 2).reshape(x.shape)))

        expand = dense("expand", width, 4 * width)
        contract = dense("contract", 4 * width, width, residual_gain)
        normed, activation = LayerNorm(name="mlp_norm")(x), _ACTIVATIONS[self.shape.activation]
        return x + dropout(kernels.feed_forward(normed, expand, activation, contract)), cache


class Transformer(nn.Module):
    """Blocks with a learned bias per distance, so that a window's place in time does not matter."""

    shape: Architecture
    distances: int  # how many distances have a bias; 0 for none

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "B Q D"],
        mask: Bool[Array, "#B Q K"] | Bool[Array, "#B T P W"],
        distance: Array | np.ndarray,
        cache: Cache | None = None,
        offset: Array | int = 0,
        read: slice = EVERY,
        dropout: Dropout = NO_DROPOUT,
    ) -> tuple[Array, Cache]:
        """Outputs for the tokens in `read`, and every layer's keys and values.

        With a cache, the new tokens are written into it at `offset` and attend to all of it.
        The last layer computes only the tokens that are read. A mask of four axes is for
        attention in bands, whose cost grows only in proportion to the number of steps.
        """
        layers, heads = self.shape.layers, self.shape.heads
        blocked = jnp.where(mask, 0.0, -1e30)[:, None]
        biases = jnp.zeros((layers, 1, 1, 1))
        if self.distances:
            table = self.param("bias", nn.initializers.zeros, (layers, heads, self.distances))
            biases = table[:, :, distance.clip(0, self.distances - 1)]
        caches = []
        for layer in range(layers):
            x, layer_cache = Block(self.shape, name=f"block_{layer}")(
                x,
                blocked + biases[layer],
                cache[layer] if cache else None,
                offset,
                read if layer == layers - 1 else EVERY,
                dropout,
            )
            caches.append(layer_cache)
        return LayerNorm(name="norm")(x), tuple(caches)


def distances_between(tokens: int) -> np.ndarray:
    """[Q, K]: how far each key lies before each query."""
    return np.subtract.outer(np.arange(tokens), np.arange(tokens))
