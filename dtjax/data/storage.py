"""Where a data set's arrays lie: in memory while they fit, and beyond that in mapped files."""

import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dtjax.errors import DtjaxError
from dtjax.folders import cache_folder, writing
from dtjax.runtime import hardware

_BLOCK_BYTES = 1 << 22
_FILE_BYTES = 1 << 30  # small arrays share a file, as a process may open only so many
_SMALL = 1 << 12  # bytes that are not worth counting


class _Arrays:
    def __init__(self) -> None:
        self._in_memory, self._turn = 0, threading.RLock()
        self._file: Any = None
        self._mapped: Any = lambda: None  # a weak reference, so that the file goes with its arrays
        self._used = 0

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _SMALL:
            return np.empty(shape, dtype)
        with self._turn:
            if self._in_memory + size > memory_limit():
                return self._from_file(size).view(dtype).reshape(shape)
            array = np.empty(shape, dtype)
            self._count(size)
            weakref.finalize(array, self._count, -size)
            return array

    def _count(self, size: int) -> None:
        with self._turn:
            self._in_memory += size

    def _from_file(self, size: int) -> np.ndarray:
        folder, mapped = cache_folder(), self._mapped()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if size > (free := shutil.disk_usage(folder).free):
                raise DtjaxError(
                    f"It needs {size / 1e9:,.1f} GB more than fits in memory, above the limit of "
                    f"{free / 1e9:,.1f} GB that {folder} has free; use part of it, or set "
                    "XDG_CACHE_HOME to a larger disk."
                )
            if mapped is None or self._used + size > len(mapped):
                self._file, self._used = tempfile.TemporaryFile(dir=folder), 0  # noqa: SIM115
                self._file.truncate(max(size, _FILE_BYTES))
                mapped = mmap.mmap(self._file.fileno(), 0)
                self._mapped = weakref.ref(mapped)
                weakref.finalize(mapped, self._file.close)
            if hasattr(os, "posix_fallocate"):  # or a full disk would kill the process
                os.posix_fallocate(self._file.fileno(), self._used, size)
        array = np.frombuffer(mapped, np.uint8, size, self._used)
        self._used += size + -size % mmap.PAGESIZE  # JAX reads aligned arrays where they lie
        return array


allocate = _Arrays().allocate


def memory_limit() -> int:
    """Training copies what is in memory once more."""
    return hardware.host_memory() // 3


def blocks(rows: int, row_bytes: int) -> Iterator[slice]:
    """That fit a cache."""
    size = max(1, _BLOCK_BYTES // max(row_bytes, 1))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def blocks_of(array: Any) -> Iterator[slice]:
    return blocks(array.shape[0], math.prod(array.shape[1:]) * np.dtype(array.dtype).itemsize)


def copied(source: Any, dtype: Any = None) -> np.ndarray:
    """Of an array, or of anything with a shape and a dtype that can be read by slices."""
    copy = allocate(tuple(source.shape), dtype or source.dtype)
    with np.errstate(over="ignore"):  # it is reported later, with its place, as infinity
        for block in blocks_of(source):
            copy[block] = source[block]
    return copy


def rows_of(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, for indices."""
    chosen = allocate((len(rows), *array.shape[1:]), array.dtype)
    return np.take(array, rows, axis=0, out=chosen, mode="clip")


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    if len(arrays) == 1:
        return arrays[0]
    shape = sum(map(len, arrays)), *arrays[0].shape[1:]
    return np.concatenate(arrays, out=allocate(shape, np.result_type(*{a.dtype for a in arrays})))
