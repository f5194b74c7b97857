"""What a run is, apart from its weights, and how run.json and statistics.npz store that."""

import contextlib
import dataclasses
import hashlib
import json
import platform
from importlib import metadata
from typing import Any

import numpy as np

from dtjax import algorithm, stages
from dtjax.algorithm import MAIN, Algorithm
from dtjax.base import Learner
from dtjax.data.trajectories import Task
from dtjax.errors import DtjaxError, first_line
from dtjax.runs.checkpoints import Arrays, digest
from dtjax.settings import Monitoring

FORMAT = 2
_PACKAGES = "dtjax jax jaxlib flax optax orbax-checkpoint numpy gymnasium mujoco"


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    learners: dict[str, Learner]  # by stage, in the order of training: helpers, then the agent
    seeds: tuple[int, ...]
    data_returns: np.ndarray
    task: Task | None
    data: dict[str, Any] = dataclasses.field(default_factory=dict)  # its source; empty if imported
    validation: dict[str, Any] | None = None  # the same, of a set of the user's own
    monitoring: Monitoring = dataclasses.field(default_factory=Monitoring)
    versions: dict[str, str] = dataclasses.field(default_factory=versions)
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)  # of its policy's options

    @property
    def learner(self) -> Learner:
        return self.learners[MAIN]

    @property
    def helpers(self) -> dict[str, Algorithm]:
        return {stage: each.config for stage, each in self.learners.items() if stage != MAIN}

    @property
    def name(self) -> str:
        agents = [name for name, each in self.helpers.items() if algorithm.acts(type(each))]
        return "+".join([type(self.learner.config).__name__, *agents])

    def statistics(self) -> Arrays:
        return {"data_returns": self.data_returns} | stages.statistics(self.learners)

    def to_json(self) -> dict[str, Any]:
        described = {
            "format": FORMAT,
            **stages.describe(self.learners),
            "seeds": self.seeds,
            "task": self.task and self.task.to_json(),
            "data": self.data,
            "validation": self.validation,
            "options": vars(self.monitoring),
            "versions": self.versions,
            **({"defaults": self.defaults} if self.defaults else {}),
            "statistics": digest(self.statistics()).hex(),
        }
        try:
            return described | {"checksum": checksum(described)}
        except TypeError as error:
            raise DtjaxError(
                f"The run cannot be stored ({first_line(error)}); "
                "give settings only numbers, text, flags and tuples of those."
            ) from error


def checksum(described: dict[str, Any]) -> str:
    """It also names the run in its checkpoints, so it leaves out the length, which may grow."""
    kept = json.loads(json.dumps(described))
    kept.pop("checksum", None)
    del kept["stages"][MAIN]["settings"]["steps"]
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()


def parse(described: dict[str, Any], statistics: Arrays) -> Run:
    """Damage raises ValueError, KeyError, TypeError or AttributeError."""
    if "checksum" in described or described["format"] != 1:
        if described["checksum"] != checksum(described):
            raise ValueError("run.json was edited")
        if described["statistics"] != digest(statistics).hex():
            raise ValueError("statistics.npz is not this run's")
    else:
        described = _from_format_1(described, len(statistics["data_returns"]))
    return Run(
        stages.rebuild(described, statistics),
        tuple(map(int, described["seeds"])),
        statistics["data_returns"],
        described["task"] and Task(**described["task"]),
        dict(described["data"]),
        described["validation"],
        Monitoring(**described["options"]),
        described["versions"],
        dict(described.get("defaults", {})),
    )


def _from_format_1(described: dict[str, Any], episodes: int) -> dict[str, Any]:
    """It had no checksums and no validation set, and held nothing out of under 20 episodes."""
    held_out = {"held_out": 0.0} if episodes < 20 and described["data"] else {}
    entries = {stage: described["stages"][stage] for stage in [*described["stages"], MAIN]}
    entries = {stage: e | {"settings": e["settings"] | held_out} for stage, e in entries.items()}
    return described | {"stages": entries, "validation": None}
