"""Finds and builds environments, their JAX forms, and their reference returns."""

import contextlib
import functools
import importlib.util
import io
from collections.abc import Callable
from typing import Any

import gymnasium

from dtjax.base import Environment
from dtjax.data.trajectories import Task
from dtjax.envs import adapters
from dtjax.envs.classic import pendulum
from dtjax.envs.grids import BUILT_IN
from dtjax.errors import DtjaxError, first_line, require

type EnvLike = str | Task | Environment | gymnasium.Env[Any, Any] | Callable[[], Any]

# The returns that D4RL scores as 0 and 100.
D4RL_REFERENCES = {
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Ant": (-325.6, 3879.7),
}
# As in Gymnasium-Robotics, which has neither Rooms nor Halls.
_POINT_MAZE_LIMITS = {"UMaze": 300, "Medium": 600, "Large": 800, "Rooms": 800, "Halls": 800}


def d4rl_task(robot: str) -> Task:
    return Task(f"dtjax/D4RL{robot}-v0", reference=D4RL_REFERENCES[robot])


_MJX_IDS = {
    env_id
    for robot in ("Hopper", "Walker2d", "HalfCheetah")
    for env_id in (f"{robot}-v5", d4rl_task(robot).id)
}


def register_environments() -> None:
    for robot in D4RL_REFERENCES:
        gymnasium.register(d4rl_task(robot).id, f"dtjax.envs.d4rl:{robot}", max_episode_steps=1000)
    for env_id, build in BUILT_IN.items():
        adapter = "dtjax.envs.adapters:AsGymnasium"
        gymnasium.register(
            env_id, adapter, kwargs={"env": env_id}, max_episode_steps=build.max_steps
        )
    for layout, limit in _POINT_MAZE_LIMITS.items():
        gymnasium.register(
            f"dtjax/PointMaze{layout}-v0",
            "dtjax.envs.point_maze:PointMaze",
            kwargs={"layout": layout},
            max_episode_steps=limit,
        )


def as_task(env: EnvLike, logged: Task | None = None) -> Task:
    """The id of the `logged` task stands for that task, with its options.

    A typed id may name a module to import, as `module:Env-v0`. A stored one never does.
    """
    if isinstance(env, Task):
        return env
    if not isinstance(env, str):
        return adapters.own_task(env)
    module, _, env_id = env.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise DtjaxError(f"Cannot import '{module}' for {env}: {first_line(error)}.") from error
    known = {task.id: task for task in [*map(d4rl_task, D4RL_REFERENCES), logged] if task}
    return known.get(env_id, Task(env_id))


def make(task: Task, **options: Any) -> gymnasium.Env[Any, Any]:
    if task.live is not None:
        return maker(task)()
    if task.id not in gymnasium.registry:
        for package in ("gymnasium_robotics", "ale_py"):  # these register ids when imported
            if importlib.util.find_spec(package):
                with contextlib.redirect_stderr(io.StringIO()):  # one prints a notice
                    importlib.import_module(package)
    if task.id not in gymnasium.registry:
        raise DtjaxError(
            f"No environment is registered as '{task.id}'; check the id and its version, "
            "or name the module that registers it, as in --env my_package:MyEnv-v0."
        )
    if task.id.startswith("dtjax/D4RL"):
        require("mujoco", "mujoco")
    if task.id.startswith("dtjax/PointMaze"):
        require("gymnasium_robotics", "mazes")
    try:
        return gymnasium.make(task.id, disable_env_checker=True, **(task.options | options))
    except (gymnasium.error.Error, ImportError, TypeError, OSError) as error:
        raise DtjaxError(f"Cannot build {task.id}: {first_line(error)}.") from error


def maker(task: Task) -> Callable[[], gymnasium.Env[Any, Any]]:
    """Makes many of a task's environments."""
    return functools.partial(make, task) if task.live is None else adapters.own_maker(task.live)


def has_mjx() -> bool:
    return all(map(importlib.util.find_spec, ("mujoco", "mujoco.mjx")))


def jax_form(task: Task, with_mjx: bool) -> adapters.Snapshot | None:
    """The same task in pure JAX, if there is one."""
    if task.live is not None:
        return adapters.Snapshot.of(task.live) if adapters.is_pure(task.live) else None
    env: Environment
    if task.id in BUILT_IN:
        env = BUILT_IN[task.id](**task.options)
    elif task.id == "Pendulum-v1" and not task.options:
        env = pendulum()
    elif task.id in _MJX_IDS and with_mjx and not task.options:
        from dtjax.envs.mjx import locomotion

        env = locomotion(task.id)
    else:
        return None
    return adapters.Snapshot(env, identity=env)
