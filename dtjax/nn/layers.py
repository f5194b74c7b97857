"""Small layers, written for what XLA compiles well."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax import hardware
from dtjax.base import Key


def _mix(bits: Array) -> Array:
    bits = bits * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


class Dropout:
    """Dropout for one forward pass, with a key per row. Without keys it does nothing.

    Masks are hashes of each element's index. They fuse into the neighbouring arithmetic, where
    drawing from JAX's generator would take a fifth of a CPU training step.
    """

    def __init__(self, rate: float = 0.0, keys: Key | None = None) -> None:
        self._rate, self._seeds = rate, None
        if rate and keys is not None:
            self._seeds = jax.vmap(lambda key: jax.random.bits(key, dtype=jnp.uint32))(keys)

    def __call__(self, x: Float[Array, "B ..."]) -> Array:
        if self._seeds is None:
            return x
        self._seeds = _mix(self._seeds + np.uint32(1))
        index = jax.lax.iota(jnp.uint32, x.size // len(x)).reshape(x.shape[1:])
        seeds = jnp.expand_dims(self._seeds, range(1, x.ndim))
        keep = _mix(index + seeds) >= np.uint32(self._rate * 2**32)
        return jnp.where(keep, x * (1 / (1 - self._rate)), 0)


NO_DROPOUT = Dropout()


class Affine(NamedTuple):
    kernel: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __call__(self, x: Array, precision: str = "float32") -> Array:
        """Multiplies in `precision`, as one plain matrix product. The result is float32."""
        rows = x.reshape(math.prod(x.shape[:-1]), len(self.kernel)).astype(precision)
        y = jnp.dot(rows, self.kernel.astype(precision), preferred_element_type=jnp.float32)
        return (y + self.bias).reshape(*x.shape[:-1], len(self.bias))

    def then(self, kernel: Array, bias: Array | float = 0.0) -> "Affine":
        return Affine(self.kernel @ kernel, self.bias @ kernel + bias)


def feed_forward(
    x: Array, first: Affine, activation: Callable[[Array], Array], second: Affine, precision: str
) -> Array:
    """`second(activation(first(x)))`, summed over as many slices of the hidden layer as suit."""
    hidden, total = len(first.bias), second.bias
    size = math.ceil(hidden / hardware.product_parts(x.size * hidden))
    for start in range(0, hidden, size):
        part = np.s_[start : start + size]
        units = activation(Affine(first.kernel[:, part], first.bias[part])(x, precision))
        total += Affine(second.kernel[part], jnp.zeros_like(second.bias))(units, precision)
    return total


class Dense(nn.Module):
    features: int
    precision: str = "float32"
    gain: float = 1.0

    @nn.compact
    def weights(self, inputs: int) -> Affine:
        spread = self.gain / math.sqrt(max(inputs, 1))
        kernel = self.param("kernel", nn.initializers.normal(spread), (inputs, self.features))
        return Affine(kernel, self.param("bias", nn.initializers.zeros, (self.features,)))

    def __call__(self, x: Array) -> Array:
        return self.weights(x.shape[-1])(x, self.precision)


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (width,))
        bias = self.param("bias", nn.initializers.zeros, (width,))
        mean = x.mean(axis=-1, keepdims=True)
        variance = jnp.maximum(jnp.square(x).mean(axis=-1, keepdims=True) - mean**2, 0)
        return (x - mean) * jax.lax.rsqrt(variance + 1e-5) * scale + bias


class MLP(nn.Module):
    hidden: Sequence[int]
    outputs: int
    normalise: bool = False

    @nn.compact
    def __call__(self, x: Any) -> Array:
        for width in self.hidden:
            x = Dense(width)(x)
            x = nn.relu(LayerNorm()(x) if self.normalise else x)
        return Dense(self.outputs, gain=0.1)(x)
