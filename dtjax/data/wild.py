"""Cells that lie far from the rest of their column, as a failed sensor's -9999 does."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtjax.data import storage
from dtjax.data.trajectories import Trajectories

_FEW = 0.001  # the largest share of a column's cells that can be wild, on each side
_FAR = 5  # times the range of the others
_FEWEST_ROWS, _SAMPLED_ROWS = 200, 20_000
_ROWS_SHOWN = 5


class Wild(NamedTuple):
    role: str
    column: int
    name: str
    rows: np.ndarray

    def note(self, data: Trajectories) -> str:
        first = _table(data, self.role)[self.rows[0], self.column]
        first += data.observation_space.origin[self.column] if self.role == "observation" else 0
        rows = ", ".join(map(str, self.rows[:_ROWS_SHOWN])) + ", ..." * (
            len(self.rows) > _ROWS_SHOWN
        )
        count = "a wild value" if len(self.rows) == 1 else f"{len(self.rows):,} wild values"
        # A rare disaster is what a policy most needs to know about.
        fate = (
            "rewards are used as they are"
            if self.role == "reward"
            else "training uses the value before"
        )
        return f"{self.name} has {count} ({first:g}), in row {rows} counting from 0; {fate}."


def _table(data: Trajectories, role: str) -> np.ndarray:
    tables = {"observation": data.observations.vector, "action": data.actions}
    return np.asarray(tables.get(role, data.rewards[:, None]))


def find_wild(data: Trajectories) -> Iterator[Wild]:
    spaces = {"observation": data.observation_space, "action": data.action_space, "reward": None}
    for role, space in spaces.items() if data.steps >= _FEWEST_ROWS else ():
        table, names = _table(data, role), space.column_names(role) if space else [role]
        sample = np.sort(table[:: 1 + len(table) // _SAMPLED_ROWS], axis=0).astype(float)
        skipped = max(2, int(_FEW * len(sample)))
        low, high = sample[skipped], sample[-1 - skipped]
        low, high = low - _FAR * (high - low), high + _FAR * (high - low)
        suspect = (table.min(axis=0) < low) | (table.max(axis=0) > high)
        # Beside a constant, any other value would be wild, yet a rare event is no flaw.
        suspect &= (high > low) & np.equal(space.choices if space else 0, 0)
        for column in np.flatnonzero(suspect).tolist():
            outside = (table[:, column] < low[column]) | (table[:, column] > high[column])
            yield Wild(role, column, names[column], np.flatnonzero(outside))


def tamed(data: Trajectories, found: list[Wild] | None = None) -> Trajectories:
    """With each wild observation or action replaced by the last sound one in its column."""
    tables: dict[str, np.ndarray] = {}
    for role, column, _, rows in find_wild(data) if found is None else found:
        if role != "reward":
            table = tables[role] = (
                tables[role] if role in tables else storage.copied(_table(data, role))
            )
            sound = np.delete(np.arange(data.steps), rows)
            table[rows, column] = table[
                sound[np.maximum(np.searchsorted(sound, rows) - 1, 0)], column
            ]
    vector = tables.get("observation", data.observations.vector)
    return dataclasses.replace(
        data,
        observations=data.observations._replace(vector=vector),
        actions=tables.get("action", data.actions),
    )
