"""Run folders. docs/training.md describes the format."""

import contextlib
import dataclasses
import json
import os
import platform
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from flax import traverse_util

from dtjax.agents.agent import LEARNERS, Agent, agent_name
from dtjax.agents.critic import QFunction
from dtjax.agents.learner import Profile
from dtjax.base import Tree
from dtjax.console import warn
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Task, Trajectories
from dtjax.data.windows import held_out_episodes
from dtjax.errors import DtjaxError, first_line
from dtjax.io import checkpoints
from dtjax.io.folders import is_run, new_folder, replace_text, writing
from dtjax.io.load import load

FORMAT = 1
_PACKAGES = (
    "dtjax",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "gymnasium",
    "mujoco",
)


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A run's description, and its folder if it has one."""

    learners: dict[str, Any]  # by stage, in the order of training: "critic" if any, then "agent"
    seeds: tuple[int, ...]
    data_returns: np.ndarray
    task: Task | None
    data: dict[str, Any]  # its name, size, fingerprint and recipe
    options: dict[str, Any]  # of the training loop
    folder: Path | None = None
    versions: dict[str, str] = dataclasses.field(default_factory=versions)

    @property
    def path(self) -> Path:
        assert self.folder is not None
        return self.folder

    @property
    def name(self) -> str:
        return agent_name(self.learners["agent"].config, "critic" in self.learners)

    def checkpoint_folder(self, stage: str) -> Path:
        return self.path / "checkpoints" / stage

    def steps_done(self, stage: str) -> int | None:
        return checkpoints.latest_step(self.checkpoint_folder(stage))

    def load_data(self, moved: Any = None) -> Trajectories:
        """The data that the run was trained on, from where it was or from `moved`."""
        recipe = dict(self.data.get("recipe") or {})
        sources = recipe.pop("sources", None)
        if moved is None and sources is None:
            raise DtjaxError(f"The data of {self.path} did not come from a file; pass it as data.")
        data = (
            moved
            if isinstance(moved, Trajectories)
            else load(sources if moved is None else moved, **recipe)
        )
        if data.fingerprint() != self.data["fingerprint"]:
            raise DtjaxError(
                f"{data.name} has changed since {self.path} began; pass the original as --data, "
                "or train a new run with --start-from."
            )
        return data

    def held_out_data(self) -> Trajectories:
        data = self.load_data()
        episodes = held_out_episodes(data.episodes, self.learners["agent"].config.held_out)
        if not len(episodes):
            warn(f"{self.path} held out no episodes, so these are ones that it was trained on.")
        return data.select(episodes) if len(episodes) else data

    def agent(self, weights: dict[str, Tree]) -> Agent:
        critic = (
            QFunction(self.learners["critic"], weights["critic"]) if "critic" in weights else None
        )
        return Agent(
            self.learners["agent"],
            weights["agent"],
            self.seeds,
            self.data_returns,
            self.task,
            critic,
        )

    def create(self, out: Path, first_weights: Tree = None) -> "Run":
        """The folder appears whole, or not at all."""
        with new_folder(out) as scratch:
            run = dataclasses.replace(self, folder=scratch)
            arrays: dict[str, Any] = {
                f"{stage}.{name}": value
                for stage, learner in self.learners.items()
                for name, value in learner.statistics.items()
            }
            np.savez(scratch / "statistics.npz", data_returns=self.data_returns, **arrays)
            run.write_description()
            if first_weights is not None:
                checkpoints.save(
                    run.checkpoint_folder("agent"), 0, flatten(first_weights, "trained")
                )
        return dataclasses.replace(self, folder=out)

    def write_description(self) -> None:
        profile = self.learners["agent"].profile
        description = {
            "format": FORMAT,
            "stages": {
                stage: {"kind": type(learner.config).__name__, "settings": vars(learner.config)}
                for stage, learner in self.learners.items()
            },
            "seeds": self.seeds,
            "profile": vars(profile) | {name: getattr(profile, name).to_json() for name in _SPACES},
            "task": self.task and vars(self.task),
            "data": self.data,
            "options": self.options,
            "versions": self.versions,
        }
        replace_text(self.path / "run.json", json.dumps(description, indent=1))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when its process dies, however that happens."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with writing(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise DtjaxError(
                    f"Another process is training in {self.path}; wait for it, or stop it first."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def records(self, name: str) -> list[dict[str, Any]]:
        """The rows of `metrics` or `evaluations`, without any that a crash cut short."""
        path, rows = self.path / f"{name}.jsonl", []
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def evaluations(self) -> list[dict[str, Any]]:
        """Those of the last checkpoint."""
        return [
            row for row in self.records("evaluations") if row["step"] == self.steps_done("agent")
        ]

    def store_evaluations(self, rows: list[dict[str, Any]]) -> None:
        """A run that may only be read is left as it is."""
        if os.access(self.path, os.W_OK):
            self.append("evaluations", [row | {"step": self.steps_done("agent")} for row in rows])

    def append(self, name: str, rows: list[dict[str, Any]]) -> None:
        path = self.path / f"{name}.jsonl"
        with writing(path), path.open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(row) + "\n" for row in rows))


