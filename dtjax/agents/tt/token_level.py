"""The Trajectory Transformer as published: a GPT over one token per dimension.

Attention is banded by step, and a step's tokens are the previous reward, the state, the action.
While planning, the children of a beam share its cache: their action tokens lie side by side at
its end, and a mask keeps each child from seeing its siblings.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dtjax.agents.tt.network import Logits, Outcome, TrajectoryNetwork, Window, previous
from dtjax.nn.layers import NO_DROPOUT, Dense, Dropout
from dtjax.nn.transformer import TOKEN_AXES, Cache, Transformer, distances_between, last_tokens
from dtjax.trees import take


class Cursor(NamedTuple):
    hidden: Float[Array, "B C D"]  # the output at the last token fed
    cache: Cache  # `band - 1` whole steps, this step's reward and state, then [A, C] actions
    age: Int[Array, " B"]
    goal: Float[Array, "B 1 #D"]


class TokenLevel(TrajectoryNetwork):
    def setup(self) -> None:
        super().setup()
        shape = self.slots, self.bins, self.config.width
        self.table = self.param("table", nn.initializers.normal(0.1), shape)
        self.slot_embedding = self.param("slots", nn.initializers.normal(0.1), shape[::2])
        heads = self.slots - 1, self.config.width, self.bins
        self.slot_kernel = self.param("slot_kernel", nn.initializers.normal(0.02), heads)
        self.slot_bias = self.param("slot_bias", nn.initializers.zeros, heads[::2])
        self.outcome_head = Dense(2 * self.bins + 1, self.config.precision, gain=0.1)
        self.transformer = Transformer(self.config, self.config.band * self.slots)

    def __call__(self, window: Window, dropout: Dropout = NO_DROPOUT) -> Logits:
        hidden, _ = self._whole(window, dropout)
        hidden = hidden.reshape(*window.tokens.shape, -1)
        logits = jnp.einsum("btpd,pdv->pbtv", hidden[:, :, :-1], self.slot_kernel)
        logits += self.slot_bias[:, None, None]
        outcome = self._outcome(hidden[:, :, -1])
        return Logits(logits[: self.states, :, 1:], logits[self.states :], outcome)

    def prefill(self, window: Window) -> Cursor:
        """The cursor at the state of the window's last step."""
        hidden, cache = self._whole(window, NO_DROPOUT)
        hidden = hidden[:, -1 - self.actions, None]
        cache = last_tokens(cache, self.config.band * self.slots)
        return Cursor(hidden, cache, window.age[:, -1], self.goal_input(window)[:, -1:])

    def fork(self, cursor: Cursor, children: int) -> Cursor:
        cache, size = cursor.cache, cursor.cache[0].values.shape[2]
        if missing := self._shared + children * self.actions - size:  # at the root
            cache = last_tokens(cache, size, room=missing)
        return cursor._replace(hidden=cursor.hidden.repeat(children, axis=1), cache=cache)

    def slot_logits(self, cursor: Cursor, slot: Array) -> Float[Array, "B C V"]:
        return cursor.hidden @ self.slot_kernel[slot] + self.slot_bias[slot]

    def feed(self, cursor: Cursor, slot: Array | int, token: Int[Array, "B C"]) -> Cursor:
        rows, (position, owner) = token.shape[1], self._layout(cursor)
        here = self._past + (slot + 1) % self.slots
        first_seen = self._past - self.slots * jnp.minimum(cursor.age, self.config.band)
        mask = (first_seen[:, None, None] <= position) & (position <= here)
        mask &= (owner < 0) | (owner == np.arange(rows)[:, None])
        offset = here + (here - self._shared) * (rows - 1)
        x = self.table[slot, token] + self.slot_embedding[slot] + cursor.goal
        distance = jnp.broadcast_to(here - position, (rows, len(position)))
        hidden, cache = self.transformer(x, mask, distance, cursor.cache, offset)
        return cursor._replace(hidden=hidden, cache=cache)

    def outcome(self, cursor: Cursor) -> Outcome:
        return self._outcome(cursor.hidden)

    def select(self, cursor: Cursor, parent: Array, child: Array, reward: Array) -> Cursor:
        """Keeps the given branches, and feeds their reward tokens."""
        children, size = cursor.hidden.shape[1], cursor.cache[0].values.shape[2]

        def reorder(old: Array, axis: int) -> Array:
            """Drops the oldest step, and keeps only the chosen child's action tokens."""
            shared = jax.lax.slice_in_dim(old, self.slots, self._shared, axis=axis)[parent]
            branched = jax.lax.slice_in_dim(old, self._shared, size, axis=axis)
            by_child = jnp.moveaxis(branched, axis, 1).reshape(len(old), self.actions, children, -1)
            chosen = by_child[parent, :, child].reshape(
                len(parent), self.actions, self.config.heads, -1
            )
            room = jnp.zeros_like(old, shape=(len(parent), size - self._past, *chosen.shape[2:]))
            return jnp.concatenate(
                [shared, *(jnp.moveaxis(x, 1, axis) for x in (chosen, room))], axis
            )

        cache = tuple(jax.tree.map(reorder, layer, TOKEN_AXES) for layer in cursor.cache)
        age, goal = take((cursor.age + 1, cursor.goal), parent)
        return self.feed(Cursor(cursor.hidden, cache, age, goal), self.slots - 1, reward[:, None])

    def enter(self, cursor: Cursor, tokens: Int[Array, "B P"]) -> Cursor:
        return cursor

    def _outcome(self, hidden: Array) -> Outcome:
        logits = self.outcome_head(hidden)
        return Outcome(logits[..., : self.bins], logits[..., self.bins : -1], logits[..., -1])

    @property
    def _past(self) -> int:
        return (self.config.band - 1) * self.slots

    @property
    def _shared(self) -> int:
        return self._past + 1 + self.states

    def _layout(self, cursor: Cursor) -> tuple[np.ndarray, np.ndarray]:
        """Each cache entry's position in the sequence, and its child, or -1 if all share it."""
        branched = cursor.cache[0].values.shape[2] - self._shared
        slot, child = np.divmod(np.arange(branched), branched // self.actions)
        position = np.concatenate([np.arange(self._shared), self._shared + slot])
        return position, np.concatenate([np.full(self._shared, -1), child])

    def _whole(self, window: Window, dropout: Dropout) -> tuple[Array, Cache]:
        age, slots, band = window.age, self.slots, self.config.band
        embedded = self.table[np.arange(slots), window.tokens]
        reward = jnp.where(age[..., None, None] > 0, previous(embedded[:, :, -1:]), 0)
        x = jnp.concatenate([reward, embedded[:, :, :-1]], axis=2)
        x += jnp.roll(self.slot_embedding, 1, axis=0) + self.goal_input(window)[:, :, None]
        x = x.reshape(len(x), -1, self.config.width)
        distance = distances_between(band * slots)[None, -slots:]
        steps_back = np.arange(band)[::-1].repeat(slots)
        mask = (age[..., None, None] >= steps_back) & (distance >= 0)
        return self.transformer(dropout(x), mask, distance, dropout=dropout)
