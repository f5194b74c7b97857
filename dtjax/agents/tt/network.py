"""What the two Trajectory Transformer networks have in common.

A step's tokens are its S state columns, its A action columns and its reward: P slots in all.
The value and the ending are predicted with the reward but never fed back, so they cannot leak.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dtjax.agents.tt.settings import TT
from dtjax.nn.layers import Dense
from dtjax.trees import Tree

REWARD, VALUE = -2, -1  # among the P + 1 columns that have bins


class Window(NamedTuple):
    tokens: Int[Array, "B T P"]
    timestep: Int[Array, "B T"]  # negative before the episode
    goal: Float[Array, "B T G"] | None = None

    @property
    def age(self) -> Int[Array, "B T"]:
        """How many earlier steps of the same episode the window holds."""
        return jnp.clip(self.timestep, 0, jnp.arange(self.timestep.shape[1]))


class Outcome(NamedTuple):
    """Logits of what follows from an action."""

    reward: Float[Array, "... V"]
    value: Float[Array, "... V"]
    ending: Float[Array, "..."]


class Logits(NamedTuple):
    state: Float[Array, "S B T-1 V"]  # of every step but the first
    action: Float[Array, "A B T V"]
    outcome: Outcome


class TrajectoryNetwork(nn.Module):
    """`__call__` gives a window's `Logits`. The other methods give the same, one token at a time.

    They pass a cursor, whose rows are [B, 1] at a state and [B, C] among C candidate actions:

        prefill -> fork -> (slot_logits, feed) per action slot -> outcome
        -> select -> (slot_logits, feed) per state slot -> enter -> fork -> ...
    """

    config: TT
    states: int
    actions: int
    features: Tree  # [P + 1, V, F], from `smooth_features`; the last is the value's

    @property
    def slots(self) -> int:
        return self.states + self.actions + 1

    @property
    def bins(self) -> int:
        return int(self.features.shape[1])

    def setup(self) -> None:
        self.embed_goal = Dense(self.config.width)

    def goal_input(self, window: Window) -> Float[Array, "B T #D"]:
        if window.goal is None:
            return jnp.zeros((*window.timestep.shape, 1))
        return self.embed_goal(window.goal)


def previous(rows: Array) -> Array:
    """Each step's predecessor in a window; the first step has none, and gets its own."""
    return jnp.concatenate([rows[:, :1], rows[:, :-1]], axis=1)
