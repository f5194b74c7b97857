"""Turns a table's cells into numbers, words or times. A blank becomes NaN; nothing is guessed."""

import re
from typing import Any, NoReturn

import numpy as np

from dtjax.errors import DtjaxError, require
from dtjax.readers.formats import nested, times
from dtjax.readers.names import FORMULA, IDS, MARKS, Roles
from dtjax.readers.options import Reading
from dtjax.readers.words import FLAG_WORDS, MISSING_WORDS, Words

_GROUPED = r"[+-]?[1-9]\d{0,2}(?:%s\d{3})+"
_LISTS = r"\s*(?:(?:array|tensor)\()?\[|\(.*,[ )]"  # but not an accountant's (1.5)
_MAY_BE_WORDS = ("observation", "action", "next_observation", FORMULA, "step")


def first_cell(column: Any) -> Any:
    """That is not blank."""
    filled = column.notna().to_numpy()
    return column.iloc[filled.argmax()] if filled.any() else None


def is_text(column: Any) -> bool:
    kind = column.dtype.kind
    return kind not in "biufmM" and not isinstance(
        first_cell(column), (list, tuple, np.ndarray, bytes, dict)
    )


class Cells:
    """Of one table, whose columns share a decimal mark."""

    def __init__(self, reading: Reading, unit: str) -> None:
        self._reading, self._unit, self._known_decimal = reading, unit, reading.decimal

    def look_at(self, frame: Any, roles: Roles) -> None:
        """At the table's next stretch."""
        self._frame, self._read = frame, {}  # type: Any, dict[str, Any]
        self._roles = {
            name: role for role, names in reversed(list(roles.items())) for name in names
        }
        self._valued = {
            n for role in ("observation", "action", "reward") for n in roles.get(role, ())
        }
        self._text = {
            name: _tidy(column)
            for name, column in frame.items()
            if is_text(column) and self._words(name) is None and not self._is_time(name)
        }
        self._known_decimal = self._known_decimal or self._find_decimal()

    def read(self, name: str) -> Any:
        """An array with a row per cell, or `Words`."""
        if name not in self._read:
            self._read[name] = self._convert(name, self._frame[name])
        return self._read[name]

    def _is_time(self, name: str) -> bool:
        return self._roles[name] == "time" and not times.is_number(first_cell(self._frame[name]))

    def _convert(self, name: str, column: Any) -> Any:
        if self._is_time(name):
            return times.seconds(column)
        if column.dtype.kind in "mM":
            self._fail(name, column.notna(), "is a time", "give a number, such as its hour")
        if column.dtype.kind in "biuf":
            is_whole = column.dtype.kind != "f" and not column.hasnans
            if is_whole and name not in self._valued:
                return _narrowed(column.to_numpy(getattr(column.dtype, "numpy_dtype", None)))
            if self._roles[name] in IDS and column.dtype.kind != "f":
                return _as_words(column)
            return column.to_numpy(None if column.dtype == np.float32 else float, na_value=np.nan)
        if name not in self._text:
            return self._lists(name, column)
        text = self._text[name]
        if re.match(_LISTS, next((cell for cell in text if cell), "")):
            return self._lists(name, self._split(name, text))
        return self._numbers(name, text)

    def _words(self, name: str) -> Words | None:
        """Ids and instructions; and values, if all begin with a letter or are declared discrete."""
        role, column = self._roles[name], self._frame[name]
        first = str(first_cell(column)).strip()
        is_label = role in (*IDS, "instruction")
        is_declared = self._reading.type_of(name) == "discrete"
        if not (
            is_label
            or is_declared
            or (first[:1].isalpha() and not re.match(_LISTS, first))
            or not first
        ):
            return None
        words = _as_words(column)
        spelt = np.strings.strip(words.vocabulary)
        is_word = np.strings.isalpha(spelt.astype("U1")) | (spelt == "")
        if is_label or ((is_word.all() or is_declared) and role in (*_MAY_BE_WORDS, *MARKS)):
            self._read[name] = words
        return self._read.get(name)

    def _numbers(self, name: str, text: Any) -> np.ndarray:
        mark, group = (",", ".") if self._known_decimal == "," else (".", ",")
        grouped = text.str.fullmatch(_GROUPED % re.escape(group) + rf"(?:{re.escape(mark)}\d*)?")
        stray = text.str.contains(group, regex=False) & ~grouped
        plain = text.str.replace(group, "").str.replace(mark, ".")
        plain = plain.replace({word: str(value) for word, value in FLAG_WORDS.items()})
        numbers = require("pandas", "tables").to_numeric(plain, errors="coerce")
        if (bad := numbers.isna() & ~text.isin(MISSING_WORDS)).any():
            if self._roles[name] == "time":
                return np.full(len(text), np.nan)
            remedy = "correct that cell" + f", or pass --types {name}=discrete" * bool(
                bad.mean() > 0.25
            )
            self._fail(name, bad, "is not a number", remedy)
        if stray.any():
            marks = "commas" if mark == "," else "points"
            self._fail(name, stray, f"does not fit the other numbers' decimal {marks}")
        return np.asarray(numbers.to_numpy(float, na_value=np.nan))

    def _split(self, name: str, text: Any) -> Any:
        pyarrow, compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
        bare = text.str.replace(r"dtype=[\w.]+|array|tensor|np\.\w+|[\[\](),;]", " ", regex=True)
        bare = bare.str.replace("true", "1").str.replace("false", "0").str.strip()
        parts = compute.utf8_split_whitespace(pyarrow.array(bare.mask(bare.isin(MISSING_WORDS))))
        try:
            return parts.cast(pyarrow.large_list(pyarrow.float64()))
        except pyarrow.ArrowInvalid:
            number = r"[+-]?(?:\d+\.?\d*|\.\d+|nan|inf)(?:e[+-]?\d+)?"
            bad = ~bare.str.fullmatch(rf"(?:{number}(?:\s+|$))*")
            self._fail(name, bad, "is not a list of numbers")

    def _lists(self, name: str, cells: Any) -> np.ndarray:
        pyarrow = require("pyarrow", "tables")
        if getattr(cells, "dtype", None) == np.dtype(object) and not isinstance(
            first_cell(cells), bytes
        ):
            filled = cells.notna().to_numpy()
            if len({np.shape(cell) for cell in cells[filled]}) == 1 and filled.all():
                return self._flat(np.stack(cells.tolist()))
            cells = [np.ravel(c) if known else None for c, known in zip(cells, filled, strict=True)]
        try:
            return self._flat(
                nested.as_array(cells if hasattr(cells, "type") else pyarrow.array(cells))
            )
        except nested.Ragged as error:
            problem = f"does not have {error.width} values like the first"
            self._fail(name, np.arange(len(self._frame)) == error.row, problem)

    @staticmethod
    def _flat(rows: np.ndarray) -> np.ndarray:
        """Only pictures keep their axes."""
        if rows.dtype == np.uint8 and rows.ndim > 2:
            return rows
        if rows.dtype.kind not in "biuf":
            raise DtjaxError(
                "a column holds cells that are neither numbers, words nor lists of numbers."
            )
        return rows.reshape(len(rows), -1).astype(np.result_type(rows, np.float32), copy=False)

    def _find_decimal(self) -> str | None:
        doubtful = None
        for name, text in self._text.items():
            commas = text.str.fullmatch(r"[+-]?[\d.]*,\d+(?:e[+-]?\d+)?")
            grouped = text.str.fullmatch(_GROUPED % ",")
            if (commas & ~grouped).any():
                return ","
            doubtful = doubtful or ((name, grouped) if grouped.any() else None)
        floats = (column for _, column in self._frame.items() if column.dtype.kind == "f")
        if any(map(_has_decimal_point, self._text.values())) or any(
            (c % 1 > 0).any() for c in floats
        ):
            return "."
        if doubtful:
            self._fail(
                *doubtful, "may have a decimal or a thousands comma", "pass --decimal , or ."
            )
        return None

    def _fail(
        self, name: str, where: Any, problem: str, remedy: str = "correct that cell"
    ) -> NoReturn:
        row = int(np.asarray(where).argmax())
        cell = str(self._frame[name].iloc[row])[:40]
        raise DtjaxError(
            f"'{cell}' in column '{name}', {self._unit} {self._frame.index[row]}, {problem}; "
            f"{remedy}."
        )


def _as_words(column: Any) -> Words:
    codes, distinct = column.factorize()
    return Words(codes.astype(np.int32), np.array([str(word) for word in distinct], str))


def _narrowed(whole: np.ndarray) -> np.ndarray:
    """Counters and flags would otherwise take more room than the values."""
    if whole.dtype == bool:
        return whole
    size = max(-int(whole.min()), int(whole.max()))
    return whole.astype(np.min_scalar_type(-2 * size - 1)) if size < 2**30 else whole


def _tidy(column: Any) -> Any:
    text = column.astype("str").fillna("").str.strip().str.lower().str.replace("\u2212", "-")
    return text.str.replace("[\u00a0\u202f]", "", regex=True)  # no-break spaces group thousands


def _has_decimal_point(text: Any) -> bool:
    return bool((text.str.contains(r"\.\d") & ~text.str.fullmatch(_GROUPED % r"\.")).any())
