"""Zarr stores of flat arrays, as Diffusion Policy writes them.

TensorStore reads them, as it has no codec that could unpickle.
"""

import functools
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from dtjax.readers.options import Reading
from dtjax.readers.part import Part

_DRIVERS = {".zarray": "zarr", "zarr.json": "zarr3"}


class _Rows:
    def __init__(self, store: Any) -> None:
        self._store, self.shape, self.dtype = store, store.shape, store.dtype.numpy_dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = slice(*rows.indices(self.shape[0])) if self.shape else ...
        return np.asarray(self._store[rows].read().result())


def is_folder(folder: Path) -> bool:
    return (folder / ".zgroup").exists() or (folder / "zarr.json").exists()


def _arrays(node: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The key and the driver of each."""
    for name, driver in _DRIVERS.items():
        if (node / name).exists() and "shape" in json.loads((node / name).read_bytes()):
            yield key, driver
            return
    for child in sorted(node.iterdir(), key=lambda child: child.name):
        if child.is_dir():
            yield from _arrays(child, f"{key}{child.name}/")


def read(path: Path, reading: Reading) -> Iterator[Part]:
    def array(key: str, driver: str) -> _Rows:
        store: Any = {"driver": "file", "path": f"{path.resolve()}/{key}"}
        if not path.is_dir():
            archive = {"driver": "file", "path": str(path.resolve())}
            store = {"driver": "zip", "base": archive, "path": key}
        # A chunk is often larger than the slices that are read from it.
        cache = {"cache_pool": {"total_bytes_limit": 1 << 27}}
        spec = {"driver": driver, "kvstore": store, "context": cache, "recheck_cached_data": False}
        return _Rows(tensorstore.open(spec, read=True).result())

    part, paths = Part({}), {}
    for key, driver in _arrays(path if path.is_dir() else zipfile.Path(path)):
        name = key.removeprefix("data/").removeprefix("meta/").rstrip("/")
        part.columns[name], paths[name] = (
            functools.partial(array, key, driver),
            tuple(name.split("/")),
        )
    part.paths = paths
    yield part
