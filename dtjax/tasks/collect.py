"""`dtjax.collect`: logs episodes of a built-in task, or of the policy stored in a D4RL file."""

import dataclasses
import functools
import math
import os
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dtjax.console import progress_bar
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Task, Trajectories
from dtjax.envs.catalog import make
from dtjax.errors import DtjaxError, require
from dtjax.evaluation.hosted import Episode, Hosted, is_thread_safe
from dtjax.evaluation.step import episode_seeds
from dtjax.io.folders import check_unused, new_folder
from dtjax.io.load import load
from dtjax.io.readers.arrays import check_size, from_episodes
from dtjax.tasks import behaviours

# Far from evaluation's seeds, so that no score comes from a logged starting state.
_FIRST_SEED, _SEEDS_PER_SET = 2**31, 2**22


@dataclasses.dataclass(frozen=True)
class Recipe:
    task: Task  # where policies are evaluated
    behaviour: Any  # (observation space, action space, env) -> policy
    steps: int
    logging: dict[str, Any] = dataclasses.field(default_factory=dict)  # options while logging


def _at_random(observations: Space, actions: Space, env: Any) -> Any:
    return behaviours.Behaviour(observations, actions)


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
    "pendulum": Recipe(Task("Pendulum-v1"), _swinging, 100_000),
    "key-door": Recipe(Task("dtjax/KeyDoor-v0"), _at_random, 300_000),
    "key-door-pixels": Recipe(Task("dtjax/KeyDoor-v0", {"pixels": True}), _at_random, 300_000),
    "maze": Recipe(Task("dtjax/Maze-v0"), _walking, 20_000, _ANYWHERE),
    "pointmaze-medium": Recipe(Task("dtjax/PointMazeMedium-v0"), _walking, 300_000, _ANYWHERE),
    "pointmaze-large": Recipe(Task("dtjax/PointMazeLarge-v0"), _walking, 300_000, _ANYWHERE),
    "pointmaze-umaze": Recipe(
        Task("dtjax/PointMazeUMaze-v0"),
        functools.partial(_walking, longest=6),
        300_000,
        {"continuing_task": True},
    ),
}


def collect(
    task: str | os.PathLike[str] | Recipe,
    out: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Trajectories:
    """Logs whole episodes until there are at least `steps`. With `out`, saves a Minari data set."""
    recipe = task if isinstance(task, Recipe) else _recipe(os.fspath(task))
    steps = recipe.steps if steps is None else steps
    if steps < 1 or not 0 <= seed < 512:
        raise DtjaxError(
            f"Collect at least 1 step with a seed from 0 to 511, not {steps} with {seed}."
        )
    if out is not None:
        require("minari", "minari")
        check_unused(Path(out))
    with make(recipe.task) as env:
        spaces = Space.from_gymnasium(env.observation_space), Space.from_gymnasium(env.action_space)
        try:
            check_size(2 * steps * sum(array.nbytes for space in spaces for array in space.zeros()))
        except DtjaxError as error:
            raise DtjaxError(f"A set of {steps:,} steps is too large: {error}") from error
        policy = recipe.behaviour(*spaces, env)
        episodes = _log(recipe, policy, steps, seed, is_thread_safe(env), progress)
        if out is not None:
            _write_minari(Path(out), episodes, env, recipe.task)
            return load(out)
    return dataclasses.replace(
        from_episodes(episodes, spaces=spaces), name=recipe.task.id, task=recipe.task
    )


def _recipe(name: str) -> Recipe:
    if name.lower() in TASKS:
        return TASKS[name.lower()]
    if not Path(name).is_file():
        raise DtjaxError(
            f"'{name}' is neither a D4RL file nor one of the tasks {', '.join(TASKS)}."
        )
    layers, task = behaviours.stored_layers(Path(name)), load(name).task
    if task is None:
        raise DtjaxError(f"{name} is not from D4RL's Hopper, Walker2d, HalfCheetah or Ant.")
    return Recipe(task, lambda seen, done, _: behaviours.GaussianMLP(seen, done, layers), 1_000_000)


def _log(
    recipe: Recipe, policy: Any, steps: int, seed: int, thread_safe: bool, progress: bool
) -> list[dict[str, Any]]:
    logged: dict[int, dict[str, Any]] = {}
    total, begun = 0, 0
    with progress_bar("Collecting", steps, show=progress) as advance:

        def keep(episode: Episode) -> None:
            last = np.arange(episode.length) == episode.length - 1
            logged[begun + episode.index] = {
                "observations": jax.tree.map(lambda *rows: np.stack(rows), *episode.observations),
                "actions": np.stack(episode.actions),
                "rewards": np.array(episode.rewards),
                "terminations": last & episode.terminated,
                "truncations": last & (not episode.terminated),
            }
            advance(episode.length)

        make_env = functools.partial(make, recipe.task, **recipe.logging)
        driver = Hosted(make_env, thread_safe=thread_safe, record=True, on_episode=keep)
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
    with new_folder(out) as folder:
        storage = MinariStorage.new(
            folder / "data", env.observation_space, env.action_space, env.spec, jpeg_encoding=False
        )
        storage.update_episodes([EpisodeBuffer(**episode) for episode in episodes])
        storage.update_metadata(metadata)
