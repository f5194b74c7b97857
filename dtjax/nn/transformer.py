"""The one transformer that DT and both TT networks use."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dtjax.nn.layers import NO_DROPOUT, Dense, Dropout, LayerNorm, feed_forward
from dtjax.settings import Architecture

EVERY = slice(None)
_FEW_KEYS = 8  # up to here, products written as sums fuse and beat the library's
_ACTIVATIONS = {"relu": nn.relu, "gelu": nn.gelu, "gelu_erf": lambda x: nn.gelu(x, False)}


class LayerCache(NamedTuple):
    keys: Float[Array, "B heads head_width K"]  # transposed, as a CPU then reads them faster
    values: Float[Array, "B heads K head_width"]


Cache = tuple[LayerCache, ...]
TOKEN_AXES = LayerCache._make([3, 2])


def last_tokens(cache: Cache, count: int, room: int = 0) -> Cache:
    """The newest `count` entries of a cache, followed by `room` empty ones."""

    def crop(array: Array, axis: int) -> Array:
        padding = [
            (count - array.shape[axis], room, 0) if a == axis else (0, 0, 0) for a in range(4)
        ]
        return jax.lax.pad(array, 0.0, padding)

    return tuple(jax.tree.map(crop, layer, TOKEN_AXES) for layer in cache)


def attend(queries: Array, cache: LayerCache, bias: Array, dropout: Dropout) -> Array:
    """[B, heads, Q, head_width]. `bias` is added to the scores, and also masks."""
    if bias.ndim == 5:
        return _attend_in_bands(queries, cache, bias, dropout)
    count = queries.shape[2]
    if 1 < count <= 4:  # on CPU, a few matrix-vector products beat one tiny matrix product
        parts = [slice(index, index + 1) for index in range(count)]
        rows = [attend(queries[:, :, part], cache, bias[..., part, :], dropout) for part in parts]
        return jnp.concatenate(rows, axis=2)
    product = _row_product if count == 1 and bias.shape[-1] <= _FEW_KEYS else _product
    scores = product(queries * queries.shape[-1] ** -0.5, cache.keys) + bias
    return product(dropout(jax.nn.softmax(scores)), cache.values)


def _product(rows: Array, matrix: Array) -> Array:
    return jnp.einsum("bhqn,bhnm->bhqm", rows, matrix)


def _row_product(row: Array, matrix: Array) -> Array:
    return jnp.sum(row.mT * matrix, axis=-2, keepdims=True)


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
        width = self.shape.width
        heads = self.shape.heads
        precision = self.shape.precision
        gain = (2 * self.shape.layers) ** -0.5

        query, key, value, mix = (
            Dense(width, gain=gain if name == "mix" else 1, name=name).weights(width)
            for name in ("query", "key", "value", "mix")
        )

        def by_head(tokens: Array) -> Array:
            return tokens.reshape(*tokens.shape[:2], heads, -1).swapaxes(1, 2)

        keys = values = normed = LayerNorm(name="attention_norm")(x)
        if heads == 1:
            # With one head, the key and value projections fold into the other two: half the work.
            # Softmax ignores the key's bias. The value's bias escapes attention dropout.
            query, mix = query.then(key.kernel.T), value.then(*mix)
        else:
            keys, values = key(normed, precision), value(normed, precision)
        fresh = LayerCache(by_head(keys).mT, by_head(values))
        if cache is not None:
            fresh = jax.tree.map(
                lambda old, new, axis: jax.lax.dynamic_update_slice_in_dim(old, new, offset, axis),
                cache,
                fresh,
                TOKEN_AXES,
            )
        x = x[:, read]
        queries = by_head(query(normed[:, read], precision))
        mixed = attend(queries, fresh, bias[..., read, :], dropout)
        x += dropout(mix(mixed.swapaxes(1, 2).reshape(x.shape), precision))
        expand = Dense(4 * width, name="expand").weights(width)
        contract = Dense(width, gain=gain, name="contract").weights(4 * width)
        normed = LayerNorm(name="mlp_norm")(x)
        activation = _ACTIVATIONS[self.shape.activation]
        return x + dropout(feed_forward(normed, expand, activation, contract, precision)), fresh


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
