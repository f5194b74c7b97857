"""A policy in the user's own control loop."""

import functools
import threading
from typing import Any, Self

import jax
import numpy as np

from dtjax.base import Distribution, Policy
from dtjax.console import warn
from dtjax.errors import DtjaxError
from dtjax.evaluation import given
from dtjax.evaluation.exported import read_export
from dtjax.evaluation.step import Inputs, blank, decide, decide_many, episode_seeds
from dtjax.folders import PathLike
from dtjax.runtime import compiler, kernels
from dtjax.runtime.numerics import exactly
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
        self._turn, self._actions = threading.Lock(), policy.action_space
        self._is_elaborate = any(field.is_coded or field.path for field in self._actions.fields)
        self._amend: Any = None
        if amend := getattr(jax.device_put(policy), "amend", None):
            each = (
                (lambda *rows: jax.lax.map(lambda row: amend(*row), rows)) if self._batch else amend
            )
            self._amend = compiler.jit(self.team.share(exactly(each), ROWS, ROWS), "once")
        scaling = jax.device_get(getattr(policy, "scaling", None))
        self._range = scaling and given.Range(self._space, scaling.low, scaling.high)
        self._logged = scaling and scaling.logged
        self._outside, self._warned = np.zeros((*self._batch, self._space.columns), bool), False

    @classmethod
    def load(cls, path: PathLike, num_envs: int | None = None, seed: int = 0) -> Self:
        """Runs what `dtjax export` wrote. Flax is needed only if JAX cannot load its program."""
        return cls(read_export(path), num_envs, seed)

    def warm_up(self) -> Self:
        """Compiles now, so that no later step does. The history is untouched."""
        jax.block_until_ready(self._step(self._state, self._blank))
        if self._amend:
            self._amend(self._state, np.zeros((*self._batch, self._actions.columns), np.float32))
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

    def act(self, observation: Any, reward: Any = 0.0, mask: Any = None, taken: Any = None) -> Any:
        """Bad input raises, and leaves the history as it was.

        Args:
            reward: Of the previous step.
            mask: Which discrete actions are legal now: a flag per choice, or a set of values.
            taken: The previous action as it was really applied, after a clamp or an override.
        """
        fields = zip(self._space.fields, self._space.leaves(observation), strict=True)
        leaves = [given.checked(leaf, field, self._batch, "observation") for field, leaf in fields]
        if self._batch and np.ndim(reward) == 0:
            reward = np.full(self._batch, reward)
        reward = given.checked(reward, given.REWARD, self._batch, "reward")
        mask = self._blank.mask if mask is None else self._flat_mask(mask)
        if taken is not None:
            if self._amend is None:
                raise DtjaxError(
                    "This policy takes no `taken`; if it is an export, export it again."
                )
            taken = given.flat_action(taken, self._actions, self._batch)
        with self._turn:
            self._note_outside(leaves)
            state = self._state if taken is None else self._amend(self._state, taken)
            inputs = Inputs(leaves, reward, self._seeds, self._steps, mask)
            action, self._state, self._info = self._step(state, inputs)
            self._steps = np.asarray(self._steps + 1)
        kernels.await_briefly(jax.tree.leaves(action)[0])
        return self._actions.decoded(action) if self._is_elaborate else np.array(action)[()]

    def _flat_mask(self, mask: Any) -> np.ndarray:
        if self._blank.mask is None and any(self._actions.choices):
            raise DtjaxError("This policy takes no mask; if it is an export, export it again.")
        return given.flat_mask(mask, self._actions, self._logged, self._batch)

    @property
    def plan(self) -> Any:
        """The last decision's info, or None. A planner's is its best beam, as a `Plan`."""
        found = jax.tree.leaves(self._info) and not isinstance(self._info, Distribution)
        return jax.tree.map(np.array, self._info) if found else None

    @property
    def distribution(self) -> Any:
        """What DT or BC chose the last action from: `probabilities`, `mean` and `deviation`."""
        found = isinstance(self._info, Distribution)
        return jax.tree.map(np.array, self._info) if found else None

    @property
    def outside(self) -> list[Any]:
        """The columns of the last observation that lay outside the data; a list per environment."""
        if self._range is None:
            raise DtjaxError("This policy does not know its data's range; export its run again.")
        found = [self._range.names[row].tolist() for row in np.atleast_2d(self._outside)]
        return found if self._batch else found[0]

    def _note_outside(self, leaves: list[np.ndarray]) -> None:
        if self._range is not None:
            self._outside = self._range.outside(leaves, self._batch)
            if self._outside.any() and not self._warned:
                self._warned, names = (
                    True,
                    self._range.names[np.atleast_2d(self._outside).any(axis=0)],
                )
                warn(
                    f"The observation lies outside the data in {', '.join(names)}, so the policy "
                    "is untrained there. This is said once; actor.outside tells at every step."
                )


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
