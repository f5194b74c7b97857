"""NumPy's `.npz` archives, and folders of `.npy` files."""

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from dtjax.errors import DtjaxError
from dtjax.readers.formats.hdf5 import with_d4rl_task
from dtjax.readers.options import Reading
from dtjax.readers.part import Part

PICKLE_REFUSAL = (
    "it holds a pickle, which can run code when opened; "
    "save plain numeric arrays with numpy.savez, or as HDF5."
)


class _Rows:
    """An array that is read a slice at a time, as it may not fit in memory."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._file, self._start, self.shape, self.dtype = file, file.tell(), shape, dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + start * size)
        found = np.frombuffer(self._file.read((stop - start) * size), self.dtype)
        return found.reshape(stop - start, *self.shape[1:])


def _array(opening: Callable[[], IO[bytes]], files: contextlib.ExitStack) -> Any:
    file = files.enter_context(opening())
    is_first = npy.read_magic(file) == (1, 0)
    header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, is_transposed, dtype = header(file)
    if dtype.hasobject:
        raise DtjaxError(PICKLE_REFUSAL)
    if shape and not is_transposed and dtype.kind in "biuf":
        return _Rows(file, shape, dtype)
    file.seek(0)
    return npy.read_array(file)


def read(path: Path, reading: Reading) -> Iterator[Part]:
    with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as files:
        if any(name.endswith(".pkl") for name in archive.namelist()):  # as torch.save writes
            raise DtjaxError(PICKLE_REFUSAL)
        members = {name: functools.partial(archive.open, name) for name in archive.namelist()}
        yield with_d4rl_task(_part(members, files), path, reading)


def read_folder(folder: Path, reading: Reading) -> Iterator[Part]:
    with contextlib.ExitStack() as files:
        paths = sorted(folder.glob("*.npy"))
        yield _part({path.name: functools.partial(path.open, "rb") for path in paths}, files)


def _part(members: dict[str, Any], files: contextlib.ExitStack) -> Part:
    lazy = {name: functools.partial(_array, opening, files) for name, opening in members.items()}
    return Part({name.removesuffix(".npy"): column for name, column in lazy.items()})
