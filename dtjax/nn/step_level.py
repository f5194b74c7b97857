"""The step-level Trajectory Transformer: the transformer runs once per step.

Its input at a step is that step's state with the previous action and reward. A light head then
draws the action, the outcome and the next state, token by token: every token drawn adds to one
running hidden layer, and every slot has its own output layer.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.data.windows import take, visible
from dtjax.nn.layers import NO_DROPOUT, Dense, Dropout
from dtjax.nn.trajectory import Logits, Outcome, TrajectoryNetwork, Window, previous, project
from dtjax.nn.transformer import EVERY, Cache, Transformer, distances_between


class Cursor(NamedTuple):
    hidden: Float[Array, "B C head_width"]
    cache: Cache  # the last `band` steps
    age: Int[Array, " B"]
    goal: Float[Array, "B 1 #D"]


class StepLevel(TrajectoryNetwork):
    @property
    def head_inputs(self) -> int:
        return self.config.head_width

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.embed = Dense(config.width, config.precision)
        self.transformer = Transformer(config, config.band)
        self.to_head = Dense(config.head_width, config.precision)
        shape = self.slots, self.features.shape[-1], config.head_width
        self.token_kernel = self.param("token_kernel", nn.initializers.normal(0.1), shape)
        self.slot_shift = self.param("slot_shift", nn.initializers.zeros, (self.slots, shape[-1]))

    def __call__(self, window: Window, dropout: Dropout = NO_DROPOUT) -> Logits:
        hidden, _ = self._trunk(window, EVERY, dropout)
        features = jnp.moveaxis(self._features(window.tokens), 2, 0)

        def teach(hidden: Array, slots: slice, fed: Array) -> tuple[Array, Array]:
            def one(hidden: Array, slot: tuple[Array, ...]) -> tuple[Array, Array]:
                return hidden + project(*slot[:2]), _slot_logits(hidden, *slot[2:])

            weights = self.token_kernel, self.slot_shift, self.slot_kernel, self.slot_bias
            return jax.lax.scan(one, hidden, (fed, *take(weights, slots)))

        actions, states = np.s_[self.states : self.slots - 1], np.s_[: self.states]
        hidden, action = teach(hidden, actions, features[actions])
        rewarded = hidden[:, :-1] + project(features[-1, :, :-1], self.token_kernel[-1])
        _, state = teach(rewarded, states, features[states, :, 1:])
        return Logits(state, action, self._outcome(hidden))

    def prefill(self, window: Window, children: int) -> Cursor:
        """The cursor at the state of the window's last step."""
        hidden, cache = self._trunk(window, np.s_[-1:], NO_DROPOUT)
        cache = take(cache, np.s_[:, :, -self.config.band :])
        return Cursor(hidden, cache, window.age[:, -1], self.goal_input(window)[:, -1:])

    def fork(self, cursor: Cursor, children: int) -> Cursor:
        return cursor._replace(hidden=cursor.hidden.repeat(children, axis=1))

    def slot_logits(self, cursor: Cursor, slot: Array) -> Float[Array, "B C V"]:
        weights = take((self.slot_shift, self.slot_kernel, self.slot_bias), slot)
        return _slot_logits(cursor.hidden, *weights)

    def feed(self, cursor: Cursor, slot: Array | int, token: Int[Array, "B C"]) -> Cursor:
        added = project(self.features[slot, token], self.token_kernel[slot])
        return cursor._replace(hidden=cursor.hidden + added)

    def outcome(self, cursor: Cursor) -> Outcome:
        return self._outcome(cursor.hidden)

    def select(self, cursor: Cursor, parent: Array, child: Array, reward: Array) -> Cursor:
        """Keeps the given branches, and feeds their reward tokens."""
        kept = Cursor(cursor.hidden[parent, child, None], *take(cursor[1:], parent))
        return self.feed(kept, self.slots - 1, reward[:, None])

    def enter(self, cursor: Cursor, tokens: Int[Array, "B P"]) -> Cursor:
        """Takes the new state's tokens, with the action and reward that led to it."""
        band, age = self.config.band, cursor.age + 1
        x = self.embed(self._features(tokens).reshape(len(tokens), 1, -1)) + cursor.goal
        distance = distances_between(band)[-1:]
        cache = jax.tree.map(lambda steps: jnp.roll(steps, -1, axis=2), cursor.cache)
        x, cache = self.transformer(x, distance <= age[:, None, None], distance, cache, band - 1)
        return Cursor(self.to_head(x), cache, age, cursor.goal)

    def _features(self, tokens: Int[Array, "... P"]) -> Float[Array, "... P F"]:
        return self.features[np.arange(self.slots), tokens]

    def _outcome(self, hidden: Array) -> Outcome:
        return self.read_outcome(nn.relu(hidden + self.slot_shift[-1]))

    def _trunk(self, window: Window, read: slice, dropout: Dropout) -> tuple[Array, Cache]:
        features, age = self._features(window.tokens), window.age
        earlier = jnp.where(age[..., None, None] > 0, previous(features[:, :, self.states :]), 0)
        inputs = jnp.concatenate([features[:, :, : self.states], earlier], axis=2)
        x = dropout(self.embed(inputs.reshape(*age.shape, -1)) + self.goal_input(window))
        mask, distance = visible(age, self.config.band), distances_between(age.shape[1])
        x, cache = self.transformer(x, mask, distance, read=read, dropout=dropout)
        return self.to_head(x), cache


def _slot_logits(hidden: Array, shift: Array, kernel: Array, bias: Array) -> Array:
    return project(nn.relu(hidden + shift), kernel, bias)
