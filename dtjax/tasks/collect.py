"""`dtjax.collect`: logs a built-in task, the policy stored in a D4RL file, or any policy."""

import dataclasses
import functools
import math
import os
import re
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from dtjax.base import Policy
from dtjax.console import progress_bar
from dtjax.data import storage
from dtjax.data.joining import join
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Task, Trajectories
from dtjax.envs.catalog import EnvLike, as_task, make, maker
from dtjax.envs.compatibility import check_spaces
from dtjax.errors import DtjaxError, require
from dtjax.evaluation.deciders import Actable
from dtjax.evaluation.hosted import Episode, Hosted
from dtjax.evaluation.pool import Pool
from dtjax.evaluation.step import episode_seeds
from dtjax.folders import PathLike, as_path, check_unused, new_folder
from dtjax.readers.formats import objects
from dtjax.readers.load import from_parts, load
from dtjax.readers.options import Reading
from dtjax.settings import Episodes
from dtjax.tasks import behaviours

# Far from evaluation's seeds, so that no score comes from a logged starting state.
_FIRST_SEED, _SEEDS_PER_SET = 2**31, 2**22


@dataclasses.dataclass(frozen=True)
class Recipe:
    task: Task  # where policies are evaluated
    behaviour: Any  # (observation space, action space, env) -> policy
    steps: int = 100_000
    logging: dict[str, Any] = dataclasses.field(default_factory=dict)  # options while logging
    stops: bool = False  # the behaviour's info cuts episodes off


def _at_random(observations: Space, actions: Space, env: Any) -> Any:
    if isinstance(env.action_space, gymnasium.spaces.Box) and not env.action_space.is_bounded():
        raise DtjaxError("Random actions need bounds, which this environment lacks; pass a policy.")
    return behaviours.AtRandom(observations, actions)


def _swinging(observations: Space, actions: Space, env: Any) -> Any:
    return behaviours.SwingUp(observations, actions)


def _walking(observations: Space, actions: Space, env: Any, longest: int = 3) -> Any:
    from dtjax.envs.grids import Maze

    maze = getattr(env.unwrapped, "maze", None)
    if maze is None:
        centres, gain = np.argwhere(~Maze.walls), 3.0
    else:
        free = np.argwhere(np.array(maze.maze_map) != 1)
        centres, gain = np.array([maze.cell_rowcol_to_xy(cell) for cell in free]), 10.0
    routes = behaviours.Waypoints.routes(centres)
    return behaviours.Waypoints(
        observations, actions, centres.astype(np.float32), routes, gain, longest, longest == 3
    )


_ANYWHERE = {"start_anywhere": True}
TASKS = {
    "pendulum": Recipe(Task("Pendulum-v1"), _swinging),
    "key-door": Recipe(Task("dtjax/KeyDoor-v0"), _at_random, 300_000),
    "key-door-pixels": Recipe(Task("dtjax/KeyDoor-v0", {"pixels": True}), _at_random, 300_000),
    "maze": Recipe(Task("dtjax/Maze-v0"), _walking, 20_000, _ANYWHERE, stops=True),
    **{
        f"pointmaze-{layout.lower()}": Recipe(
            Task(f"dtjax/PointMaze{layout}-v0"), _walking, 300_000, _ANYWHERE, stops=True
        )
        for layout in ("Medium", "Large", "Rooms", "Halls")
    },
    "pointmaze-umaze": Recipe(
        Task("dtjax/PointMazeUMaze-v0"),
        functools.partial(_walking, longest=6),
        300_000,
        {"continuing_task": True},
    ),
}


