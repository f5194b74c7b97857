"""Two small pure-JAX tasks: key-to-door for long-range credit, and a maze for stitching."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from dtjax.base import Transition
from dtjax.trees import Key, Tree

_MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
_SIDE, _KEY_STEPS, _EMPTY_STEPS, _DOOR_STEPS = 4, 10, 10, 10


class _Rooms(NamedTuple):
    step: Array
    agent: Array
    item: Array  # the key in the first room, the door in the third
    has_key: Array


@dataclasses.dataclass(frozen=True)
class KeyDoor:
    """Three 4x4 rooms of ten steps each: one with a key, one empty, and one with a door.

    The only reward is 1 for reaching the door, if the key was picked up in the first room.
    After that room, nothing in the observation tells whether it was.
    """

    pixels: bool = False
    max_steps = _KEY_STEPS + _EMPTY_STEPS + _DOOR_STEPS
    action_space = spaces.Discrete(4)

    @property
    def observation_space(self) -> Any:
        if self.pixels:
            return spaces.Box(0, 255, (2 * _SIDE, 2 * _SIDE, 3), np.uint8)
        return spaces.Box(0, _SIDE, (7,), np.float32)

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        agent, item = self._place(key)
        state = _Rooms(jnp.int32(0), agent, item, jnp.bool(False))
        return state, self._observe(state)

    def step(self, state: _Rooms, action: Array, key: Key) -> tuple[Tree, Transition]:
        agent = jnp.clip(state.agent + jnp.asarray(_MOVES)[action], 0, _SIDE - 1)
        room, touched = self._room(state.step), jnp.all(agent == state.item)
        has_key = state.has_key | (touched & (room == 0))
        at_door, step = touched & (room == 2), state.step + 1
        entered = self._room(step) != room
        agent, item = jnp.where(entered, self._place(key), jnp.stack([agent, state.item]))
        after = _Rooms(step, agent, item, has_key)
        reward = (at_door & has_key).astype(jnp.float32)
        return after, Transition(self._observe(after), reward, at_door | (step >= self.max_steps))

    def _room(self, step: Array) -> Array:
        return (step >= _KEY_STEPS).astype(int) + (step >= _KEY_STEPS + _EMPTY_STEPS)

    def _place(self, key: Key) -> Array:
        cells = jax.random.choice(key, _SIDE * _SIDE, (2,), replace=False)
        return jnp.stack([cells // _SIDE, cells % _SIDE], axis=1)

    def _observe(self, state: _Rooms) -> Array:
        room = self._room(state.step)
        key_shown, door_shown = (room == 0) & ~state.has_key, room == 2
        if not self.pixels:
            item = jnp.where(key_shown | door_shown, state.item, 0)
            flags = jnp.stack([key_shown, room == 1, door_shown])
            return jnp.concatenate([state.agent, item, flags]).astype(jnp.float32)
        cells = np.indices((2 * _SIDE, 2 * _SIDE)).transpose(1, 2, 0) // 2
        agent, item = (jnp.all(cells == place, axis=-1) for place in (state.agent, state.item))
        return 255 * jnp.stack([agent, item & key_shown, item & door_shown], -1).astype(jnp.uint8)


@dataclasses.dataclass(frozen=True)
class Maze:
    """A point that moves up to a third of a cell per step, with a reward of 1 at the goal.

    Positions are (row, column), and cell centres are whole numbers. From the start, the way to
    the goal first leads away from it.
    """

    start_anywhere: bool = False
    max_steps = 100
    walls = np.array(
        [
            [1, 1, 1, 1, 1, 1, 1],
            [1, 0, 0, 0, 0, 0, 1],
            [1, 0, 1, 1, 1, 0, 1],
            [1, 0, 0, 0, 1, 0, 1],
            [1, 1, 1, 1, 1, 0, 1],
            [1, 1, 1, 1, 1, 1, 1],
        ],
        bool,
    )
    start, goal = (3.0, 1.0), (4.0, 5.0)
    action_space = spaces.Box(-1, 1, (2,), np.float32)
    observation_space = spaces.Dict(
        {name: spaces.Box(0, 7, (2,), np.float32) for name in ("achieved_goal", "desired_goal")}
    )

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        cell_key, noise_key = jax.random.split(key)
        free = [cell for cell in np.argwhere(~self.walls) if tuple(cell) != self.goal]
        cell = jax.random.choice(cell_key, np.array(free if self.start_anywhere else [self.start]))
        position = cell + jax.random.uniform(noise_key, (2,), minval=-0.25, maxval=0.25)
        return position, self._observe(position)

    def step(self, position: Array, action: Array, key: Key) -> tuple[Tree, Transition]:
        for axis in np.eye(2, dtype=np.float32):  # one axis at a time, to slide along walls
            moved = position + axis * jnp.clip(action, -1, 1) / 3
            row, column = jnp.round(moved).astype(int)
            position = jnp.where(jnp.asarray(self.walls)[row, column], position, moved)
        arrived = jnp.linalg.norm(position - jnp.asarray(self.goal)) <= 0.45
        return position, Transition(self._observe(position), arrived.astype(jnp.float32), arrived)

    def _observe(self, position: Array) -> Tree:
        return {"achieved_goal": position, "desired_goal": jnp.asarray(self.goal)}


BUILT_IN: dict[str, Any] = {"dtjax/KeyDoor-v0": KeyDoor, "dtjax/Maze-v0": Maze}
