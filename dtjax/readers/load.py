"""`dtjax.load`: picks the reader for a source."""

import dataclasses
import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from dtjax.data.joining import join
from dtjax.data.trajectories import Trajectories
from dtjax.envs.catalog import EnvLike, as_task, make
from dtjax.envs.compatibility import check_spaces
from dtjax.errors import DtjaxError, first_line
from dtjax.folders import as_path
from dtjax.readers import arrays, hdf5, minari, npz, tables
from dtjax.readers.names import Columns

_MINARI_ID = re.compile(r"[\w-]+(/[\w-]+)*-v\d+")
_DAMAGE = (OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


def load(
    *sources: Any,
    columns: Columns | None = None,
    decimal: Literal[".", ","] | None = None,
    best: float | None = None,
    delay_rewards: bool = False,
    env: EnvLike | None = None,
) -> Trajectories:
    """Reads, checks and joins logged episodes.

    Args:
        sources: Minari ids or folders; HDF5, npz, CSV or Parquet files; dicts of flat arrays;
            lists of episodes; DataFrames; or `MinariDataset`s.
        columns: Names for roles that are not found by themselves, such as
            `{"observation": "x,y,joint_*", "reward": "profit"}`.
        decimal: A table's decimal mark, where its numbers leave that open.
        best: Keep this fraction of the episodes, those with the highest returns.
        delay_rewards: Move each episode's return to its last step.
        env: The data's environment, checked against the data: an id, an instance or a factory.
    """
    if len(sources) == 1 and isinstance(sources[0], (list, tuple)) and _all_named(sources[0]):
        sources = tuple(sources[0])
    if not sources:
        raise DtjaxError("No data was given; pass a file, a Minari id or arrays.")
    data = join([_load_one(source, columns, decimal) for source in sources])
    if best is not None:
        data = data.best(best)
    if delay_rewards:
        data = data.delayed()
    if env is not None:
        data = with_environment(data, env)
    if all(isinstance(source, (str, os.PathLike)) for source in sources):
        paths = [str(as_path(s).resolve()) if as_path(s).exists() else str(s) for s in sources]
        options = {
            "columns": columns,
            "decimal": decimal,
            "best": best,
            "delay_rewards": delay_rewards,
        }
        data = dataclasses.replace(data, recipe={"sources": paths, **options})
    return data


def with_environment(data: Trajectories, env: EnvLike) -> Trajectories:
    task = as_task(env, data.task)
    with make(task) as simulator:
        check_spaces(data.observation_space, data.action_space, simulator, data.name, task.id)
    return dataclasses.replace(data, task=task)


def _all_named(items: Any) -> bool:
    return len(items) > 0 and all(isinstance(i, (str, os.PathLike, Trajectories)) for i in items)


def _load_one(source: Any, columns: Columns | None, decimal: str | None) -> Trajectories:
    if isinstance(source, Trajectories):
        return source
    named = isinstance(source, (str, os.PathLike))
    name = os.fspath(source) if named else f"The {type(source).__name__}"
    try:
        if named:
            data = _read_path(as_path(source), columns, decimal)
        else:
            data = _read_object(source, columns, decimal)
    except DtjaxError as error:
        raise DtjaxError(f"{name}: {str(error)[0].lower()}{str(error)[1:]}") from error
    except PermissionError as error:
        raise DtjaxError(f"{name}: reading it is not permitted; check its permissions.") from error
    except _DAMAGE as error:
        if not named:
            raise
        raise DtjaxError(
            f"{name}: it is damaged or cut off ({first_line(error)}); copy or fetch it again."
        ) from error
    return dataclasses.replace(data, name=name if named else type(source).__name__)


def _read_object(source: Any, columns: Columns | None, decimal: str | None) -> Trajectories:
    if isinstance(source, Mapping):
        return arrays.from_arrays(source, columns)
    if hasattr(source, "iloc"):
        return tables.from_frame(source, columns, decimal)
    if hasattr(source, "episode_indices"):
        return minari.read_dataset(source)
    if isinstance(source, (list, tuple)):
        return arrays.from_episodes(source, columns)
    raise DtjaxError(
        "this is no source; pass a path, a dict of arrays, a list of episodes or a DataFrame."
    )


def _read_path(path: Path, columns: Columns | None, decimal: str | None) -> Trajectories:
    if path.is_dir():
        return minari.read_folder(path)
    if not path.exists():
        if _MINARI_ID.fullmatch(path.as_posix()):
            return minari.read_folder(minari.locate(path.as_posix()))
        raise DtjaxError("there is no such file; a Minari id ends in a version, such as -v0.")
    if (path.parent / "metadata.json").exists() and path.name in (
        "main_data.hdf5",
        "metadata.json",
    ):
        return minari.read_folder(path.parent)
    with path.open("rb") as file:
        start = file.read(4)
    suffix = path.suffix.lower()
    if start[:1] == b"\x80" or suffix in (".pkl", ".pickle", ".pt", ".pth"):
        raise DtjaxError(npz.PICKLE_REFUSAL)
    if start == b"\x89HDF" or suffix in (".h5", ".hdf5"):
        return hdf5.read_hdf5(path, columns)
    if suffix == ".npz":
        return npz.read_npz(path, columns)
    if start == b"PAR1" or suffix in (".parquet", ".pq"):
        return tables.read_parquet(path, columns, decimal)
    if suffix in (".csv", ".tsv", ".txt", ".tab"):
        return tables.read_csv(path, columns, decimal)
    raise DtjaxError("its format is unknown; use Minari, HDF5, .npz, CSV or Parquet.")
