"""`dtjax.evaluate`: picks a driver for an environment, and runs policies in it."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dtjax.base import Policy
from dtjax.console import progress_bar
from dtjax.data.trajectories import Task
from dtjax.envs import catalog
from dtjax.envs.adapters import AsGymnasium, Snapshot
from dtjax.envs.compatibility import check_spaces
from dtjax.errors import DtjaxError
from dtjax.evaluation.compiled import run_compiled
from dtjax.evaluation.deciders import Actable
from dtjax.evaluation.hosted import Hosted
from dtjax.evaluation.pool import Pool
from dtjax.evaluation.result import Result
from dtjax.evaluation.step import Outcomes, episode_seeds
from dtjax.runtime import hardware, hosts
from dtjax.settings import Episodes


def evaluate(
    policy: Actable | Sequence[Actable],
    env: catalog.EnvLike | None,
    episodes: int = Episodes.episodes,
    *,
    progress: bool = True,
    **options: Any,
) -> Result:
    """Runs the episodes with seeds `seed`, `seed + 1`, ... under each policy.

    Args:
        policy: One, or a list. A plain function from an observation to an action is a baseline:
            it meets the same episodes, one after another.
        env: A Gymnasium id, an agent's `task`, or an instance or factory of a Gymnasium or JAX
            environment.
        options: The other settings of `Episodes`: `seed`, `backend`, `batch_size`, `max_steps`.
    """
    settings = Episodes(episodes=episodes).replace(**options)
    policies = list(policy) if isinstance(policy, Sequence) else [policy]
    if not policies or not all(isinstance(each, Policy) or callable(each) for each in policies):
        raise DtjaxError(
            "evaluate takes a policy, a function or a list of them; call agent.policy() first."
        )
    if env is None:
        raise DtjaxError("The data named no environment; pass one, as in --env Hopper-v5.")
    task = catalog.as_task(env)
    pure = _jax_form(task, settings)
    seeds = hosts.own_share(episode_seeds(settings.seed, settings.episodes))
    groups = [
        _run_alike(list(alike), task, pure, seeds, settings, progress)
        for _, alike in itertools.groupby(policies, _shape)
    ]
    outcomes = Outcomes(*map(np.concatenate, zip(*groups, strict=True)))
    returns, lengths, terminated = hosts.joined_shares(outcomes, settings.episodes)
    if not np.isfinite(returns).all():
        raise DtjaxError(f"{task.id} returned NaN or infinity; check its step function.")
    backend = "gymnasium" if pure is None else "jax"
    result = Result(returns.astype(float), lengths, terminated, task.id, backend, task.reference)
    return result if isinstance(policy, Sequence) else result[0]


def _shape(policy: Actable) -> Any:
    """Policies that differ only in traced values, such as weights or targets, run as one batch."""
    if not isinstance(policy, Policy):
        return None
    return jax.tree.structure(policy), list(map(np.shape, jax.tree.leaves(policy)))


def _jax_form(task: Task, settings: Episodes) -> Snapshot | None:
    if settings.backend == "gymnasium":
        return None
    insists = settings.backend == "jax"
    prefers_mjx = hardware.prefers_compiled_physics() and catalog.has_mjx()
    pure = catalog.jax_form(task, with_mjx=insists or prefers_mjx)
    if pure is None and insists:
        raise DtjaxError(f"{task.id} has no JAX form; use --backend gymnasium.")
    return pure


def _run_alike(
    policies: list[Any],
    task: Task,
    pure: Snapshot | None,
    seeds: np.ndarray,
    settings: Episodes,
    progress: bool,
) -> Outcomes:
    first = policies[0]

    def check(env: Any) -> None:
        if isinstance(first, Policy):
            check_spaces(first.observation_space, first.action_space, env, "The policy", task.id)

    if pure is not None and isinstance(first, Policy):
        check(pure)
        return run_compiled(policies, pure, seeds, settings.batch_size, settings.max_steps)
    make: Callable[[], Any] = functools.partial(AsGymnasium, pure) if pure else catalog.maker(task)
    with (
        Pool(make) as pool,
        progress_bar("Evaluating", len(policies) * len(seeds), show=progress) as advance,
    ):
        check(pool.example)
        driver = Hosted(pool, settings.batch_size, settings.max_steps, lambda _: advance())
        return driver.run(policies, seeds)
