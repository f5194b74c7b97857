"""Hopper, Walker2d and HalfCheetah on MJX, built from the Gymnasium environment's own model."""

import contextlib
import functools
import sys
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
from jaxtyping import Array

from dtjax.base import Transition
from dtjax.errors import require
from dtjax.runtime import hosts
from dtjax.trees import Key, Tree

with contextlib.redirect_stdout(sys.stderr):  # its import prints
    mjx = require("mujoco.mjx", "mjx")


class Physics(NamedTuple):
    position: Array
    velocity: Array
    warm_start: Array  # the solver's last accelerations


class Locomotion:
    """Every constant is read from the Gymnasium environment, so that the two cannot drift apart."""

    def __init__(self, env_id: str) -> None:
        wrapped: Any = gymnasium.make(env_id, disable_env_checker=True)
        self.max_steps: int = wrapped.spec.max_episode_steps
        self.observation_space = wrapped.observation_space
        self.action_space = wrapped.action_space
        self._gym = wrapped.unwrapped
        self._falls = hasattr(self._gym, "_healthy_z_range")  # HalfCheetah cannot
        self._paid_on_falling = env_id.startswith("dtjax/")
        # Held on the host, as a program for several hosts cannot close over one's device.
        there = hosts.own_device()
        self._model = jax.device_get(mjx.put_model(self._gym.model, there, impl="jax"))
        self._blank = jax.device_get(mjx.make_data(self._gym.model, there, impl="jax"))

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        gym, keys = self._gym, jax.random.split(key)
        uniform = functools.partial(jax.random.uniform, minval=-1, maxval=1)
        velocity_noise: Any = uniform if self._falls else jax.random.normal
        position = gym.init_qpos + gym._reset_noise_scale * uniform(keys[0], (gym.model.nq,))
        velocity = gym.init_qvel + gym._reset_noise_scale * velocity_noise(keys[1], (gym.model.nv,))
        state = Physics(position, velocity, jnp.zeros_like(velocity))
        return state, self._observe(state)

    def step(self, state: Physics, action: Array, key: Key) -> tuple[Tree, Transition]:
        model, blank = jax.tree.map(jnp.asarray, (self._model, self._blank))

        def substep(_: Array, now: Physics) -> Physics:
            data = blank.replace(
                qpos=now.position, qvel=now.velocity, qacc_warmstart=now.warm_start, ctrl=action
            )
            # By default, GPUs and TPUs round the inputs of products, which upsets the solver.
            with jax.default_matmul_precision("highest"):
                data = mjx.step(model, data)
            return Physics(data.qpos, data.qvel, data.qacc_warmstart)

        gym = self._gym
        # The distance run does not affect the physics, but would use up float32's digits.
        centred = state._replace(position=state.position.at[0].set(0))
        after = jax.lax.fori_loop(0, gym.frame_skip, substep, centred)
        reward = gym._forward_reward_weight * after.position[0] / gym.dt
        reward -= gym._ctrl_cost_weight * jnp.sum(action**2)
        healthy = self._healthy(after)
        if self._falls:
            reward += gym._healthy_reward * (healthy | self._paid_on_falling)
        return after, Transition(self._observe(after), reward, ~healthy)

    def _healthy(self, state: Physics) -> Array:
        watched = {
            "_healthy_z_range": state.position[1],
            "_healthy_angle_range": state.position[2],
            "_healthy_state_range": jnp.concatenate([state.position[2:], state.velocity]),
        }
        healthy = jnp.bool(True)
        for name, value in watched.items():
            low, high = getattr(self._gym, name, (-jnp.inf, jnp.inf))
            healthy &= jnp.all((low < value) & (value < high))
        return healthy

    def _observe(self, state: Physics) -> Array:
        velocity = jnp.clip(state.velocity, -10, 10) if self._falls else state.velocity
        return jnp.concatenate([state.position[1:], velocity])


@functools.cache
def locomotion(env_id: str) -> Locomotion:
    """One instance per id, so that programs compiled for it are reused."""
    return Locomotion(env_id)
