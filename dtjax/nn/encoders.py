"""Embeds observations: a linear layer for vectors and a convolution stem per image."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from dtjax.data.spaces import Flat
from dtjax.nn.layers import Dense, LayerNorm
from dtjax.runtime import kernels


class ImageStem(nn.Module):
    """DQN's stem for images of 64 pixels and more, and a finer one below that."""

    width: int

    @nn.compact
    def __call__(self, image: UInt8[Array, "... height width channels"]) -> Float[Array, "... D"]:
        batch, large = image.shape[:-3], min(image.shape[-3:-1]) >= 64
        x = image.reshape(-1, *image.shape[-3:]).astype(jnp.float32) / 255
        stages = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 3, 2), (32, 3, 2)]
        for channels, size, stride in stages:
            if not large:
                x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
            x = kernels.convolve(
                x, Dense(channels).weights(size * size * x.shape[-1]), size, stride
            )
            # Normalised and leaky, as plain ReLUs all die while the signal is still weak.
            x = nn.leaky_relu(LayerNorm()(x), 0.1)
        # Most pixels never change, so without the norm an image would be faint beside other inputs.
        return LayerNorm()(Dense(self.width)(x.reshape(*batch, -1)))


class ObservationEncoder(nn.Module):
    width: int

    @nn.compact
    def __call__(self, observation: Flat) -> Float[Array, "... D"]:
        parts = [ImageStem(self.width)(image) for image in observation.images]
        if observation.vector.shape[-1]:
            parts.append(Dense(self.width, name="vector")(observation.vector))
        return sum(parts[1:], parts[0])
