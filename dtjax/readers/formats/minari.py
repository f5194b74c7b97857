"""Minari data sets, by id, by folder or as objects.

Minari builds the environment named in a set's metadata when a space is missing there, which runs
whatever code the metadata names. So the storage is opened here with spaces that are already known.
"""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from dtjax.data.spaces import Space
from dtjax.data.trajectories import Task
from dtjax.envs.catalog import as_task, make
from dtjax.errors import DtjaxError, first_line, require
from dtjax.readers.formats import objects
from dtjax.readers.options import Reading
from dtjax.readers.part import Part

_PASSIVE_WRAPPERS = {
    "ClipAction", "DataCollector", "HumanRendering", "OrderEnforcing", "PassiveEnvChecker",
    "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "TimeLimit",
}  # fmt: skip


def locate(dataset_id: str) -> Path:
    """The folder of an id, which is downloaded if it is absent."""
    minari = require("minari", "minari")
    folder = Path(minari.storage.get_dataset_path(dataset_id))
    if not (folder / "data").exists():
        try:
            with contextlib.redirect_stdout(sys.stderr):
                minari.download_dataset(dataset_id)
        except Exception as error:  # each HTTP client raises its own
            raise DtjaxError(
                f"there is no such file, and downloading it from Minari failed "
                f"({first_line(error)}); check the name and the connection."
            ) from error
    return folder


def is_folder(folder: Path) -> bool:
    files = (folder / "metadata.json", folder / "data/metadata.json")
    return any(file.is_file() and b'"total_episodes"' in file.read_bytes() for file in files)


def read(folder: Path, reading: Reading) -> Iterator[Part]:
    folder = folder if (folder / "metadata.json").exists() else folder / "data"
    serialization = require("minari.serialization", "minari")
    metadata = json.loads((folder / "metadata.json").read_text(encoding="utf-8"))
    names = ("observation_space", "action_space")
    if all(name in metadata for name in names):
        spaces = [serialization.deserialize_space(metadata[name]) for name in names]
    else:
        env = make(_task(metadata) or Task("(none is named)"))
        spaces = [getattr(env, name) for name in names]
        env.close()
    backend = require("minari.dataset._storages", "minari").get_minari_storage(
        metadata["data_format"]
    )
    storage = backend(folder, *spaces, jpeg_encoding=metadata.get("jpeg_encoding", True))
    indices = range(metadata["total_episodes"])
    return _parts(storage, indices, metadata["total_steps"], metadata, reading)


def read_dataset(dataset: Any, reading: Reading) -> Iterator[Part]:
    """A `MinariDataset`, which may be filtered."""
    storage = dataset.storage
    return _parts(storage, dataset.episode_indices, dataset.total_steps, storage.metadata, reading)


def _parts(
    storage: Any, indices: Iterable[int], steps: int, metadata: Any, reading: Reading
) -> Iterator[Part]:
    spaces = map(Space.from_gymnasium, (storage.observation_space, storage.action_space))
    about: dict[str, Any] = {"declared": objects.declared(*spaces), "task": _task(metadata)}
    found = 0
    if wrappers := _active_wrappers(metadata):
        note = (
            f"It was logged through the wrappers {', '.join(wrappers)}, so the bare environment is "
            "not its own; evaluate in one that you wrap or register."
        )
        about |= {"notes": (note,), "task": None}
    for index, fields in enumerate(storage.get_episodes(indices)):
        found += len(fields["rewards"])
        logged = {name: own for name, own in fields.items() if name != "id" and own is not None}
        yield objects.episode(logged, index, reading, **about)
    if found != steps:
        raise DtjaxError(
            f"it has {found:,} steps where its metadata says {steps:,}; "
            "it is damaged, so fetch it again."
        )


def _spec(metadata: Any) -> dict[str, Any]:
    return dict(json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}"))


def _active_wrappers(metadata: Any) -> list[str]:
    """Those that may change observations, actions or rewards, and that the id does not imply."""
    spec = _spec(metadata)
    registered = gymnasium.registry.get(spec.get("id", ""))
    implied = {wrapper.name for wrapper in registered.additional_wrappers} if registered else set()
    names = [wrapper["name"] for wrapper in spec.get("additional_wrappers", ())]
    return [name for name in names if name not in _PASSIVE_WRAPPERS | implied]


def _task(metadata: Any) -> Task | None:
    """Only the id and plain options are kept. The stored entry point and wrappers never run."""
    spec = _spec(metadata)
    if not spec or ":" in spec["id"]:
        return None
    task, options = as_task(spec["id"]), dict(spec.get("kwargs") or {})
    options.pop("render_mode", None)
    if spec.get("max_episode_steps"):
        options["max_episode_steps"] = spec["max_episode_steps"]
    scores = [metadata.get("ref_min_score"), metadata.get("ref_max_score")]
    usable = None not in scores and np.isfinite(scores).all() and scores[0] != scores[1]
    return Task(task.id, _changed_options(task.id, options), scores if usable else task.reference)


def _changed_options(env_id: str, options: dict[str, Any]) -> dict[str, Any]:
    spec = gymnasium.registry.get(env_id)
    usual = spec.kwargs | {"max_episode_steps": spec.max_episode_steps} if spec else {}
    return {name: value for name, value in options.items() if usual.get(name, ...) != value}
