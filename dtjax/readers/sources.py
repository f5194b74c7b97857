"""Finds the files of a source, and the reader for each."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError
from dtjax.folders import as_path
from dtjax.readers.faults import reading_from
from dtjax.readers.formats import (
    arrow,
    delimited,
    frames,
    hdf5,
    lerobot,
    minari,
    npz,
    objects,
    zarr,
)
from dtjax.readers.options import Reading
from dtjax.readers.part import Part

Reader = Callable[[Any, Reading], Iterator[Part]]
_MINARI_ID = re.compile(r"[\w-]+(/[\w-]+)*-v\d+")
_BY_SUFFIX: dict[str, Reader] = {
    **dict.fromkeys([".h5", ".hdf5"], hdf5.read),
    ".npz": npz.read,
    **dict.fromkeys([".parquet", ".pq"], arrow.read_parquet),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], arrow.read_json_lines),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab"], delimited.read),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], delimited.read_workbook),
    ".zarr": zarr.read,
}
_BY_START: dict[bytes, Reader] = {b"\x89HDF": hdf5.read, b"PAR1": arrow.read_parquet}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_ASIDES = (".txt", ".json")  # in a folder of other files, these only describe them
_RLDS = "it is RLDS, which dtjax does not read; save its steps as Parquet or HDF5."


def is_named(source: Any) -> bool:
    return isinstance(source, (str, os.PathLike))


def name_of(source: Any) -> str:
    if isinstance(source, Trajectories):
        return source.name
    return os.fspath(source) if is_named(source) else type(source).__name__


def lasting_name(source: Any) -> str:
    """By which another working folder finds it too."""
    path = as_path(source)
    if path.exists():
        return str(path.resolve())
    is_pattern = glob.has_magic(str(path)) and not path.is_absolute()
    return os.path.join(glob.escape(os.getcwd()), path) if is_pattern else str(source)


def parts_of(source: Any, reading: Reading) -> Iterator[Part]:
    name = os.fspath(source) if is_named(source) else f"The {type(source).__name__}"
    is_file = is_named(source)
    with reading_from(name, is_file=is_file):
        found = _files(source) if is_file else [(source, _object_reader(source))]
    for each, read in found:
        own = str(each) if len(found) > 1 else name
        with reading_from(own, is_file=is_file):
            for part in read(each, reading):
                part.source, part.is_file = own, is_file
                yield part


def _object_reader(source: Any) -> Reader:
    if isinstance(source, Mapping):
        return objects.read_arrays
    if hasattr(source, "iloc"):
        return frames.read
    if hasattr(source, "episode_indices"):
        return minari.read_dataset
    if isinstance(source, (list, tuple)):
        return objects.read_list
    raise DtjaxError(
        "this is no source; pass a path, a dict of arrays, a list of episodes or a DataFrame."
    )


def _files(source: Any) -> list[tuple[Path, Reader]]:
    path = as_path(source)
    if path.exists():
        return _within(path) if path.is_dir() else [(path, _read_file)]
    if _MINARI_ID.fullmatch(path.as_posix()):
        return [(minari.locate(path.as_posix()), minari.read)]
    if matches := sorted(glob.glob(str(path), recursive=True), key=_naturally):
        return list(dict.fromkeys(found for match in matches for found in _files(match)))
    if glob.has_magic(str(path)):
        raise DtjaxError("no file matches this pattern.")
    raise DtjaxError("there is no such file; a Minari id ends in a version, such as -v0.")


def _naturally(path: Any) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(x) if at % 2 else x for at, x in enumerate(re.split(r"(\d+)", str(path)))]


def _within(folder: Path) -> list[tuple[Path, Reader]]:
    found = list(_walk(folder))
    found = [each for each in found if _suffix(each[0]) not in _ASIDES] or found
    if not found:
        raise DtjaxError("the folder holds no log in a format that dtjax reads.")
    kinds = {_BY_SUFFIX.get(_suffix(path), read): _suffix(path) for path, read in found}
    if len(kinds) > 1:
        raise DtjaxError(
            f"the folder holds several formats ({', '.join(filter(None, kinds.values()))}); "
            f"choose with a pattern, such as '{folder}/*{max(kinds.values())}'."
        )
    return found


def _walk(folder: Path) -> Iterator[tuple[Path, Reader]]:
    for whole in (lerobot, minari, zarr):
        if whole.is_folder(folder):
            yield folder, whole.read
            return
    entries = [each for each in folder.iterdir() if each.name[0] not in "._~"]
    if any(".tfrecord" in each.name for each in entries):
        raise DtjaxError(_RLDS)
    if any(each.suffix == ".npy" for each in entries):
        yield folder, npz.read_folder
    for entry in sorted(entries, key=_naturally):
        if entry.is_dir():
            yield from _walk(entry)
        elif _suffix(entry) in (*_BY_SUFFIX, *_PICKLES):
            yield entry, _read_file


def _suffix(path: Path) -> str:
    """Under any of compression."""
    outer = path.suffix.lower()
    return Path(path.stem).suffix.lower() or ".csv" if outer in delimited.COMPRESSED else outer


def _read_file(path: Path, reading: Reading) -> Iterator[Part]:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise DtjaxError("it is only a Git LFS pointer; fetch its content with git lfs pull.")
    if start[:1] == b"\x80" or _suffix(path) in _PICKLES:
        raise DtjaxError(npz.PICKLE_REFUSAL)
    if ".tfrecord" in path.name:
        raise DtjaxError(_RLDS)
    if path.name in ("main_data.hdf5", "metadata.json") and minari.is_folder(path.parent):
        return minari.read(path.parent, reading)
    if read := _BY_START.get(start[:4]) or _BY_SUFFIX.get(_suffix(path)):
        return read(path, reading)
    raise DtjaxError(
        "its format is unknown; use CSV, Excel, JSON Lines, Parquet, HDF5, .npz, Zarr, Minari "
        "or LeRobot."
    )
