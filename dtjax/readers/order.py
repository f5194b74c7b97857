"""Brings the rows of each episode together, in the order in which they happened."""

import numpy as np

from dtjax.readers.evidence import Evidence

MOST = 0.75  # of the rows, to make a rule of what they do
_EARLIEST_DATE = 1e8  # seconds since 1970; a smaller time may be a duration, or count down


def is_dated(time: np.ndarray | None) -> bool:
    return time is not None and bool(np.fmin.reduce(time) > _EARLIEST_DATE)


def find_order(seen: Evidence, has_episode_ids: bool, trusts_time: bool) -> np.ndarray | None:
    """None if the rows are in order."""
    unit = np.zeros(len(seen.idle), np.int8) if seen.unit is None else seen.unit
    grouped = np.argsort(unit, kind="stable") if np.any(unit[1:] < unit[:-1]) else None
    key = seen.step
    if key is None and (trusts_time or is_dated(seen.time)):
        key = seen.time
    if key is None or (key is seen.step and not has_episode_ids):
        return grouped
    rises = _rises(key, grouped, unit)
    if np.all(rises > 0):
        return grouped
    if not has_episode_ids:
        # Long rising stretches may be of different machines, which sorting would shuffle together.
        falling, marked = np.mean(rises < 0) >= MOST, bool(seen.flags)
        if np.mean(rises >= 0) >= MOST or (marked and not falling):
            return grouped
    files = [] if seen.file is None else [seen.file]
    for within in ([unit], [*files, unit]) if has_episode_ids else ([*files, unit],):
        order = np.lexsort([key, *within])
        if not np.any(_rises(key, order, *within) == 0):
            return order
    return grouped


def _rises(key: np.ndarray, order: np.ndarray | None, *groups: np.ndarray) -> np.ndarray:
    """From each row to the next of its group."""
    key, *ordered = (x if order is None else x[order] for x in (key, *groups))
    together = np.logical_and.reduce([group[1:] == group[:-1] for group in ordered])
    return np.asarray(np.diff(key)[together])
