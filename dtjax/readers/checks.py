"""Refuses values that cannot be right, and says where they are."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from dtjax.data.fields import Field
from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError
from dtjax.readers.blanks import is_finite
from dtjax.readers.stacks import Stack


class Checks:
    def __init__(self, lengths: np.ndarray, place: Callable[[int], str] | None) -> None:
        self._lengths, self._place = lengths, place

    def finite(self, stack: Stack) -> None:
        is_wide = stack.table.dtype == np.float64
        if is_wide or not is_finite(stack.table):
            bad = ~(np.abs(stack.columns) <= np.finfo(np.float32).max)
            with np.errstate(over="ignore"):
                shown = stack.columns.astype(np.float32) if bad.any() else bad
            self._refuse(shown, bad, stack.label, "finite float32 numbers")

    def fits(self, stack: Stack, field: Field) -> None:
        if stack.table[0].size != np.prod(field.shape):
            raise DtjaxError(
                f"the {stack.role} has the shape {stack.table.shape[1:]}, but is declared "
                f"as {field}."
            )
        if field.kind == "discrete" and stack.declared:
            rows = stack.columns
            outside = (rows < field.low) | (rows > field.high) | (rows != np.floor(rows))
            self._refuse(rows, outside, stack.label, f"in {field}")

    def masks(self, masks: np.ndarray, actions: np.ndarray, space: Space) -> np.ndarray:
        choices = np.array(space.choices)
        if masks.shape[1] != choices.sum():
            raise DtjaxError(
                f"its mask has {masks.shape[1]} columns, but its actions {space} have "
                f"{choices.sum()} choices; give it one flag for each."
            )
        self._refuse(masks, (masks != 0) & (masks != 1), "mask[{}]".format, "0 or 1")
        taken = (actions + np.cumsum(choices) - choices)[:, choices > 0].astype(int)
        flags = np.take_along_axis(masks, taken, axis=1)
        self._refuse(
            flags, flags == 0, "the mask of the action taken".format, "1 where it is legal"
        )
        return masks.astype(bool)

    def _refuse(
        self, columns: np.ndarray, bad: np.ndarray, label: Callable[[int], str], wanted: str
    ) -> None:
        if bad.any():
            row, at = map(int, np.unravel_index(bad.argmax(), bad.shape))
            self._fail(row, f"{label(at)} is {columns[row, at]}", wanted)

    def _fail(self, row: int, what: str, wanted: str) -> NoReturn:
        ends = np.cumsum(self._lengths)
        episode = np.searchsorted(ends, row, side="right")
        step = row - ends[episode] + self._lengths[episode]
        line = f" ({self._place(row)})" if self._place else ""
        raise DtjaxError(
            f"{what} in episode {episode}, step {step}{line}; values must be {wanted}, "
            "so repair or remove that episode."
        )
