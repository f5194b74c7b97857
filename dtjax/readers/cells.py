"""Turns a table's cells into numbers. Blank cells become NaN; nothing is guessed."""

import re
from typing import Any

import numpy as np

from dtjax.errors import DtjaxError

_WORDS = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(
    ["false", "f", "no", "n"], "0"
)
_MISSING = ["", "nan", "na", "n/a", "none", "null", "<na>"]
_GROUPED = r"[+-]?[1-9]\d{0,2}(?:%s\d{3})+"


class Cells:
    """The used columns of a DataFrame, which share one decimal mark."""

    def __init__(self, frame: Any, decimal: str | None, unit: str) -> None:
        self._frame, self._unit = frame, unit
        self._text = {
            name: _tidy(column)
            for name, column in frame.items()
            if column.dtype.kind not in "biuf" and not _holds_arrays(column)
        }
        self._decimal = decimal or self._find_decimal()

    def numbers(self, name: str) -> np.ndarray:
        """[rows, width]: a cell may hold a list."""
        column = self._frame[name]
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)[:, None]
        if name not in self._text:
            return self._stack(name, [_as_array(cell) for cell in column])
        text = self._text[name]
        if text.str.match(r"\[|\(.*,[ )]").any():  # but not an accountant's (1.5)
            parts = [re.findall(r"[^\s,;\[\]()]+", cell) for cell in text]
            return self._stack(name, [self._parse_list(name, *row) for row in enumerate(parts)])
        return self._parse(name, text)[:, None]

    def words(self, name: str) -> np.ndarray | None:
        """A column's cells as they are written, if all are words or blank and not only flags."""
        if name not in self._text:
            return None
        distinct = set(self._text[name].unique()) - {""}
        if distinct <= {*_WORDS, *_MISSING} or not all(word[0].isalpha() for word in distinct):
            return None
        return np.asarray(self._frame[name].astype("str").fillna("").str.strip(), object)

    def _parse(self, name: str, text: Any) -> np.ndarray:
        import pandas

        mark, group = (",", ".") if self._decimal == "," else (".", ",")
        grouped = text.str.fullmatch(_GROUPED % re.escape(group) + rf"(?:{re.escape(mark)}\d*)?")
        stray = text.str.contains(group, regex=False) & ~grouped
        plain = text.str.replace(group, "").str.replace(mark, ".").replace(_WORDS)
        numbers = pandas.to_numeric(plain, errors="coerce")
        if (bad := numbers.isna() & ~text.isin(_MISSING)).any():
            self._fail(name, bad, "is not a number")
        if stray.any():
            marks = "commas" if mark == "," else "points"
            self._fail(name, stray, f"does not fit the other numbers' decimal {marks}")
        return np.asarray(numbers.to_numpy(float, na_value=np.nan))

    def _parse_list(self, name: str, row: int, parts: list[str]) -> np.ndarray:
        try:
            return np.array(parts, float)
        except ValueError:
            self._fail(name, np.arange(len(self._frame)) == row, "is not a list of numbers")
            raise

    def _stack(self, name: str, rows: list[np.ndarray]) -> np.ndarray:
        widths = np.array([len(row) for row in rows])
        width = widths[(widths > 0).argmax()]
        if (odd := (widths != width) & (widths > 0)).any():
            self._fail(name, odd, f"does not have {width} values like the first")
        return np.stack([row if len(row) else np.full(width, np.nan) for row in rows])

    def _find_decimal(self) -> str:
        doubtful = None
        for name, text in self._text.items():
            commas = text.str.fullmatch(r"[+-]?[\d.]*,\d+(?:e[+-]?\d+)?")
            grouped = text.str.fullmatch(_GROUPED % ",")
            if (commas & ~grouped).any():
                return ","
            doubtful = doubtful or ((name, grouped) if grouped.any() else None)
        floats = self._frame.select_dtypes("floating")
        pointed = any(_has_decimal_point(text) for text in self._text.values())
        if doubtful and not pointed and not (floats % 1 > 0).any(axis=None):
            self._fail(
                *doubtful, "may have a decimal or a thousands comma", "pass --decimal , or ."
            )
        return "."

    def _fail(self, name: str, where: Any, problem: str, remedy: str = "correct that cell") -> None:
        row = int(np.asarray(where).argmax())
        cell = str(self._frame[name].iloc[row])[:40]
        raise DtjaxError(
            f"'{cell}' in column '{name}', {self._unit} {self._frame.index[row]}, {problem}; "
            f"{remedy}."
        )


def _tidy(column: Any) -> Any:
    text = column.astype("str").fillna("").str.strip().str.lower().str.replace("\u2212", "-")
    return text.str.replace("[\u00a0\u202f]", "", regex=True)  # no-break spaces group thousands


def _has_decimal_point(text: Any) -> bool:
    return bool((text.str.contains(r"\.\d") & ~text.str.fullmatch(_GROUPED % r"\.")).any())


def _holds_arrays(column: Any) -> bool:
    filled = column.dropna()
    return len(filled) > 0 and isinstance(filled.iloc[0], (list, tuple, np.ndarray))


def _as_array(cell: Any) -> np.ndarray:
    if not isinstance(cell, (list, tuple, np.ndarray)):
        return np.zeros(0)
    nested = getattr(cell, "dtype", None) == np.dtype(object)  # Parquet's lists of lists
    return np.concatenate([_as_array(part) for part in cell]) if nested else np.ravel(cell)
