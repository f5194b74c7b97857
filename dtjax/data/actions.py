"""Which columns of logged actions are continuous, and which values the others take."""

import math
from typing import Any

import numpy as np

from dtjax.data.spaces import MAX_CHOICES, Field, Path, Space, bounded_field, tidy_words, walk
from dtjax.errors import DtjaxError

# The most values of a discrete column that is stored as floats: whole numbers, and others.
_FEW_WHOLE, _FEW = 64, 16
_REPEATS = 10  # rows per value, without which a few values may only be a short log
_GLANCE = 256  # rows, which settle most continuous columns


def infer_actions(raw: Any, mask_width: int | None = None) -> Space:
    """The space of logged actions, which have one row per step."""
    leaves = list(walk(raw))
    width = mask_width if len(leaves) == 1 else None
    return Space(tuple(_field(path, leaf, width) for path, leaf in leaves))


def _as_numbers(column: np.ndarray) -> np.ndarray | None:
    """None if the column holds words."""
    try:
        return column.astype(float) if column.dtype.kind in "OUS" else column
    except (TypeError, ValueError):
        return None


def _field(path: Path, leaf: np.ndarray, mask_width: int | None) -> Field:
    shape, single = leaf.shape[1:], math.prod(leaf.shape[1:]) == 1
    columns = leaf.reshape(len(leaf), -1).T
    values = tuple(map(_values, columns))
    rest = [column for column, own in zip(columns, values, strict=True) if not own]
    if (any(values) or single) and all(map(_is_one_choice, rest)):
        pairs = zip(columns, values, strict=True)  # unless it is an idle actuator among others
        values = tuple(own or (int(float(column[0])),) for column, own in pairs)
    if not any(values):
        return Field(path, "box", shape or (1,))
    shape = () if single else shape
    if single and mask_width and set(values[0]) <= set(range(mask_width)):
        return bounded_field(path, "discrete", (), 0, mask_width - 1)
    if all(map(_are_positions, values)):
        low, high = np.reshape([(min(own[0], 0), own[-1]) for own in values], (-1, 2)).T
        return bounded_field(path, "discrete", shape, low.reshape(shape), high.reshape(shape))
    return Field(path, "listed", shape, values=values)


def _is_one_choice(column: np.ndarray) -> bool:
    first = float(column[0])
    return first.is_integer() and abs(first) < _FEW_WHOLE and bool(np.all(column == column[0]))


def _are_positions(values: tuple[Any, ...]) -> bool:
    """Whole numbers that fill most of the way from 0."""
    whole = bool(values) and all(isinstance(value, int) for value in values)
    return whole and values[-1] - min(values[0], 0) < min(2 * len(values) + 2, MAX_CHOICES)


def _values(column: np.ndarray) -> tuple[Any, ...]:
    """A discrete column's values; none for a continuous one."""
    numbers = _as_numbers(column)
    if numbers is None:
        _, firsts = np.unique(tidy_words(column), return_index=True)
        if len(firsts) > MAX_CHOICES:
            raise DtjaxError(
                f"an action has {len(firsts):,} different words, above the limit of "
                f"{MAX_CHOICES:,}; if it should hold numbers, correct the cells that do not."
            )
        return tuple(str(word).strip() for word in column[firsts].astype(str))
    floating = numbers.dtype.kind == "f"
    if floating and len(np.unique(numbers[:_GLANCE])) > _FEW_WHOLE:
        return ()
    distinct = np.unique(numbers).astype(float)
    whole, repeated = not np.any(distinct % 1), len(numbers) >= _REPEATS * len(distinct)
    span = distinct[-1] - min(distinct[0], 0)
    if not floating:
        discrete = span < MAX_CHOICES or (repeated and len(distinct) <= MAX_CHOICES)
    elif whole:
        discrete = span < _FEW_WHOLE or (repeated and len(distinct) <= _FEW_WHOLE)
    else:
        discrete = repeated and len(distinct) <= _FEW
    if not discrete or (floating and len(distinct) == 1):
        return ()
    return tuple(int(v) if whole else float(str(np.float32(v))) for v in distinct)
