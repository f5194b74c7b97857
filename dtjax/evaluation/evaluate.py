"""`dtjax.evaluate`: picks a driver for an environment, and summarises the episodes."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import gymnasium
import jax
import numpy as np
from jax.experimental import multihost_utils

from dtjax import hardware
from dtjax.base import Environment, Policy
from dtjax.console import progress_bar
from dtjax.data.trajectories import Task
from dtjax.envs import catalog
from dtjax.envs.adapters import AsGymnasium
from dtjax.envs.compatibility import check_spaces
from dtjax.errors import DtjaxError
from dtjax.evaluation.compiled import run_compiled
from dtjax.evaluation.hosted import Hosted, is_thread_safe
from dtjax.evaluation.statistics import Estimate, estimate
from dtjax.evaluation.step import Outcomes, episode_seeds

Backend = Literal["auto", "jax", "gymnasium"]
EnvLike = str | Task | Environment | gymnasium.Env[Any, Any] | Callable[[], Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Arrays are [episodes] for one policy, and [policies, episodes] for a list."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    env: str
    backend: str
    reference: Sequence[float] | None = None  # the returns that score 0 and 100

    def __repr__(self) -> str:
        return f"Result({self.env}, {self.returns.size} episodes, mean return {self.mean})"

    def __getitem__(self, policies: Any) -> "Result":
        arrays = {name: getattr(self, name)[policies] for name in Outcomes._fields}
        return dataclasses.replace(self, **arrays)

    @functools.cached_property
    def _estimates(self) -> tuple[Estimate, Estimate]:
        return estimate(self.returns)

    @property
    def mean(self) -> Estimate:
        return self._estimates[0]

    @property
    def interquartile_mean(self) -> Estimate:
        return self._estimates[1]

    @property
    def score(self) -> Estimate | None:
        """The normalised mean, where the environment has reference returns."""
        return self.normalise(self.mean)

    def normalise(self, returns: Estimate) -> Estimate | None:
        if self.reference is None:
            return None
        low, high = self.reference
        return Estimate(*(100 * (value - low) / (high - low) for value in returns))

    def to_json(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"env": self.env, "backend": self.backend}
        summary |= {"episodes": self.returns.shape[-1], "length_mean": float(self.lengths.mean())}
        for name, raw in (("mean", self.mean), ("iqm", self.interquartile_mean)):
            for unit, found in (("return", raw), ("score", self.normalise(raw))):
                if found is not None:
                    summary |= {f"{unit}_{name}": found.value, f"{unit}_{name}_interval": found[1:]}
        by_seed = np.atleast_2d(self.returns).tolist()
        return summary | {"returns": self.returns.ravel().tolist(), "returns_by_seed": by_seed}


def evaluate(
    policy: Policy | Sequence[Policy],
    env: EnvLike | None,
    episodes: int = 100,
    *,
    seed: int = 0,
    backend: Backend = "auto",
    batch_size: int | None = None,
    progress: bool = True,
) -> Result:
    """Runs the episodes with seeds `seed`, `seed + 1`, ... under each policy.

    Args:
        policy: One, or a list that differs only in traced leaves: weights, targets or goals.
        env: A Gymnasium id, environment or factory; an agent's `task`; or a JAX environment.
        backend: "jax" runs everything as one XLA program, and "gymnasium" steps from Python.
        batch_size: The most episodes that run at once. It changes no result.
    """
    policies = list(policy) if isinstance(policy, Sequence) else [policy]
    if not policies or not all(hasattr(each, "act") for each in policies):
        raise DtjaxError("evaluate takes a policy or a list of them; call agent.policy() first.")
    if len({jax.tree.structure(each) for each in policies}) > 1:
        raise DtjaxError("These policies differ in kind or search settings; evaluate them apart.")
    if env is None:
        raise DtjaxError("The data named no environment; pass one, as in --env Hopper-v5.")
    if backend not in ("auto", "jax", "gymnasium") or (batch_size is not None and batch_size < 1):
        raise DtjaxError("The backend must be auto, jax or gymnasium, and the batch size positive.")
    seeds = episode_seeds(seed, episodes)
    spaces = (policies[0].observation_space, policies[0].action_space)
    seeds = np.pad(seeds, (0, -episodes % jax.process_count()), mode="edge")
    seeds = np.split(seeds, jax.process_count())[jax.process_index()]
    task = catalog.as_task(env) if isinstance(env, (str, Task)) else None
    name, pure = task.id if task else _name(env), _jax_form(task or env, backend)
    if pure is not None:
        check_spaces(*spaces, pure, "The policy", name)
        outcomes = run_compiled(policies, pure, seeds, batch_size)
    else:
        given = isinstance(env, gymnasium.Env)
        make_env = _factory(task or env)
        with contextlib.closing(make_env()) as example:
            check_spaces(*spaces, example, "The policy", name)
            driver = Hosted(make_env, 1 if given else batch_size, is_thread_safe(example))
        with progress_bar("Evaluating", len(policies) * len(seeds), show=progress) as advance:
            driver.on_episode = lambda _: advance()
            outcomes = driver.run(policies, seeds)
    if jax.process_count() > 1:
        shares = multihost_utils.process_allgather(outcomes)
        outcomes = Outcomes(*(np.hstack(column)[:, :episodes] for column in shares))
    if not np.isfinite(outcomes.returns).all():
        raise DtjaxError(f"{name} gave a reward that is not finite; check its step function.")
    result = Result(
        outcomes.returns.astype(float), *outcomes[1:], name, "gymnasium" if pure is None else "jax",
        task.reference if task else None,
    )  # fmt: skip
    return result if isinstance(policy, Sequence) else result[0]


def _name(env: Any) -> str:
    return getattr(getattr(env, "spec", None), "id", None) or type(env).__name__


def _is_pure(env: Any) -> bool:
    return hasattr(env, "max_steps") and not isinstance(env, gymnasium.Env)


def _jax_form(env: Any, backend: Backend) -> Environment | None:
    if backend == "gymnasium":
        return None
    if isinstance(env, Task):  # MJX is many times slower than MuJoCo on a CPU
        pure = catalog.jax_form(env, with_mjx=backend == "jax" or not hardware.on_cpu())
    else:
        pure = env if _is_pure(env) else None
    if pure is None and backend == "jax":
        name = env.id if isinstance(env, Task) else _name(env)
        raise DtjaxError(f"{name} has no JAX form; use --backend gymnasium.")
    return pure


class _Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """The caller's own environment stays open."""


def _factory(env: Any) -> Callable[[], Any]:
    if isinstance(env, Task):
        return functools.partial(catalog.make, env)
    if isinstance(env, gymnasium.Env):
        return functools.partial(_Borrowed, env)
    if _is_pure(env):
        return functools.partial(AsGymnasium, env)
    if not callable(env):
        raise DtjaxError(
            f"A {type(env).__name__} cannot be evaluated in; pass an id or a single environment, "
            "or wrap a functional one in dtjax.Functional(env, max_steps)."
        )
    return env