_SPACES = ("observation_space", "action_space")


def flatten(tree: Tree, prefix: str) -> checkpoints.Arrays:
    return {
        name: np.asarray(leaf)
        for name, leaf in traverse_util.flatten_dict({prefix: tree}, sep="-").items()
    }


def unflatten(arrays: checkpoints.Arrays, prefix: str) -> Tree:
    return traverse_util.unflatten_dict(arrays, sep="-").get(prefix)


def open_run(path: str | os.PathLike[str]) -> Run:
    folder = Path(path)
    if not is_run(folder):
        raise DtjaxError(f"{folder} is not a run folder; pass the --out of an earlier training.")
    try:
        description = json.loads((folder / "run.json").read_text(encoding="utf-8"))
        version = description["format"]
        if version <= FORMAT:
            return _parse(description, folder)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DtjaxError(
            f"The run {folder} is damaged ({first_line(error)}); "
            "restore its run.json and statistics.npz from a copy."
        ) from error
    raise DtjaxError(
        f"{folder} has format {version}, and this dtjax reads up to {FORMAT}; upgrade dtjax."
    )


def _parse(description: dict[str, Any], folder: Path) -> Run:
    with np.load(folder / "statistics.npz", allow_pickle=False) as archive:
        arrays = dict(archive)
    stored = description["profile"]
    profile = Profile(**stored | {name: Space.from_json(stored[name]) for name in _SPACES})
    kinds, learners = {kind.__name__: kind for kind in LEARNERS}, {}
    for stage, entry in description["stages"].items():
        kind = kinds[entry["kind"]]
        statistics = traverse_util.unflatten_dict(arrays, sep=".")[stage]
        learners[stage] = LEARNERS[kind](kind(**entry["settings"]), profile, statistics)
    task = description["task"] and Task(**description["task"])
    rest = description["data"], description["options"], folder, description["versions"]
    return Run(learners, tuple(description["seeds"]), arrays["data_returns"], task, *rest)


def restore(path: str | os.PathLike[str]) -> Agent:
    """The agent at a run's last checkpoint. Nothing but the folder is needed."""
    run, weights = open_run(path), {}
    for stage, learner in run.learners.items():
        step = run.steps_done(stage)
        if step is None:
            raise DtjaxError(
                f"{run.path} has no checkpoint of its {stage} yet; run dtjax resume on it."
            )
        if step < learner.config.steps and run.data:
            warn(f"{run.path} is unfinished, at step {step:,} of {learner.config.steps:,}.")
        weights[stage] = unflatten(checkpoints.read(run.checkpoint_folder(stage), step), "trained")
    return run.agent(weights)
