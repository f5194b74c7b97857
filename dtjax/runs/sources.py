"""Records where a run's data came from, and reads the same data again."""

import contextlib
import dataclasses
from typing import Any

from dtjax.console import warn
from dtjax.data.joining import in_spaces
from dtjax.data.trajectories import Trajectories
from dtjax.data.wild import tamed
from dtjax.data.windows import held_out_episodes
from dtjax.errors import DtjaxError
from dtjax.readers.load import load
from dtjax.runs.description import Run


def describe(data: Trajectories) -> dict[str, Any]:
    return {
        "name": data.name,
        "steps": data.steps,
        "fingerprint": data.fingerprint(),
        "recipe": data.recipe,
        "prepared": True,  # its masks count, and its wild cells do not
    }


def reload(run: Run, moved: Any = None, role: str = "data") -> Trajectories:
    """The run's data or validation set as it trained on it, from where it was or from `moved`."""
    source, profile = getattr(run, role), run.learner.profile
    recipe = dict(source.get("recipe") or {})
    paths = recipe.pop("sources", None)
    if moved is None and paths is None:
        raise DtjaxError(f"The run's {role} did not come from a file; pass it as {role}.")
    if isinstance(moved, Trajectories):
        data = moved
    else:
        data = load(paths if moved is None else moved, **recipe)
    data = data if source.get("prepared") else dataclasses.replace(data, masks=None)
    with contextlib.suppress(DtjaxError):  # then it has changed
        data = in_spaces(data, profile.observation_space, profile.action_space, "the run")
    data = data.delayed() if profile.rewards_delayed and not data.rewards_delayed else data
    if data.fingerprint() != source["fingerprint"]:
        raise DtjaxError(
            f"{data.name} has changed since the run began; pass the original as --{role}, "
            "or train a new run with --start-from."
        )
    return tamed(data) if source.get("prepared") else data


def load_like(data: Trajectories, source: Any) -> Trajectories:
    """Another set, read with the same column names and decimal mark."""
    if isinstance(source, Trajectories):
        return source
    recipe = data.recipe or {}
    return load(source, columns=recipe.get("columns"), decimal=recipe.get("decimal"))


def held_out_data(run: Run) -> Trajectories:
    if run.validation:
        return reload(run, role="validation")
    data = reload(run)
    episodes = held_out_episodes(data.episodes, run.learner.config.held_out)
    if not len(episodes):
        warn("The run held out no episodes, so these are ones that it was trained on.")
    return data.select(episodes) if len(episodes) else data
