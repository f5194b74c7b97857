"""Text tables as people and spreadsheets save them: finds the header and the separator."""

import csv
import itertools
from pathlib import Path
from typing import Any

from dtjax.errors import DtjaxError, first_line, require
from dtjax.readers.names import Columns, find_roles

_SEPARATORS = ",;\t| "
_HEADER_SEARCH_LINES = 100
_COMMA_NUMBER = r"\s*\S?[\d.]*,\d+(?:[eE]\S+)?\s*"


def read_delimited(path: Path, columns: Columns | None, decimal: str | None) -> Any:
    """A DataFrame whose index is the line number of each row."""
    pandas = require("pandas", "tables")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.rstrip("\n") for line in itertools.islice(file, _HEADER_SEARCH_LINES)]
        if any("\0" in line for line in lines):
            raise DtjaxError("it is not UTF-8 text; save it as CSV UTF-8.")
        skip, separator, names = _find_header(lines, columns)
        if separator == " ":
            names = [name for name in names if name]

        def read(dtype: Any) -> Any:
            file.seek(0)
            for _ in range(skip + 1):
                file.readline()
            # One spare column shows a row with too many cells, which pandas would cut or shift.
            return pandas.read_csv(
                file, sep=r"\s+" if separator == " " else separator, header=None, dtype=dtype,
                names=range(len(names) + 1), skip_blank_lines=False, skipinitialspace=True,
                low_memory=False, keep_default_na=False, na_values=[""],
            )  # fmt: skip

        try:
            frame = read(None)
            text = frame.select_dtypes(exclude=["number", "bool"]).astype("str")
            if decimal == "," or any(text[c].str.fullmatch(_COMMA_NUMBER).any() for c in text):
                frame = read(str)  # beside decimal commas, 1.000 is a thousand
        except pandas.errors.ParserError as error:
            raise DtjaxError(
                f"its rows do not match its header ({first_line(error)}, counted from the header); "
                "quote cells that contain the separator."
            ) from error
    overlong = frame.pop(len(names)).notna().to_numpy()
    if overlong.any() or not isinstance(frame.index, pandas.RangeIndex):
        raise DtjaxError(
            f"line {skip + 2 + overlong.argmax()} has more cells than the header's {len(names)}; "
            "quote cells that contain the separator, such as decimal commas."
        )
    frame.columns, frame.index = names, frame.index + skip + 2
    return frame


def _find_header(lines: list[str], columns: Columns | None) -> tuple[int, str, list[str]]:
    """The first of the lines that names the most roles, split by the separator that does so."""
    candidates = [
        (index, separator, [cell.strip() for cell in cells])
        for separator in _SEPARATORS
        for index, line in enumerate(lines)
        for cells in csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
        if any(cells)
    ]
    if not candidates:
        raise DtjaxError("it is empty, so it has no episodes.")

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        _, separator, names = candidate
        return len(find_roles(names, columns)), separator != " ", len(names)

    return max(candidates, key=merit)
