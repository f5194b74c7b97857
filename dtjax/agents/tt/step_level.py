"""The step-level Trajectory Transformer: the transformer runs once per step.

Its input at a step is that step's state with the previous action and reward. A light head then
draws the action, the outcome and the next state, token by token: every token drawn adds to one
running hidden layer, and every slot has its own output layer.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.agents.tt.network import (
    REWARD,
    VALUE,
    Logits,
    Outcome,
    TrajectoryNetwork,
    Window,
    previous,
)
from dtjax.data.windows import visible
from dtjax.nn.layers import NO_DROPOUT, Dense, Dropout
from dtjax.nn.transformer import EVERY, Cache, Transformer, distances_between, last_tokens
from dtjax.runtime import kernels
from dtjax.trees import take


class Cursor(NamedTuple):
    hidden: Float[Array, "B C head_width"]
    anchor: Float[Array, "B P"]  # where each slot's distribution is centred, before the head
    cache: Cache  # the last `band` steps
    age: Int[Array, " B"]
    goal: Float[Array, "B 1 #D"]


class _Slot(NamedTuple):
    """The head's weights for a slot, or for all of them along a leading axis."""

    token_kernel: Float[Array, "F head_width"]  # what the slot's token adds to the hidden layer
    shift: Float[Array, " head_width"]
    kernel: Float[Array, "head_width F+1"]
    curve_bias: Float[Array, " F+1"]
    bin_bias: Float[Array, " V"]
    centres: Float[Array, " V"]  # each bin's first feature
    cosines: Float[Array, "F-1 V"]  # and its others

    def logits(self, hidden: Array, anchor: Array | float = 0.0) -> Float[Array, "... V"]:
        """A peak of free position and sharpness, plus cosines, which can form further modes.

        This needs a sixth of the arithmetic of one free logit per bin, and learns sooner.
        """
        curve = nn.relu(hidden + self.shift) @ self.kernel + self.curve_bias
        position = curve[..., :1] + anchor
        sharpness = jnp.exp(jnp.minimum(curve[..., 1:2], 8))
        peak = -jnp.sqrt(1 + jnp.square(sharpness * (self.centres - position)))
        return peak + (curve[..., 2:] @ self.cosines + self.bin_bias)


class StepLevel(TrajectoryNetwork):
    def setup(self) -> None:
        super().setup()
        config, (slots, bins, features) = self.config, self.features.shape
        hidden = config.head_width
        zeros = nn.initializers.zeros
        normal = nn.initializers.normal
        self.embed = Dense(config.width, config.precision)
        self.transformer = Transformer(config, config.band)
        self.to_head = Dense(hidden, config.precision)
        self.ending = Dense(1, gain=0.1)
        self.head = _Slot(
            self.param("token_kernel", normal(0.1), (slots, features, hidden)),
            self.param("shift", zeros, (slots, hidden)),
            self.param("curve_kernel", normal(0.002), (slots, hidden, features + 1)),
            self.param("curve_bias", zeros, (slots, features + 1)),
            self.param("bin_bias", zeros, (slots, bins)),
            self.features[..., 0],
            self.features[..., 1:].mT,
        )

    def __call__(self, window: Window, dropout: Dropout = NO_DROPOUT) -> Logits:
        hidden, _ = self._trunk(window, EVERY, dropout)
        features = jnp.moveaxis(self._features(window.tokens), 2, 0)

        def teach(hidden: Array, step: tuple[_Slot, Array, Array]) -> tuple[Array, Array]:
            slot, fed, anchor = step
            return hidden + fed @ slot.token_kernel, slot.logits(hidden, anchor)

        actions, states = np.s_[self.states : self.slots - 1], np.s_[: self.states]
        given = take(self.head, actions), features[actions], jnp.zeros(self.actions)
        hidden, action = kernels.scan_slots(teach, hidden, given)
        rewarded = hidden[:, :-1] + features[-1, :, :-1] @ self.head.token_kernel[REWARD]
        given = take(self.head, states), features[states, :, 1:], features[states, :, :-1, :1]
        return Logits(kernels.scan_slots(teach, rewarded, given)[1], action, self._outcome(hidden))

    def prefill(self, window: Window) -> Cursor:
        """The cursor at the state of the window's last step."""
        hidden, cache = self._trunk(window, np.s_[-1:], NO_DROPOUT)
        cache = last_tokens(cache, self.config.band)
        anchor = self._anchor(self._features(window.tokens[:, -1]))
        return Cursor(hidden, anchor, cache, window.age[:, -1], self.goal_input(window)[:, -1:])

    def fork(self, cursor: Cursor, children: int) -> Cursor:
        return cursor._replace(hidden=cursor.hidden.repeat(children, axis=1))

    def slot_logits(self, cursor: Cursor, slot: Array) -> Float[Array, "B C V"]:
        return take(self.head, slot).logits(cursor.hidden, cursor.anchor[:, slot, None, None])

    def feed(self, cursor: Cursor, slot: Array | int, token: Int[Array, "B C"]) -> Cursor:
        added = self.features[slot, token] @ self.head.token_kernel[slot]
        return cursor._replace(hidden=kernels.accumulate(cursor.hidden, added))

    def outcome(self, cursor: Cursor) -> Outcome:
        return self._outcome(cursor.hidden)

    def select(self, cursor: Cursor, parent: Array, child: Array, reward: Array) -> Cursor:
        """Keeps the given branches, and feeds their reward tokens."""
        kept = Cursor(cursor.hidden[parent, child, None], *take(cursor[1:], parent))
        return self.feed(kept, self.slots - 1, reward[:, None])

    def enter(self, cursor: Cursor, tokens: Int[Array, "B P"]) -> Cursor:
        """Takes the new state's tokens, with the action and reward that led to it."""
        band, age, features = self.config.band, cursor.age + 1, self._features(tokens)
        x = self.embed(features.reshape(len(tokens), 1, -1)) + cursor.goal
        distance = distances_between(band)[-1:]
        cache = last_tokens(cursor.cache, band - 1, room=1)
        x, cache = self.transformer(x, age[:, None, None] >= distance, distance, cache, band - 1)
        return Cursor(self.to_head(x), self._anchor(features), cache, age, cursor.goal)

    def _features(self, tokens: Int[Array, "... P"]) -> Float[Array, "... P F"]:
        return self.features[np.arange(self.slots), tokens]

    def _anchor(self, features: Float[Array, "B P F"]) -> Float[Array, "B P"]:
        """The next state is predicted as a change from this one."""
        return jnp.where(np.arange(self.slots) < self.states, features[..., 0], 0)

    def _outcome(self, hidden: Array) -> Outcome:
        reward, value = take(self.head, REWARD), take(self.head, VALUE)
        ending = self.ending(nn.relu(hidden + value.shift))[..., 0]
        return Outcome(reward.logits(hidden), value.logits(hidden), ending)

    def _trunk(self, window: Window, read: slice, dropout: Dropout) -> tuple[Array, Cache]:
        features, age = self._features(window.tokens), window.age
        earlier = jnp.where(age[..., None, None] > 0, previous(features[:, :, self.states :]), 0)
        inputs = jnp.concatenate([features[:, :, : self.states], earlier], axis=2)
        x = dropout(self.embed(inputs.reshape(*age.shape, -1)) + self.goal_input(window))
        mask = visible(age, self.config.band)
        distance = distances_between(age.shape[1])
        x, cache = self.transformer(x, mask, distance, read=read, dropout=dropout)
        return self.to_head(x), cache
