"""What chooses the actions of the episodes that Python steps: a policy, or a plain function."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dtjax.base import Policy
from dtjax.data.spaces import Space
from dtjax.envs.compatibility import into_space
from dtjax.errors import DtjaxError
from dtjax.evaluation.step import blank, decide_many
from dtjax.runtime import compiler
from dtjax.trees import Tree, take

type Actable = Policy | Callable[[Any], Any]
_COMPILING = threading.Lock()  # the first worker compiles, and the others find it cached


@functools.cache
def _decisions(keeps_info: bool) -> Any:
    def step(policy: Policy, states: Tree, inputs: Tree) -> Tree:
        actions, states, info = decide_many(policy, states, inputs)
        return actions, states, info if keeps_info else None

    return compiler.jit(step, "small", donate_argnums=1)


class Compiled:
    """One call decides for all slots. With `stops`, the policy's info says to end the episode."""

    def __init__(self, policy: Policy, slots: int, space: Any, stops: bool) -> None:
        states, self._inputs = blank(policy, (slots,))
        self._policy, self._space = jax.device_put(jax.device_get(policy)), space
        self._step = _decisions(stops)
        with _COMPILING:
            _, self._states, _ = self._step(self._policy, jax.device_put(states), self._inputs)

    def restrict(self, slot: int, mask: Any) -> None:
        """To an environment's `action_mask`, which has a flag for each of its own choices."""
        if self._inputs.mask is not None:
            ours = self._policy.action_space
            if mask is None:
                self._inputs.mask[slot] = True
                return
            offered = enumerate(Space.from_gymnasium(self._space).values)
            flags = dict(
                zip(((at, v) for at, own in offered for v in own), np.hstack(mask), strict=False)
            )
            wanted = ((at, value) for at, own in enumerate(ours.values) for value in own)
            self._inputs.mask[slot] = [flags.get(choice, True) for choice in wanted]

    def observe(self, slot: int, observation: Any, reward: float, seed: int, step: int) -> None:
        inputs, space = self._inputs, self._policy.observation_space
        for at, leaf in enumerate(space.leaves(observation)):
            field, column = space.fields[at], inputs.observation[at]
            leaf = field.sent(np.asarray(leaf)) if field.origin else leaf
            column[slot] = np.reshape(leaf, column.shape[1:])
        inputs.reward[slot], inputs.seed[slot], inputs.step[slot] = reward, seed, step

    def decide(self, slots: list[int]) -> list[tuple[Any, bool]]:
        """Each slot's action, and whether to stop after it."""
        given = [self._inputs.reward, *self._inputs.observation]
        if not all(np.isfinite(column).all() for column in given):
            raise DtjaxError("The environment returned NaN or infinity; check its step function.")
        actions, self._states, stop = self._step(self._policy, self._states, self._inputs)
        if isinstance(actions, jax.Array):
            rows: Any = np.asarray(actions)
        else:
            actions = jax.device_get(actions)
            rows = {slot: take(actions, slot) for slot in slots}
        stop = jax.device_get(stop)
        return [
            (into_space(rows[slot], self._space), stop is not None and stop[slot]) for slot in slots
        ]


class Plain:
    """A function may keep a state of its own, so it has one slot."""

    def __init__(self, function: Callable[[Any], Any], space: Any) -> None:
        self._function, self._space = function, space

    def restrict(self, slot: int, mask: Any) -> None:
        pass

    def observe(self, slot: int, observation: Any, reward: float, seed: int, step: int) -> None:
        self._observation = observation

    def decide(self, slots: list[int]) -> list[tuple[Any, bool]]:
        return [(self._checked(self._function(self._observation)), False)]

    def _checked(self, given: Any) -> Any:
        space = self._space
        if space.shape is None:  # a Dict or Tuple
            return given
        action = np.asarray(given)
        if action.dtype.kind in "biuf" and action.size == np.prod(space.shape):
            is_choice = not hasattr(space, "low")  # of a discrete space, where nothing is rounded
            usable = np.isfinite(action).all() and not (is_choice and (action % 1).any())
            if usable and (action := into_space(action, space).astype(space.dtype)) in space:
                return action[()]
        raise DtjaxError(f"The function returned {given!r}; return an action of {space}.")
