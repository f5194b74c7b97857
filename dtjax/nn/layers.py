"""Small layers."""

import functools
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.runtime import kernels
from dtjax.runtime.kernels import Affine
from dtjax.trees import Key

LayerNorm = functools.partial(nn.LayerNorm, epsilon=1e-5)


class Dropout:
    """Dropout for one forward pass. Without keys it does nothing.

    Unlike Flax's, it has a key per row, so that no row depends on how its batch is shared out.
    """

    def __init__(self, rate: float = 0.0, keys: Key | None = None) -> None:
        self._rate, self._seeds = rate, None
        if rate and keys is not None:
            self._seeds = jax.vmap(lambda key: jax.random.bits(key, dtype=jnp.uint32))(keys)

    def __call__(self, x: Float[Array, "B ..."]) -> Array:
        if self._seeds is None:
            return x
        self._seeds = kernels.scramble(self._seeds + np.uint32(1))
        keep = kernels.bernoulli(self._seeds, self._rate, x.shape[1:])
        return jnp.where(keep, x * (1 / (1 - self._rate)), 0)


NO_DROPOUT = Dropout()


class Dense(nn.Module):
    """Flax's layer, on `kernels.matmul`, with weights that other kernels can take."""

    features: int
    precision: str = "float32"
    gain: float = 1.0

    @nn.compact
    def weights(self, inputs: int) -> Affine:
        spread = self.gain / math.sqrt(max(inputs, 1))
        kernel = self.param("kernel", nn.initializers.normal(spread), (inputs, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return Affine(kernel, bias, self.precision)

    def __call__(self, x: Array) -> Array:
        return self.weights(x.shape[-1])(x)


class MLP(nn.Module):
    hidden: Sequence[int]
    outputs: int
    normalise: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.hidden:
            x = Dense(width)(x)
            x = nn.relu(LayerNorm()(x) if self.normalise else x)
        return Dense(self.outputs, gain=0.1)(x)
