"""Which columns of logged actions are continuous, and which values the others take."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dtjax.data.fields import MAX_CHOICES, Field, Path, bounded_field

# The most values of a discrete column that is stored as floats: whole numbers, and others.
_FEW_WHOLE, _FEW = 64, 16
_REPEATS = 10  # rows per value, without which a few values may only be a short log
_GLANCE = 256  # rows, which settle most continuous columns


def action_field(
    path: Path, leaf: np.ndarray, mask_width: int | None, known: Mapping[int, tuple[Any, ...]]
) -> Field:
    """Of logged numbers, with a row per step. `known` has some columns' values, or none."""
    shape, single = leaf.shape[1:], math.prod(leaf.shape[1:]) == 1
    columns = leaf.reshape(len(leaf), -1).T
    values = tuple(known[at] if at in known else _values(own) for at, own in enumerate(columns))
    rest = [at for at, own in enumerate(values) if not own]
    if (any(values) or single) and all(
        at not in known and _is_one_choice(columns[at]) for at in rest
    ):
        pairs = zip(columns, values, strict=True)  # unless it is an idle actuator among others
        values = tuple(own or (int(column[0]),) for column, own in pairs)
    if not any(values):
        return Field(path, "box", shape or (1,))
    shape = () if single else shape
    if single and mask_width and set(values[0]) <= set(range(mask_width)):
        return bounded_field(path, "discrete", (), 0, mask_width - 1)
    if all(map(_are_positions, values)):
        low, high = np.reshape([(min(own[0], 0), own[-1]) for own in values], (-1, 2)).T
        return bounded_field(path, "discrete", shape, low.reshape(shape), high.reshape(shape))
    return Field(path, "listed", shape, values=values)


def as_values(distinct: np.ndarray) -> tuple[Any, ...]:
    whole = not np.any(distinct % 1)
    return tuple(int(v) if whole else float(str(np.float32(v))) for v in distinct)


def _is_one_choice(column: np.ndarray) -> bool:
    first = float(column[0])
    return first.is_integer() and abs(first) < _FEW_WHOLE and bool(np.all(column == column[0]))


def _are_positions(values: tuple[Any, ...]) -> bool:
    """Whole numbers that fill most of the way from 0."""
    whole = bool(values) and all(isinstance(value, int) for value in values)
    return whole and values[-1] - min(values[0], 0) < min(2 * len(values) + 2, MAX_CHOICES)


def _values(numbers: np.ndarray) -> tuple[Any, ...]:
    """A discrete column's values; none for a continuous one."""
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
    return as_values(distinct)
