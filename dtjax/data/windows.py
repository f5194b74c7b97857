"""The data set as training reads it, and windows of consecutive steps.

A window is a slice of the flat arrays and may cross from one episode into the next. Attention is
masked by timestep, so nothing is padded, no compute is wasted and every step is equally likely.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dtjax.data.spaces import Flat
from dtjax.data.trajectories import Trajectories
from dtjax.trees import Key, Pytree, Tree, take


class Steps(NamedTuple):
    """Logged steps: all N of them, or windows of them."""

    observation: Flat
    action: Float[Array, "... A"]
    reward: Float[Array, "..."]
    outcome: Float[Array, "..."]  # the learner's own: DT's return-to-go, TT's value
    timestep: Int[Array, "..."]
    remaining: Int[Array, "..."]  # steps that follow in this episode
    terminal: Bool[Array, "..."]  # the task ended here; never set by a timeout
    mask: Tree = None  # bool [..., K], or None: the discrete actions that were legal


class Split(Pytree):
    """All steps, and which of them may be drawn. Training and held-out splits share `steps`."""

    steps: Steps
    allowed: Int[Array, " M"]  # rows of whole episodes, in order

    def draw(self, key: Key, size: int, length: int) -> Int[Array, "B T"]:
        """Rows of `size` random windows. They wrap around, so the ends are drawn as often."""
        starts = jax.random.randint(key, (size, 1), 0, len(self.allowed))
        return self.allowed[(starts + jnp.arange(length)) % len(self.allowed)]

    def take(self, rows: Int[Array, "..."]) -> Steps:
        return take(self.steps, rows)


def as_steps(data: Trajectories, outcome: np.ndarray) -> Steps:
    timestep = data.timesteps()
    terminal = np.zeros(data.steps, bool)
    terminal[data.ends[data.terminated] - 1] = True
    remaining = np.repeat((data.lengths - 1).astype(np.int32), data.lengths) - timestep
    columns: Tree = data.actions, data.rewards, outcome, timestep, remaining, terminal
    return Steps(data.observations, *columns)._replace(mask=data.masks)


def held_out_episodes(episodes: int, fraction: float) -> np.ndarray:
    """Which episodes training never sees: a fixed draw, of at least one from 20 episodes on."""
    if episodes >= 20 and fraction:
        count = max(1, int(episodes * fraction))
    else:
        count = min(int(episodes * fraction + 0.5), episodes - 1)
    return np.sort(np.random.default_rng(0).permutation(episodes)[:count])


def held_out(data: Trajectories, fraction: float) -> np.ndarray:
    """The episodes that the log itself sets aside, if any are wanted, or else a draw."""
    if fraction and data.held_out is not None and 0 < data.held_out.sum() < data.episodes:
        return np.flatnonzero(data.held_out)
    return held_out_episodes(data.episodes, fraction)


def visible(timestep: Int[Array, "B T"], band: int) -> Bool[Array, "B T T"]:
    """Which steps each step may read: itself and up to `band - 1` before it in its episode."""
    back = np.subtract.outer(*[np.arange(timestep.shape[-1])] * 2)
    return (jnp.clip(timestep, 0, band - 1)[..., None] >= back) & (back >= 0)


def push(history: Tree, step: Tree) -> Tree:
    """Appends a step to a window and drops its oldest."""
    return jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), history, step)
