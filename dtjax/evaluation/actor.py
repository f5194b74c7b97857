"""A policy in the user's own control loop."""

import functools
import threading
from typing import Any, Self

import jax
import numpy as np

from dtjax.base import Policy
from dtjax.data.spaces import Field
from dtjax.errors import DtjaxError
from dtjax.evaluation.exported import read_export
from dtjax.evaluation.step import Inputs, blank, decide, decide_many, episode_seeds
from dtjax.folders import PathLike
from dtjax.runtime import compiler, kernels
from dtjax.runtime.team import ROWS, Team


class Actor:
    """Raw observations in, valid actions out; it keeps the history.

    With `num_envs`, observations, rewards and actions have a leading axis of that size. Episodes
    take the seeds `seed`, `seed + 1`, ... as they begin, just as in `evaluate`. Calls from
    several threads take turns.
    """

    def __init__(self, policy: Policy, num_envs: int | None = None, seed: int = 0) -> None:
        if not isinstance(policy, Policy):
            raise DtjaxError("An Actor takes one policy, as from agent.policy(seed=0).")
        self._batch = () if num_envs is None else (num_envs,)
        self._space, self._next_seed = policy.observation_space, seed + (num_envs or 1)
        self._seeds = episode_seeds(seed, 1 if num_envs is None else num_envs).reshape(self._batch)
        states, self._blank = blank(policy, self._batch)
        self._steps, self._info = self._blank.step, None
        # The weights are baked into the program: passing them would add a tenth to DT's latency.
        step = functools.partial(decide_many if self._batch else decide, jax.device_put(policy))
        self.team = Team.for_decisions(num_envs or 1, policy.working_bytes)
        self._state = (
            self.team.place(states, ROWS) if self.team.size > 1 else jax.device_put(states)
        )
        self._step = compiler.jit(self.team.share(step, ROWS, ROWS), "small")
        self._turn = threading.Lock()

    @classmethod
    def load(cls, path: PathLike, num_envs: int | None = None, seed: int = 0) -> Self:
        """Runs what `dtjax export` wrote. Flax is not needed."""
        return cls(read_export(path), num_envs, seed)

    def warm_up(self) -> Self:
        """Compiles now, so that no later step does. The history is untouched."""
        jax.block_until_ready(self._step(self._state, self._blank))
        return self

    def trace(self) -> Any:
        """The step as JAX traced it, for its cost or its lowering."""
        return self._step.trace(self._state, self._blank)

    def reset(self, which: Any = None) -> None:
        """Forgets the history of all environments, or of those given by index or by a mask."""
        chosen = _as_mask(which, self._steps.size)
        with self._turn:
            begun = chosen & (self._steps.ravel() > 0)
            seeds = np.where(begun, self._next_seed + np.cumsum(begun) - 1, self._seeds.ravel())
            self._seeds = seeds.astype(np.uint32).reshape(self._batch)
            self._steps = np.where(chosen.reshape(self._batch), np.int32(0), self._steps)
            self._next_seed += int(begun.sum())

    def act(self, observation: Any, reward: Any = 0.0) -> Any:
        """`reward` is the previous step's. Bad input raises, and leaves the history as it was."""
        fields = zip(self._space.fields, self._space.leaves(observation), strict=True)
        leaves = [self._checked(leaf, field, "observation") for field, leaf in fields]
        if self._batch and np.ndim(reward) == 0:
            reward = np.full(self._batch, reward)
        reward = self._checked(reward, _REWARD, "reward")
        with self._turn:
            inputs = Inputs(leaves, reward, self._seeds, self._steps)
            action, self._state, self._info = self._step(self._state, inputs)
            self._steps = np.asarray(self._steps + 1)
        kernels.await_briefly(action)
        return np.array(action)[()]

    @property
    def plan(self) -> Any:
        """The last decision's info, or None. A planner's is its best beam, as a `Plan`."""
        return jax.tree.map(np.array, self._info) if jax.tree.leaves(self._info) else None

    def _checked(self, value: Any, field: Field, what: str) -> np.ndarray:
        """Our own copy of `value`, as the caller may reuse its buffer."""
        shape = self._batch + field.shape
        try:
            array = np.array(value, np.float32 if field.kind != "image" else None)
        except (TypeError, ValueError):
            array = np.array(None)
        if array.shape != shape and array.dtype != object and array.size == np.prod(shape):
            # Axes of size one may come and go, but nothing is transposed or regrouped.
            array = (
                array.reshape(shape)
                if array.squeeze().shape == np.empty(shape).squeeze().shape
                else array
            )
        if array.dtype == object or array.shape != shape:
            found = "is not numeric" if array.dtype == object else f"has the shape {array.shape}"
            problem = f"{found}; pass numbers of shape {shape}"
        elif field.kind == "image":
            problem = (
                "" if array.dtype == np.uint8 else f"is {array.dtype}; pass the image as uint8"
            )
        elif not np.isfinite(array).all():
            problem = "holds NaN or infinity; pass finite numbers"
        elif field.kind == "discrete" and (array != array.round()).any():
            problem = f"is not a whole number; pass a value of {field}"
        else:
            problem = ""
        if problem:
            raise DtjaxError(f"The {' '.join(filter(None, [what, field.name]))} {problem}.")
        return array.astype(field.dtype, copy=False)


_REWARD = Field((), "box", ())


def _as_mask(which: Any, count: int) -> np.ndarray:
    which = list(which) if isinstance(which, (tuple, set)) else which
    chosen = np.zeros(count, bool)
    try:
        chosen[slice(None) if which is None else which] = True
    except IndexError as error:
        raise DtjaxError(f"Cannot reset {which!r} among {count} environments.") from error
    given = np.asarray(which)
    flags = given.dtype.kind in "iu" and given.size == count and np.isin(given, (0, 1)).all()
    if flags and not np.array_equal(given.ravel(), np.arange(count)):
        raise DtjaxError(
            f"{given.tolist()} may be indices or a mask; pass a mask as booleans, "
            "as from .astype(bool), or each index once and in order."
        )
    return chosen
