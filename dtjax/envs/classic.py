"""Gymnasium's functional environments, as dtjax environments."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from dtjax.base import Transition
from dtjax.trees import Key, Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Functional:
    """Adapts a `gymnasium.experimental.functional.FuncEnv`, which has no time limit of its own."""

    env: Any
    max_steps: int
    params: Any = None

    @property
    def observation_space(self) -> Any:
        return self.env.observation_space

    @property
    def action_space(self) -> Any:
        return self.env.action_space

    @property
    def _params(self) -> Any:
        return self.env.get_default_params() if self.params is None else self.params

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        keys = jax.random.split(key)
        state = self.env.initial(keys[0], self._params)
        return state, self.env.observation(state, keys[1], self._params)

    def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, Transition]:
        env, params, keys = self.env, self._params, jax.random.split(key, 4)
        after = env.transition(state, action, keys[0], params)
        return after, Transition(
            env.observation(after, keys[1], params),
            jnp.asarray(env.reward(state, action, after, keys[2], params), jnp.float32),
            jnp.asarray(env.terminal(after, keys[3], params), bool),
        )


@functools.cache
def pendulum() -> Functional:
    """Pendulum-v1. Gymnasium's functional CartPole is not offered: it differs from CartPole-v1."""
    from gymnasium.envs.phys2d.pendulum import PendulumFunctional

    return Functional(PendulumFunctional(), max_steps=200)
