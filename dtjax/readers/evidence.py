"""What a log's columns say about the order of its rows, and about where its episodes end."""

import dataclasses
from typing import Any

import numpy as np

from dtjax.data import storage
from dtjax.data.fields import normalise
from dtjax.errors import DtjaxError
from dtjax.readers.aligned import as_flags
from dtjax.readers.joined import Joined
from dtjax.readers.names import IDS, MARKS, Naming
from dtjax.readers.words import Words

_COMPARED = 16  # columns of an observation
_DAY = 86_400  # seconds


@dataclasses.dataclass
class Evidence:
    """Arrays have a value per row, and are None where the log says nothing."""

    idle: np.ndarray  # the row has no action, as where it holds a final observation
    flags: dict[str, np.ndarray]
    unit: np.ndarray | None  # one number for the ids, counted in order of first appearance
    file: np.ndarray | None
    step: np.ndarray | None
    time: np.ndarray | None  # in seconds, if it is a date
    pairs: list[tuple[np.ndarray, np.ndarray]]  # observations, and the next ones

    def in_order(self, order: np.ndarray) -> Evidence:
        """`pairs` stay as they are."""
        arrays = {name: getattr(self, name) for name in ("idle", "unit", "file", "step", "time")}
        moved: Any = {name: None if x is None else x[order] for name, x in arrays.items()}
        return dataclasses.replace(
            self, flags={r: x[order] for r, x in self.flags.items()}, **moved
        )

    def leads_on(self, order: np.ndarray | None) -> np.ndarray:
        """For each row but the last: whether its next observation is the following row's own."""
        agrees = np.ones(len(self.idle) - 1, bool)
        for present, later in self.pairs:
            for block in storage.blocks(len(agrees), 16 * present[0].nbytes):
                after = slice(block.start + 1, block.stop + 1)
                rows = (block, after) if order is None else (order[block], order[after])
                said, seen = later[rows[0]], present[rows[1]]
                differing = np.unique(np.flatnonzero(said != seen) // said.shape[1])
                said, seen = said[differing].astype(float), seen[differing]
                apart = np.abs(said - seen) > 1e-6 * (1 + np.abs(said))  # never so for a blank
                agrees[block.start + differing[apart.any(axis=1)]] = False
        return agrees


def pairs_of(log: Joined) -> list[tuple[np.ndarray, np.ndarray]]:
    observed, later = log.roles["observation"], log.roles.get("next_observation", ())
    if later and len(later) != len(observed):
        raise DtjaxError(f"name one next observation for each of {', '.join(observed)}.")
    pairs = []
    for name, successor in zip(observed, later, strict=False):
        if log.has("next_observation", successor):
            both = (
                log.whole("observation", name, again=True),
                log.whole("next_observation", successor),
            )
            if not any(isinstance(x, Words) for x in both) and both[0].shape == both[1].shape:
                first, second = (x.reshape(len(x), -1)[:, :_COMPARED] for x in both)
                pairs.append((first, second))
    return pairs


def gather(log: Joined, idle: np.ndarray, pairs: Any, naming: Naming) -> Evidence:
    """A guessed role that its values do not bear out is taken from `log.roles`."""
    flags = {role: as_flags(log.whole(role), role) for role in MARKS if role in log.roles}
    roles, step, time = dict(log.roles), None, None
    if "time" in roles:
        time = _seconds(log, idle, naming.gives("time"))
    if "step" in roles:
        name, step = roles["step"][0], log.whole("step")
        step = step.as_numbers() if isinstance(step, Words) else step
        step = None if step is None or step.size != len(step) else step.reshape(-1)
        if step is not None and step.dtype.kind in "bu":
            step = step.astype(int)
        if normalise(name) == "t" and not naming.gives("step") and not _counts(step):
            if time is None and step is not None and not naming.gives("time"):
                time, roles["time"] = step.astype(float), (name,)
            step = None
        elif step is None:
            raise DtjaxError(f"its step '{name}' is not one number; pass --columns step=.")
    found = {"step": step, "time": time}
    log.roles = {role: names for role, names in roles.items() if found.get(role, 0) is not None}
    return Evidence(idle, flags, _units(log), log.files(), step, time, pairs)


def _counts(values: np.ndarray | None) -> bool:
    """From 0 or 1, and without a gap. A `t` that does not may be a time, or a temperature."""
    values = np.zeros(0) if values is None else values[values == values]
    if not len(values) or values.min() not in (0, 1) or values.max() > len(values):
        return False
    counts = np.bincount(values.astype(int) - int(values.min()))
    return bool(not np.any(values % 1) and counts.all() and 2 * counts[0] > counts.max())


def _seconds(log: Joined, idle: np.ndarray, insists: bool) -> np.ndarray | None:
    """Dates come in two readings, with the day first and the month first, of which one must fit."""
    total = np.zeros(log.rows)
    for name in log.roles["time"]:
        chunks = log.chunks("time", name)
        usable = all(not isinstance(c, Words) and c.size <= 2 * len(c) for c in chunks)
        readings = [
            np.concatenate([c.reshape(len(c), -1)[:, at] for c in chunks], dtype=float)
            for at in ((0, -1) if any(c.size > len(c) for c in chunks) else (0,))
            if usable
        ]
        blanks = [int(np.sum(np.isnan(each) & ~idle)) for each in readings]
        if not readings or min(blanks) > (0 if insists else log.rows // 10):
            if insists:
                row = (
                    int(np.argmax(np.isnan(readings[np.argmin(blanks)]) & ~idle)) if readings else 0
                )
                raise DtjaxError(f"{log.place(row)} has no time in '{name}'; correct that cell.")
            return None
        fitting = [each for each, n in zip(readings, blanks, strict=True) if n == min(blanks)]
        total += min(fitting, key=lambda each: np.nansum(np.abs(np.diff(each))))
    is_time_of_day = len(readings) == 2 and np.all(total < _DAY)
    return np.unwrap(total, period=_DAY) if is_time_of_day else total


def _units(log: Joined) -> np.ndarray | None:
    names = [(role, name) for role in IDS for name in log.roles.get(role, ())]
    if not names:
        return None
    columns = []
    for role, name in names:
        ids = log.whole(role, name)
        blank = ids.codes < 0 if isinstance(ids, Words) else ids != ids
        if blank.any():
            row = int(blank.reshape(len(blank), -1).any(axis=1).argmax())
            raise DtjaxError(f"{log.place(row)} has no '{name}'; give every row its id.")
        columns += list((ids.codes if isinstance(ids, Words) else ids).reshape(log.rows, -1).T)
    changes = np.logical_or.reduce([ids[1:] != ids[:-1] for ids in columns])
    starts = np.flatnonzero(np.append(True, changes))
    key = np.zeros(len(starts), int)
    for ids in columns:
        distinct, own = np.unique(ids[starts], return_inverse=True)
        _, firsts, key = np.unique(key * len(distinct) + own, True, True)
    ranks = np.argsort(np.argsort(firsts)).astype(np.int32)
    return np.repeat(ranks[key], np.diff(starts, append=log.rows))
