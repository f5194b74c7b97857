"""Trains the world model of a log once, and keeps it."""

import hashlib
import json

from dtjax.agents.world.learner import stretches
from dtjax.agents.world.settings import WorldEnsemble
from dtjax.algorithm import MAIN
from dtjax.data.trajectories import Trajectories
from dtjax.folders import PathLike, as_path, cache_folder
from dtjax.runs.agent import Agent
from dtjax.training.sharing import train_once

_REVISION = 1  # of the model's code; kept models of another are not used
_LEAST_STRETCHES, _MOST_COLUMNS = 8, 512


def obstacle(data: Trajectories) -> str | None:
    """Why no policy can be judged on this log."""
    if not data.has_rewards:
        return f"{data.name} has no rewards; name their column or give a formula with --reward."
    if data.rewards_delayed:
        return f"The rewards of {data.name} were moved from their steps; leave out --delay-rewards."
    if data.observation_space.has_images:
        return f"{data.name} has images, which the world model cannot imagine; leave them out."
    masks = 0 if data.masks is None else data.masks.shape[1]
    if (
        count := data.observation_space.columns + data.action_space.columns + masks
    ) > _MOST_COLUMNS:
        return f"{data.name} has {count:,} columns, and a world model takes {_MOST_COLUMNS}."
    if len(stretches(data)) < _LEAST_STRETCHES:
        return f"{data.name} is too short to test a model on; log {_LEAST_STRETCHES} episodes."
    return None


def world_of(
    data: Trajectories, world: WorldEnsemble, models: PathLike | None, progress: bool
) -> Agent:
    """The model is a run of its own and no stage of another, so no policy can have used it."""
    config, spaces = world.sized(data.steps), (data.observation_space, data.action_space)
    identity = [_REVISION, data.fingerprint(), vars(config), [each.to_json() for each in spaces]]
    name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
    folder = (cache_folder() / "worlds" if models is None else as_path(models)) / name
    return train_once({MAIN: config}, data, folder, progress=progress)
