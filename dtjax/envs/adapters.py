"""The caller's own environments, and JAX ones behind Gymnasium's interface."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array

from dtjax.base import Environment, Transition
from dtjax.data.trajectories import Task
from dtjax.envs.grids import BUILT_IN
from dtjax.errors import DtjaxError
from dtjax.runtime.numerics import seeded
from dtjax.trees import Key, Tree


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A JAX environment as it is now. Two are equal if one compiled program serves both."""

    env: Environment = dataclasses.field(compare=False)
    identity: Hashable

    @staticmethod
    def of(env: Environment) -> Snapshot:
        """Known by what it computes, as its attributes may have changed since it was compiled."""
        if isinstance(env, Snapshot):
            return env
        # JAX remembers arrays and methods by identity, and so would miss a change made in place.
        with contextlib.suppress(Exception):  # not everything can be copied
            env = copy.deepcopy(env)
        space = env.action_space

        def one_step(key: Key, action: Array) -> Tree:
            state, observation = env.reset(key)
            return observation, env.step(state, action, key)

        key, action = jax.eval_shape(seeded, 0), copy.deepcopy(space).sample()
        traced = jax.jit(one_step).trace(key, action)
        digest = hashlib.sha256(traced.lower().as_text().encode())
        bounds: Any = (getattr(space, bound, ()) for bound in ("low", "high"))
        for array in (*bounds, *_constants(traced.jaxpr)):
            is_key = jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
        return Snapshot(env, (digest.digest(), int(env.max_steps)))

    @property
    def observation_space(self) -> Any:
        return self.env.observation_space

    @property
    def action_space(self) -> Any:
        return self.env.action_space

    @property
    def max_steps(self) -> int:
        return self.env.max_steps

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        return self.env.reset(key)

    def step(self, state: Tree, action: Array, key: Key) -> tuple[Tree, Transition]:
        return take_step(self.env, state, action, key)


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Of it and of all that it calls. Newer JAX leaves large ones out of a program's text."""
    yield from getattr(jaxpr, "consts", ())
    for equation in jaxpr.eqns:
        yield from (each.val for each in equation.invars if isinstance(each, Literal))
        for value in jax.tree.leaves(list(equation.params.values())):
            if hasattr(value, "eqns"):
                yield from _constants(value)


def take_step(env: Environment, state: Tree, action: Array, key: Key) -> tuple[Tree, Transition]:
    """With the reward as one float and the ending as one flag, whatever their types were."""
    state, (observation, reward, terminated) = env.step(state, action, key)
    if jnp.size(reward) != 1 or jnp.size(terminated) != 1:
        raise DtjaxError("An environment's step must give one reward and one flag; sum its parts.")
    reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
    return state, Transition(observation, reward.reshape(()), terminated.reshape(()))


def environment_key(seed: Array, step: Array | int) -> Key:
    """The randomness of a reset (step 0) or a step. It is apart from the policy's."""
    return jax.random.fold_in(jax.random.fold_in(seeded(1), seed), step)


@functools.partial(jax.jit, static_argnums=0)
def _reset(env: Snapshot, seed: Array) -> Tree:
    return env.reset(environment_key(seed, 0))


@functools.partial(jax.jit, static_argnums=0)
def _step(env: Snapshot, state: Tree, action: Array, seed: Array, step: Array) -> Tree:
    return env.step(state, action, environment_key(seed, step))


class AsGymnasium(gymnasium.Env[Any, Any]):
    """A seed gives the same episode here as in the compiled loop."""

    def __init__(self, env: Environment | str, **options: Any) -> None:
        if isinstance(env, str):
            built_in = BUILT_IN[env](**options)
            env = Snapshot(built_in, identity=built_in)
        self._env = Snapshot.of(env)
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


class _Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """The caller's own environment stays open."""


def is_pure(env: Any) -> bool:
    return isinstance(env, Environment) and not isinstance(env, (gymnasium.Env, type))


def own_task(given: Any) -> Task:
    """Of an environment, or of a factory, which is called once to see what it makes."""
    is_factory = callable(given) and not (is_pure(given) or isinstance(given, gymnasium.Env))
    env = given() if is_factory else given
    if is_pure(env):
        return Task(type(env).__name__, live=env)
    if not isinstance(env, gymnasium.Env):
        raise DtjaxError(
            f"A {type(env).__name__} is not an environment; pass an id, a single environment or "
            "a function that makes one, or wrap a functional one in dtjax.Functional."
        )
    spec = env.unwrapped.spec
    name = spec.id if spec else type(env.unwrapped).__name__
    return Task(name, live=_beginning_with(env, given) if is_factory else env)


def _beginning_with(first: Any, factory: Callable[[], Any]) -> Callable[[], Any]:
    waiting = [first]
    return lambda: waiting.pop() if waiting else factory()


def own_maker(live: Any) -> Callable[[], Any]:
    if isinstance(live, gymnasium.Env):
        return functools.partial(_Borrowed, live)
    return functools.partial(AsGymnasium, Snapshot.of(live)) if is_pure(live) else live
