"""Parts with the same columns, end to end."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from dtjax.data import storage
from dtjax.data.joining import joined_name
from dtjax.errors import DtjaxError
from dtjax.readers.aligned import Used, aligned, check_steps
from dtjax.readers.faults import reading_from
from dtjax.readers.names import FORMULA, IDS, Roles
from dtjax.readers.options import Reading
from dtjax.readers.part import Part
from dtjax.readers.words import Words

_ONE_COLUMN = "its name does not matter"


class Joined:
    """Its columns are known by the first part's names."""

    def __init__(self, first: Part, roles: Roles, layout: dict[Hashable, Any]) -> None:
        self.first, self.roles, self.layout = first, roles, layout
        self.parts: list[Part] = []
        self.starts = [0]
        self._chunks: dict[tuple[str, str], list[Any]] = {}

    @property
    def rows(self) -> int:
        return self.starts[-1]

    @property
    def name(self) -> str:
        return joined_name([part.source for part in self.parts])

    def add(self, part: Part, used: Used, steps: int, layout: dict[Hashable, Any]) -> None:
        for key, own in layout.items():
            self._chunks.setdefault(self.layout[key], []).append(used[own])
        self.parts.append(part)
        self.starts.append(self.rows + steps)
        check_steps(self.rows)

    def has(self, role: str, name: str) -> bool:
        return (role, name) in self._chunks

    def chunks(self, role: str, name: str, again: bool = False) -> list[Any]:
        """One per part. Unless they are needed `again`, the caller may let go of them."""
        return self._chunks[role, name] if again else self._chunks.pop((role, name))

    def whole(self, role: str, name: str | None = None, again: bool = False) -> Any:
        """An array, or `Words` if any part has some."""
        chunks = self.chunks(role, name or self.roles[role][0], again)
        if any(isinstance(chunk, Words) for chunk in chunks):
            return Words.joined(chunks, any_case=role not in (*IDS, "instruction"))
        return storage.joined(chunks)

    def files(self) -> np.ndarray | None:
        """For each row, a number that changes with its file or episode; None if none does."""
        begins = np.array([not part.continues for part in self.parts])
        numbers = np.cumsum(begins, dtype=np.int32)
        return np.repeat(numbers, np.diff(self.starts)) if begins[1:].any() else None

    def place(self, row: int) -> str:
        """As the user would look for it."""
        index = int(np.searchsorted(self.starts, row, side="right")) - 1
        part, own = self.parts[index], row - self.starts[index]
        within = [part.where, part.source * (part.source != self.name)]
        number = own if part.lines is None else part.lines[own]
        return " of ".join(filter(None, [f"{part.unit} {number}", *within]))


def joined(parts: Iterable[Part], reading: Reading) -> Iterator[Joined]:
    """A part with other columns than the one before begins another."""
    current, kind = None, None
    for part in parts:
        with reading_from(part.source, part.where, part.is_file):
            roles = _checked_roles(part, reading)
            used, steps = aligned(part, roles, reading)
            if part.is_episode and not steps:
                raise DtjaxError("there are no steps.")
        if not steps:
            continue
        roles = {role: own for role, own in roles.items() if any((role, n) in used for n in own)}
        layout = _layout(part, used, roles)
        part = dataclasses.replace(part, columns=dict.fromkeys(part.columns))
        alike = part.is_table, part.is_episode, part.declared, part.labels, part.late, set(layout)
        if current is None or alike != kind:
            yield from [current] if current else []
            current, kind = Joined(part, roles, layout), alike
        current.add(part, used, steps, layout)
    yield from [current] if current else []


def _checked_roles(part: Part, reading: Reading) -> Roles:
    naming, roles = reading.naming, part.find_roles(reading.naming)
    naming.check(roles, list(part.columns))
    # An episode that its format sets apart needs no other evidence of that.
    idle: tuple[str, ...] = (*IDS, "step", "time") if part.is_episode else ()
    idle += ("time", "next_observation", "held_out") if reading.as_first_released else ()
    return {role: names for role, names in roles.items() if role not in idle or naming.gives(role)}


def _layout(part: Part, used: Used, roles: Roles) -> dict[Hashable, Any]:
    """What must be alike in two parts, each with the column that it is of."""
    layout: dict[Hashable, Any] = {}
    for (role, name), column in used.items():
        is_alone = len(roles[role]) == 1 and role != FORMULA
        free = is_alone and role not in ("observation", "action", "next_observation")
        key = role, _ONE_COLUMN if free else name.strip().casefold(), column.shape[1:]
        layout[(*key, name) if key in layout else key] = role, name
    return layout
