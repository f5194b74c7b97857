"""Empty cells of a table. An observation keeps its last value, and a step needs the rest."""

import numpy as np

from dtjax.data import storage
from dtjax.errors import DtjaxError


def is_finite(table: np.ndarray) -> bool:
    if table.dtype.kind != "f":
        return True
    return all(np.isfinite(table[block]).all() for block in storage.blocks_of(table))


def blank_rows(columns: np.ndarray) -> np.ndarray:
    return np.zeros(len(columns), bool) if is_finite(columns) else np.isnan(columns).any(axis=1)


def fill(column: np.ndarray, last: np.ndarray, name: str) -> np.ndarray:
    """In place, and returns which were blank. An episode's first blanks take its first value."""
    blank = column == "" if column.dtype.kind == "U" else np.isnan(column)
    holes, known, ends = (np.flatnonzero(flags) for flags in (blank, ~blank, last))
    if not len(known):
        raise DtjaxError(f"the column '{name}' is empty; leave it out with --columns.")
    at = np.searchsorted(known, holes)
    before, after = known[np.maximum(at - 1, 0)], known[np.minimum(at, len(known) - 1)]
    episode, earlier, later = (np.searchsorted(ends, rows) for rows in (holes, before, after))
    column[holes] = column[np.where((earlier != episode) & (later == episode), after, before)]
    return np.asarray(blank)
