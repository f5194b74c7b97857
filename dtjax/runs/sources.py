"""Records where a run's data came from, and reads the same data again."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from dtjax.console import warn
from dtjax.data.joining import in_spaces
from dtjax.data.trajectories import Trajectories
from dtjax.data.wild import tamed
from dtjax.data.windows import held_out
from dtjax.errors import DtjaxError
from dtjax.readers.load import load_with
from dtjax.runs.description import Run


def describe(data: Trajectories) -> dict[str, Any]:
    return {
        "name": data.name,
        "steps": data.steps,
        "fingerprint": data.fingerprint(),
        "recipe": data.recipe,
        "prepared": True,  # its masks count, and its wild cells do not
        "reader": 2,
    }


def reload(run: Run, moved: Any = None, role: str = "data") -> Trajectories:
    """The run's data or validation set as it trained on it, from where it was or from `moved`."""
    source, profile = getattr(run, role), run.learner.profile
    recipe = source.get("recipe") or {}
    if moved is None and not recipe:
        raise DtjaxError(f"The run's {role} did not come from a file; pass it as {role}.")
    is_early = "reader" not in source
    if isinstance(moved, Trajectories):
        data = moved
    else:
        options = {name: value for name, value in recipe.items() if name != "sources"}
        if is_early and not any(profile.action_space.choices):  # which keeps the sign of a zero
            options["types"] = {"action": "continuous"}
        data = load_with([recipe["sources"] if moved is None else moved], options, None, is_early)
    data = data if source.get("prepared") else dataclasses.replace(data, masks=None)
    data = dataclasses.replace(data, held_out=None) if is_early else data
    with contextlib.suppress(DtjaxError):  # then it has changed
        data = in_spaces(data, profile.observation_space, profile.action_space, "the run")
    data = data.delayed() if profile.rewards_delayed and not data.rewards_delayed else data
    readings = [data]
    if is_early:  # it took an episode for terminated if that was short of the longest
        readings.append(dataclasses.replace(data, terminated=data.lengths < data.lengths.max()))
    for each in readings:
        if each.fingerprint() == source["fingerprint"]:
            return tamed(each) if source.get("prepared") else each
    raise DtjaxError(
        f"{data.name} has changed since the run began; pass the original as --{role}, "
        "or train a new run with --start-from."
    )


def load_like(recipe: Mapping[str, Any] | None, source: Any) -> Trajectories:
    """Another set, read with the same names, types, formula and decimal mark."""
    if isinstance(source, Trajectories):
        return source
    kept = ("columns", "types", "reward", "decimal")
    return load_with([source], {name: (recipe or {}).get(name) for name in kept})


def held_out_data(run: Run) -> Trajectories:
    if run.validation:
        return reload(run, role="validation")
    data = reload(run)
    episodes = held_out(data, run.learner.config.held_out)
    if not len(episodes):
        warn("The run held out no episodes, so these are ones that it was trained on.")
    return data.select(episodes) if len(episodes) else data
