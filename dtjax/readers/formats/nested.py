"""Cells that hold more than one number: lists, and encoded pictures."""

import io
from typing import Any

import numpy as np

from dtjax.data import storage
from dtjax.errors import DtjaxError, require

_PICTURES = (b"\x89PNG", b"\xff\xd8\xff")


class Ragged(DtjaxError):
    def __init__(self, row: int, width: int) -> None:
        super().__init__(f"row {row} does not have {width} values like the first.")
        self.row, self.width = row, width


def as_array(cells: Any) -> np.ndarray:
    """Of an Arrow array, with an axis for each level of lists. An empty list is a row of blanks."""
    pyarrow, compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
    if pyarrow.types.is_binary(cells.type) or pyarrow.types.is_large_binary(cells.type):
        return _pictures(cells)
    if not hasattr(cells.type, "value_field"):
        return np.asarray(cells.to_numpy(zero_copy_only=False))
    widths = compute.list_value_length(cells).fill_null(0).to_numpy(zero_copy_only=False)
    width = int(widths[(widths > 0).argmax()])
    if (odd := (widths != width) & (widths > 0)).any():
        raise Ragged(int(odd.argmax()), width)
    try:
        values = as_array(compute.list_flatten(cells))
    except Ragged as error:
        raise Ragged(int(np.flatnonzero(widths)[error.row // width]), error.width) from error
    values = values.reshape(np.count_nonzero(widths), width, *values.shape[1:])
    if widths.all():
        return values
    rows = np.full((len(widths), *values.shape[1:]), np.nan)
    rows[widths > 0] = values
    return rows


def _pictures(cells: Any) -> np.ndarray:
    def decoded(cell: Any) -> np.ndarray:
        if not (cell.as_py() or b"").startswith(_PICTURES):
            raise DtjaxError("a cell holds bytes that are neither a PNG nor a JPEG; store numbers.")
        try:
            with require("PIL.Image", "tables").open(io.BytesIO(cell.as_py())) as picture:
                return np.asarray(picture.convert("L" if picture.mode == "L" else "RGB"))
        except OSError as error:
            raise DtjaxError("a picture is damaged; fetch the file again.") from error

    pictures = storage.allocate((len(cells), *decoded(cells[0]).shape), np.uint8)
    for row, picture in enumerate(map(decoded, cells)):
        if picture.shape != pictures.shape[1:]:
            raise DtjaxError(f"picture {row} is not of the first one's size; resize it.")
        pictures[row] = picture
    return pictures
