"""Runs a JAX environment behind Gymnasium's interface."""

import functools
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import Array

from dtjax.base import Environment, Key, Tree
from dtjax.envs.catalog import built_in


def environment_key(seed: Array, step: Array | int) -> Key:
    """The randomness of a reset (step 0) or a step. It is apart from the policy's."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(1), seed), step)


@functools.partial(jax.jit, static_argnums=0)
def _reset(env: Environment, seed: Array) -> Tree:
    return env.reset(environment_key(seed, 0))


@functools.partial(jax.jit, static_argnums=0)
def _step(env: Environment, state: Tree, action: Array, seed: Array, step: Array) -> Tree:
    return env.step(state, action, environment_key(seed, step))


class AsGymnasium(gymnasium.Env[Any, Any]):
    """A seed gives the same episode here as in the compiled loop."""

    def __init__(self, env: Environment | str, **options: Any) -> None:
        self._env = built_in(env, **options) if isinstance(env, str) else env
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._seed = np.uint32(self.np_random.integers(2**32) if seed is None else seed)
        self._steps = 0
        self._state, observation = _reset(self._env, self._seed)
        return jax.tree.map(np.array, observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        self._state, (observation, reward, terminated) = _step(
            self._env, self._state, action, self._seed, self._steps
        )
        truncated = self._steps >= self._env.max_steps
        return jax.tree.map(np.array, observation), float(reward), bool(terminated), truncated, {}