def collect(
    task: EnvLike | PathLike | Recipe,
    out: PathLike | None = None,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = True,
    *,
    policy: Actable | None = None,
    max_steps: int | None = None,
) -> Trajectories:
    """Logs whole episodes until there are at least `steps`.

    Args:
        task: A built-in task, a D4RL file, or an environment as `evaluate` takes it.
        out: A new folder for a Minari data set.
        steps: By default the task's own number, or 100,000.
        policy: A policy or a plain function. By default the task's own, or else random actions.
        max_steps: Cuts episodes off, as in `evaluate`.
    """
    recipe = _recipe(task)
    if policy is not None:
        if not (isinstance(policy, Policy) or callable(policy)):
            raise DtjaxError("collect takes one policy or function, as from agent.policy(seed=0).")
        recipe = dataclasses.replace(recipe, behaviour=lambda *_: policy, stops=False)
    steps = recipe.steps if steps is None else steps
    if steps < 1 or not 0 <= seed < 512:
        raise DtjaxError(
            f"Collect at least 1 step with a seed from 0 to 511, not {steps} with {seed}."
        )
    max_steps = Episodes(max_steps=max_steps).max_steps
    if out is not None:
        require("minari", "minari")
        check_unused(as_path(out))
    task = recipe.task
    logged_in = dataclasses.replace(task, options=task.options | recipe.logging)
    with Pool(maker(logged_in)) as pool:
        env = pool.example
        spaces = Space.from_gymnasium(env.observation_space), Space.from_gymnasium(env.action_space)
        size = 2 * steps * sum(array.nbytes for space in spaces for array in space.zeros())
        if size > (limit := storage.memory_limit()):
            raise DtjaxError(
                f"A set of {steps:,} steps is too large: it needs {size / 1e9:,.1f} GB, above the "
                f"limit of a third of the memory ({limit / 1e9:,.1f} GB); collect it in parts."
            )
        behaviour = recipe.behaviour(*spaces, env)
        if isinstance(behaviour, Policy):
            seen, done = behaviour.observation_space, behaviour.action_space
            check_spaces(seen, done, env, "The policy", task.id)
        driver = Hosted(pool, max_steps=max_steps, record=True, policy_stops=recipe.stops)
        episodes = _log(driver, behaviour, steps, seed, progress)
    if out is None:
        reading, about = Reading(), {"declared": objects.declared(*spaces), "source": task.id}
        parts = (objects.episode(each, at, reading, **about) for at, each in enumerate(episodes))
        data = join(list(from_parts(parts, reading)))
    else:
        _write_minari(as_path(out), episodes, env, task)
        data = load(out)
    return dataclasses.replace(data, task=data.task or task)


def _recipe(task: EnvLike | PathLike | Recipe) -> Recipe:
    if isinstance(task, Recipe):
        return task
    if not isinstance(task, (str, os.PathLike)):
        return Recipe(as_task(task), _at_random)
    name = os.fspath(task)
    if name.lower() in TASKS:
        return TASKS[name.lower()]
    if as_path(name).is_file():
        return _stored_recipe(as_path(name))
    if name in gymnasium.registry or re.search(r"-v\d+$|:", name):
        return Recipe(as_task(name), _at_random)
    raise DtjaxError(
        f"'{name}' is not a D4RL file, an environment's id or one of the tasks {', '.join(TASKS)}."
    )


def _stored_recipe(name: Path) -> Recipe:
    layers, task = behaviours.stored_layers(name), load(name).task
    if task is None:
        raise DtjaxError(f"{name} is not from D4RL's Hopper, Walker2d, HalfCheetah or Ant.")
    return Recipe(task, lambda seen, done, _: behaviours.GaussianMLP(seen, done, layers), 1_000_000)


def _log(
    driver: Hosted, policy: Actable, steps: int, seed: int, progress: bool
) -> list[dict[str, Any]]:
    logged: dict[int, dict[str, Any]] = {}
    total, begun = 0, 0
    with progress_bar("Collecting", steps, show=progress) as advance:

        def keep(episode: Episode) -> None:
            last = np.arange(episode.length) == episode.length - 1
            logged[begun + episode.index] = {
                "observations": jax.tree.map(lambda *rows: np.stack(rows), *episode.observations),
                "actions": jax.tree.map(lambda *rows: np.stack(rows), *episode.actions),
                "rewards": np.array(episode.rewards),
                "terminations": last & episode.terminated,
                "truncations": last & (not episode.terminated),
            }
            if len(episode.masks) == len(episode.observations):
                logged[begun + episode.index]["infos"] = {"action_mask": np.stack(episode.masks)}
            advance(episode.length)

        driver.on_episode = keep
        while total < steps:
            count = (
                math.ceil((steps - total) * begun / total) if total else min(64, steps // 1000 + 1)
            )
            seeds = episode_seeds(_FIRST_SEED + seed * _SEEDS_PER_SET + begun, count)
            total += driver.run([policy], seeds).lengths.sum()
            begun += count
    episodes = [logged[index] for index in range(begun)]
    ends = np.cumsum([len(episode["rewards"]) for episode in episodes])
    return episodes[: np.searchsorted(ends, steps) + 1]


def _write_minari(out: Path, episodes: list[dict[str, Any]], env: Any, task: Task) -> None:
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    name = re.sub(r"[^\w-]", "-", out.resolve().name, flags=re.ASCII)
    metadata = {
        "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
        "algorithm_name": "dtjax collect",
    }
    if task.reference:
        metadata |= dict(zip(("ref_min_score", "ref_max_score"), task.reference, strict=True))
    spec = None  # the caller's own environment may differ from what its id would build
    if task.live is None:
        with make(task) as evaluated_in:
            spec = evaluated_in.spec
    with new_folder(out) as folder:
        storage = MinariStorage.new(
            folder / "data", env.observation_space, env.action_space, spec, jpeg_encoding=False
        )
        storage.update_episodes([EpisodeBuffer(**episode) for episode in episodes])
        storage.update_metadata(metadata)
