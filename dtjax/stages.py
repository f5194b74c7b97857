"""Learners as plain JSON and arrays, which is how run folders and exports hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtjax import algorithm
from dtjax.base import Learner
from dtjax.data.scaling import Scaling
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Profile
from dtjax.errors import DtjaxError, first_line

_SPACES = ("observation_space", "action_space")


class AgentUnavailable(DtjaxError):
    """What was stored is whole, but the code of its agent is missing or has changed."""


def describe(learners: Mapping[str, Learner]) -> dict[str, Any]:
    profile = learners[algorithm.MAIN].profile
    stages = {
        stage: {
            "kind": type(learner.config).__name__,
            "module": type(learner.config).__module__,
            "settings": vars(learner.config),
        }
        for stage, learner in learners.items()
    }
    spaces = {name: getattr(profile, name).to_json() for name in _SPACES}
    return {"stages": stages, "profile": vars(profile) | spaces}


def statistics(learners: Mapping[str, Learner]) -> dict[str, np.ndarray]:
    return {
        f"{stage}.{name}": np.asarray(value)
        for stage, learner in learners.items()
        for name, value in learner.statistics.items()
    }


def rebuild(described: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Learner]:
    """The inverse of `describe` and `statistics`."""
    stored = described["profile"]
    profile = Profile(**stored | {name: Space.from_json(stored[name]) for name in _SPACES})
    learners = {}
    for stage, entry in described["stages"].items():
        config, prefix = _config(entry), f"{stage}."
        own = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
        if "mean" in own and "low" not in own:
            own |= Scaling.unknown_ranges(own["mean"], own["deviation"], profile.action_space)
        learners[stage] = config.learner(config, profile, own)
    return learners


def _config(entry: dict[str, Any]) -> algorithm.Algorithm:
    name, module = entry["kind"], entry.get("module")
    kind = algorithm.find(name, module)
    if kind is None:
        where = "the script that trained it" if module in (None, "__main__") else module
        raise AgentUnavailable(
            f"its agent {name}, from {where}, is not installed; import that module first, "
            "or name it with --import."
        )
    try:
        return kind(**{**kind.earlier, **entry["settings"]})
    except TypeError as error:
        if module is None:
            raise
        raise AgentUnavailable(
            f"its agent {name} has changed since ({first_line(error)}); use its earlier code."
        ) from error
