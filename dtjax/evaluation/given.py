"""Checks what a control loop hands to an `Actor`."""

from collections.abc import Set
from typing import Any

import numpy as np

from dtjax.data.fields import Field, tidy_word
from dtjax.data.scaling import with_margin
from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError

REWARD = Field((), "box", ())


def checked(value: Any, field: Field, batch: tuple[int, ...], what: str) -> np.ndarray:
    """Our own copy of `value`, as the caller may reuse its buffer."""
    shape = batch + field.shape
    try:
        if field.values or field.origin:
            array = field.numbers(value)
        else:
            array = np.array(value, np.float32 if field.kind != "image" else None)
    except DtjaxError:
        raise
    except TypeError, ValueError:
        array = np.array(None)
    if array.shape != shape and array.dtype != object and array.size == np.prod(shape):
        # Axes of size one may come and go, but nothing is transposed or regrouped.
        same = array.squeeze().shape == np.empty(shape).squeeze().shape
        array = array.reshape(shape) if same else array
    if array.dtype == object or array.shape != shape:
        found = "is not numeric" if array.dtype == object else f"has the shape {array.shape}"
        problem = f"{found}; pass numbers of shape {shape}"
    elif field.kind == "image":
        problem = "" if array.dtype == np.uint8 else f"is {array.dtype}; pass the image as uint8"
    elif not np.isfinite(array).all():
        first = np.argwhere(~np.isfinite(array.reshape(-1, field.columns)))[0, 1]
        where = f" in {field.names[first]}" if field.names else ""
        problem = f"holds NaN or infinity{where}; pass finite numbers"
    elif field.kind == "discrete" and (array != array.round()).any():
        problem = f"is not a whole number; pass a value of {field}"
    else:
        problem = ""
    if problem:
        raise DtjaxError(f"The {' '.join(filter(None, [what, field.name]))} {problem}.")
    if field.dtype == np.int32:
        array = array.round().clip(-(2**30), 2**30)
    return field.sent(array)


def flat_action(taken: Any, space: Space, batch: tuple[int, ...]) -> np.ndarray:
    """A discrete number that the log never had counts as the nearest one that it had."""
    try:
        flat = np.asarray(space.flatten(taken, batch).vector)
        numbers = [
            leaf
            for f, leaf in zip(space.fields, space.leaves(taken), strict=True)
            if not f.is_coded
        ]
        usable = all(np.isfinite(np.asarray(leaf, float)).all() for leaf in [flat, *numbers])
    except TypeError, ValueError:
        usable = False
    if not usable:
        each = " for each environment" * bool(batch)
        raise DtjaxError(f"The action taken is {taken!r}; pass a finite one of {space}{each}.")
    choices = np.array(space.choices, np.float32)
    return np.where(choices > 0, flat.round().clip(0, choices - 1), flat)


def flat_mask(mask: Any, space: Space, logged: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
    """From a flag per choice, or a set of the legal values; with `num_envs`, one of either each."""
    counts = [count for count in space.choices if count]
    if not counts:
        raise DtjaxError(f"The actions {space} have no discrete choice to mask; leave it out.")
    if batch and not (isinstance(mask, (list, tuple, np.ndarray)) and len(mask) == batch[0]):
        raise DtjaxError(f"Pass one mask for each of the {batch[0]} environments.")
    flags = np.array([_flags(row, space) for row in mask]) if batch else _flags(mask, space)
    starts = np.cumsum([0, *counts[:-1]])
    if not np.logical_or.reduceat(flags & logged, starts, axis=-1).all():
        raise DtjaxError("The mask allows no action that the log ever took; allow at least one.")
    return flags


def _flags(mask: Any, space: Space) -> np.ndarray:
    columns = [own for own in space.values if own]
    values = [value for own in columns for value in own]
    if isinstance(mask, Set) and len(columns) == 1:
        legal = {tidy_word(each) if isinstance(each, str) else each for each in mask}
        return np.array([(tidy_word(v) if isinstance(v, str) else v) in legal for v in values])
    try:  # Gymnasium gives a tuple of masks for several columns
        flags = np.hstack(mask)
    except TypeError, ValueError:
        flags = np.zeros(0)
    if flags.shape != (len(values),) or not np.isin(flags, (0, 1)).all():
        other = ", or a set of the legal ones" * (len(columns) == 1)
        raise DtjaxError(f"A mask is {len(values)} flags, one for each choice of {space}{other}.")
    return flags.astype(bool)


class Range:
    """What counts as inside the data, for each observation column."""

    def __init__(self, space: Space, low: Any, high: Any) -> None:
        discrete = np.array(space.choices) > 0
        wide = with_margin(np.asarray(low), np.asarray(high))
        self._low, self._high = np.where(discrete, low, wide[0]), np.where(discrete, high, wide[1])
        self._space, self.names = space, np.array(space.column_names("observation"))

    def outside(self, leaves: list[np.ndarray], batch: tuple[int, ...]) -> np.ndarray:
        """A flag per column."""
        vector = leaves[0] if self._is_plain else self._flat(leaves, batch)
        return np.asarray((vector < self._low) | (vector > self._high))

    @property
    def _is_plain(self) -> bool:
        first, *others = self._space.fields
        return not others and first.kind == "box" and len(first.shape) == 1 and not first.origin

    def _flat(self, leaves: list[np.ndarray], batch: tuple[int, ...]) -> Any:
        return self._space.received(self._space.assemble(leaves), batch).vector
