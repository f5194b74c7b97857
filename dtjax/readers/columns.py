"""Our own copy of a part's column, no wider than its values need."""

from typing import Any

import numpy as np

from dtjax.data import storage
from dtjax.errors import DtjaxError
from dtjax.readers.names import IDS, MARKS, VALUES
from dtjax.readers.words import Words

_GLANCE = 512  # rows
_EXACT = 2**24  # whole numbers in float32
_SMALLEST_PHOTO = 32  # pixels a side; a smaller array of floats may be a grid of features


def opened(column: Any, role: str) -> Any:
    """With a shape, but still unread if it is in a file."""
    column = column() if callable(column) else column
    is_stored = isinstance(getattr(column, "dtype", None), np.dtype) and not hasattr(column, "iloc")
    if isinstance(column, Words) or (is_stored and column.shape):
        return column
    try:
        return np.asarray(column[()] if is_stored else column)
    except ValueError as error:
        raise DtjaxError(f"the {role} has rows of unequal lengths.") from error


def kept(column: Any, role: str, exact: bool = False) -> Any:
    """An array or `Words`. Values are in float32, unless that loses some or `exact` is set."""
    if isinstance(column, Words):
        return column
    kind = column.dtype.kind
    if kind in "OSU":
        return _from_objects(np.asarray(column[:]), role, exact)
    if kind in "mM" and role == "time":
        times = np.asarray(column[:])
        since = times - np.datetime64(0, "s") if kind == "M" else times
        return since / np.timedelta64(1, "s")
    if kind not in "biuf":
        raise DtjaxError(f"the {role} holds {column.dtype} values, not numbers.")
    if kind != "f" or role not in (*VALUES, "next_observation", "mask", *MARKS):
        return storage.copied(column)
    if role.endswith("observation") and _looks_like_photos(column):
        return _as_photos(column)
    wide = column.dtype.itemsize > 4 and (exact or _needs_float64(column, role))
    return storage.copied(column, np.float64 if wide else np.float32)


def blurred(rows: np.ndarray) -> np.ndarray:
    """Which columns are large, and mostly change by less than float32 could tell well."""
    rows = rows[:_GLANCE].reshape(min(len(rows), _GLANCE), -1).astype(float)
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.fmax.reduce(np.abs(rows), axis=0)
        offset = (size >= 2) & (4 * np.fmax.reduce(np.abs(rows - rows[0]), axis=0) < size)
        if not offset.any():
            return np.asarray(offset)
        change = np.abs(np.diff(rows, axis=0))
        moves = change > 1e-13 * size  # less is float64's own rounding
        fine = moves & (change < 64 * np.spacing(size.astype(np.float32)))
    return np.asarray(offset & (2 * fine.sum(axis=0) > moves.sum(axis=0)))


def _needs_float64(column: Any, role: str) -> bool:
    if role not in VALUES[:2]:
        return role in MARKS and not np.isin(column[:2], (0, 1)).all()  # offsets
    if len(column.shape) > 3:
        return False
    first = np.asarray(column[:_GLANCE])
    if len(first) < 8:  # too few to tell, and to matter
        return True
    whole = column if isinstance(column, np.ndarray) else first
    ids = (
        role == "action" and max(np.fmax.reduce(whole, None), -np.fmin.reduce(whole, None)) > _EXACT
    )
    return bool(ids or blurred(first).any())


def _from_objects(cells: np.ndarray, role: str, exact: bool) -> Any:
    if cells.dtype.kind == "O" and any(np.ndim(cell) for cell in cells.flat[:1]):
        return kept(opened(cells.tolist(), role), role, exact)
    if cells.size != len(cells):
        raise DtjaxError(
            f"the {role} holds text of the shape {cells.shape[1:]}; give it a column each."
        )
    if role == "time":
        try:
            return kept(cells.astype("datetime64[us]"), role)
        except ValueError:
            return np.full(len(cells), np.nan)
    words = Words.of(cells.ravel())
    has_text = any(isinstance(cell, (str, bytes)) for cell in cells.flat)
    numbers = None if has_text or role in IDS else words.as_numbers()
    return words if numbers is None else kept(numbers, role, exact)


def _looks_like_photos(column: Any) -> bool:
    """Some recorders store a camera's bytes as floats."""
    sides = sorted(column.shape[1:])
    if len(sides) != 3 or sides[0] > 4 or sides[1] < _SMALLEST_PHOTO or not column.shape[0]:
        return False
    first = np.asarray(column[:1])
    return bool(first.min() >= 0 and 1 < first.max() <= 255 and not np.any(first % 1))


def _as_photos(column: Any) -> np.ndarray:
    photos = storage.allocate(tuple(column.shape), np.uint8)
    for block in storage.blocks_of(column):
        with np.errstate(invalid="ignore"):
            photos[block] = pixels = np.asarray(column[block])
        if (photos[block] != pixels).any():
            raise DtjaxError("an image has pixels that are not whole numbers from 0 to 255.")
    return photos
