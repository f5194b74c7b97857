"""Dates and times of day, as seconds."""

import re
import warnings
from typing import Any

import numpy as np

from dtjax.errors import require


def is_number(cell: Any) -> bool:
    return bool(re.fullmatch(r"\s*[+-]?\d*[.,]?\d*([eE][+-]?\d+)?\s*", str(cell)))


def seconds(column: Any) -> np.ndarray:
    """NaN where a cell is no time. 01/02/2024 has two readings, which then lie side by side."""
    pandas = require("pandas", "tables")

    def counted(times: Any) -> np.ndarray:
        since = times if times.dtype.kind == "m" else times - pandas.Timestamp(0, tz=times.dt.tz)
        return np.asarray(since.dt.total_seconds().to_numpy(float, na_value=np.nan))

    def parsed(form: str) -> np.ndarray:
        return counted(pandas.to_datetime(text, format=form, utc=True, errors="coerce"))

    if column.dtype.kind in "mM":
        return np.stack([counted(column)] * 2, axis=1)
    text = column.astype("str").str.strip()
    first = next(iter(text.dropna()), "")
    if re.fullmatch(r"\d+:\d\d(:[\d.]+)?", first):
        spelt = text.where(text.str.count(":") > 1, text + ":00")
        readings = [counted(pandas.to_timedelta(spelt, errors="coerce"))]
    elif re.match(r"\d{4}-\d\d-\d\d", first):
        readings = [parsed("ISO8601")]
    else:
        text = text.str.replace(r"^(\d\d?[/.-]\d\d?[/.-])(\d\d)\b", r"\g<1>20\2", regex=True)
        first = next(iter(text.dropna()), "")
        guess = pandas.tseries.api.guess_datetime_format
        with warnings.catch_warnings(action="ignore"):  # that a day cannot be a month
            forms = {
                guess(cell, day) for cell in (first, text.dropna().max()) for day in (False, True)
            }
        # A spreadsheet leaves out the time of day at midnight.
        by_day_first: dict[bool, np.ndarray] = {}
        for form in sorted(filter(None, forms)):
            key = 0 <= form.find("%d") < form.find("%m")
            if not (key and form.startswith("%Y")):
                found = np.fmax(parsed(form), parsed(form.split(" %H")[0]))
                by_day_first[key] = np.fmax(by_day_first.get(key, found), found)
        nothing = np.full(len(text), np.nan)
        readings = [by_day_first.get(key, nothing) for key in (False, True)]
    return np.stack([readings[0], readings[-1]], axis=1)
