"""The Decision Transformer's network."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dtjax.agents.dt.settings import DT
from dtjax.data.spaces import Flat
from dtjax.data.windows import visible
from dtjax.nn.encoders import ObservationEncoder
from dtjax.nn.layers import MLP, NO_DROPOUT, Dense, Dropout, LayerNorm
from dtjax.nn.transformer import Transformer, distances_between


class DecisionNetwork(nn.Module):
    """Reads (return-to-go, state, action) per step, and predicts each action at its state token."""

    config: DT
    outputs: int
    longest: int  # later timesteps look like the last one that the data has
    spreads: int = 0  # outputs after the others, which take no gradient from them

    def setup(self) -> None:
        config, width = self.config, self.config.width
        self.tokens_per_step = 3 if config.reads_return else 2
        relative = config.positions == "relative"
        self.encoder = ObservationEncoder(width)
        self.embed_return = Dense(width, gain=0.5)
        self.embed_gap = Dense(width, gain=0.5)
        self.embed_action = Dense(width, gain=0.5)
        if relative:
            self.embed_progress = Dense(width, gain=0.5)
        else:
            self.timesteps = self.param(
                "timesteps", nn.initializers.normal(0.02), (self.longest, width)
            )
        self.norm = LayerNorm()
        self.transformer = Transformer(config, relative * self.tokens_per_step * config.context)
        self.head = Dense(self.outputs, gain=0.1)
        self.return_head = MLP([width, width], 1)
        self.spread_head = MLP([max(width // 2, 1)], self.spreads)
        if config.spread and config.reads_return:
            self.unasked = self.param("unasked", nn.initializers.normal(0.5), (width,))

    def _embed_time(self, timestep: Int[Array, "..."]) -> Array:
        timestep = jnp.clip(timestep, 0, self.longest - 1)
        if self.config.positions == "table":
            return self.timesteps[timestep]
        return self.embed_progress(2 * timestep[..., None] / self.longest - 1)

    def embed_states(self, observation: Flat) -> Float[Array, "... D"]:
        """Apart from the rest, so that acting encodes each image once."""
        return self.encoder(observation)

    def predict_return(self, states: Float[Array, "... D"], timestep: Int[Array, "..."]) -> Array:
        return self.return_head(states + self._embed_time(timestep))[..., 0]

    def __call__(
        self,
        returns: Float[Array, "B T"] | None,
        states: Float[Array, "B T D"],
        actions: Float[Array, "B T A"],
        timestep: Int[Array, "B T"],
        last_only: bool = False,
        dropout: Dropout = NO_DROPOUT,
        asked: Bool[Array, "B 1 1"] | None = None,
    ) -> Float[Array, "B T outputs"]:
        """Steps with a negative timestep, or from an earlier episode, influence nothing.

        The returns are hidden from rows that are not `asked`, and from all if they are None.
        """
        time, per_step = self._embed_time(timestep), self.tokens_per_step

        def given(embedded: Array, otherwise: Array | float) -> Array:
            return embedded if asked is None else jnp.where(asked, embedded, otherwise)

        if self.config.predicts_return and returns is not None:
            # What the action can change is the return's gap to what the state promises. Given
            # that directly, the network learns to follow a request many times sooner.
            gap = returns - jax.lax.stop_gradient(self.predict_return(states, timestep))
            states += given(self.embed_gap(gap[..., None]), 0.0)
        parts = [states + time, self.embed_action(actions) + time]
        if per_step == 3:
            token = unasked = getattr(self, "unasked", 0.0)
            if returns is not None:
                token = given(self.embed_return(returns[..., None]), unasked)
            parts.insert(0, token + time)
        x = jnp.concatenate(parts, axis=-1).reshape(len(states), -1, self.config.width)
        tokens = x.shape[1]
        distance = distances_between(tokens)
        steps = visible(timestep, self.config.context)
        mask = steps.repeat(per_step, axis=1).repeat(per_step, axis=2) & (distance >= 0)
        read = np.s_[-2:-1] if last_only else np.s_[per_step - 2 :: per_step]
        x, _ = self.transformer(dropout(self.norm(x)), mask, distance, read=read, dropout=dropout)
        if not self.spreads:
            return self.head(x)
        return jnp.concatenate([self.head(x), self.spread_head(jax.lax.stop_gradient(x))], axis=-1)
