"""Records where a run's data came from, and reads the same data again."""

from typing import Any

from dtjax.console import warn
from dtjax.data.joining import conform
from dtjax.data.trajectories import Trajectories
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
    }


def reload(source: dict[str, Any], moved: Any = None, role: str = "data") -> Trajectories:
    """The set that `source` describes, from where it was or from `moved`."""
    recipe = dict(source.get("recipe") or {})
    paths = recipe.pop("sources", None)
    if moved is None and paths is None:
        raise DtjaxError(f"The run's {role} did not come from a file; pass it as {role}.")
    if isinstance(moved, Trajectories):
        data = moved
    else:
        data = load(paths if moved is None else moved, **recipe)
    if data.fingerprint() != source["fingerprint"]:
        raise DtjaxError(
            f"{data.name} has changed since the run began; pass the original as --{role}, "
            "or train a new run with --start-from."
        )
    return data


def load_like(data: Trajectories, source: Any) -> Trajectories:
    """Another set, read with the same column names and decimal mark."""
    if isinstance(source, Trajectories):
        return source
    recipe = data.recipe or {}
    return load(source, columns=recipe.get("columns"), decimal=recipe.get("decimal"))


def held_out_data(run: Run) -> Trajectories:
    data = reload(run.data)
    if run.validation:
        return conform(reload(run.validation, role="validation"), data)
    episodes = held_out_episodes(data.episodes, run.learner.config.held_out)
    if not len(episodes):
        warn("The run held out no episodes, so these are ones that it was trained on.")
    return data.select(episodes) if len(episodes) else data
