"""Tables as pandas holds them, whichever file they came from."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dtjax.errors import DtjaxError
from dtjax.readers.formats import objects
from dtjax.readers.formats.cells import Cells, first_cell, is_text
from dtjax.readers.names import FLAGS, Roles
from dtjax.readers.options import Reading
from dtjax.readers.part import Part

_TOTAL = re.compile(r"\s*((.* )?(sub-?)?totals?|sum|average|mean):?\s*", re.IGNORECASE)
_PACKED = "BCJN"  # how LZ4 begins, in base 64


def read(frame: Any, reading: Reading) -> Iterator[Part]:
    if any(frame.index.names):
        frame = frame.reset_index(drop=all(name in frame for name in frame.index.names))
    elif frame.index.dtype.kind == "M" and "time" not in reading.naming.roles(
        list(map(str, frame))
    ):
        frame = frame.rename_axis("time").reset_index()
    return parts([frame], reading, "row")


def parts(frames: Iterable[Any], reading: Reading, unit: str, where: str = "") -> Iterator[Part]:
    """Of one table, in stretches. The index of each numbers its rows."""
    cells, begun = Cells(reading, unit), False
    for frame in frames:
        names = [str(name) for name in frame.columns]
        roles = reading.naming.roles(list(dict.fromkeys(names)))
        frame = frame.set_axis(names, axis=1)
        _refuse_packed(frame, roles)
        reading.naming.check(roles, list(dict.fromkeys(names)))
        totals = _totals(frame, roles)
        notes = (
            [f"The total in {unit} {frame.index[totals.argmax()]} is no step."]
            if totals.any()
            else []
        )
        frame = _used(frame, roles)
        skipped = totals | _not_steps(frame)
        frame = frame[~skipped] if skipped.any() else frame
        if frame.empty:
            continue
        if _holds_episodes(frame, roles):
            for line, row in frame.iterrows():
                yield objects.episode(dict(row), f"of {unit} {line}", reading)
            continue
        cells.look_at(frame, roles)
        columns: Any = dict.fromkeys(names) | {
            name: functools.partial(cells.read, name) for name in frame
        }
        about: Any = {"lines": frame.index, "unit": unit, "where": where, "notes": tuple(notes)}
        yield Part(columns, is_table=True, continues=begun, **about)
        begun = True


def _used(frame: Any, roles: Roles) -> Any:
    """A name may stand twice, if its values do too."""
    used = list(dict.fromkeys(name for found in roles.values() for name in found))
    if frame.columns.has_duplicates:
        for name in used:
            same = [column for each, column in frame.items() if each == name]
            if not all(column.equals(same[0]) for column in same):
                raise DtjaxError(f"two columns are named '{name}'; rename or remove one.")
        frame = frame.loc[:, ~frame.columns.duplicated()]
    return frame[used]


def _totals(frame: Any, roles: Roles) -> np.ndarray:
    """Rows that a spreadsheet adds, with their label in the first column or an id's."""
    found = np.zeros(len(frame), bool)
    for at, (name, column) in enumerate(frame.items()):
        if is_text(column) and (at == 0 or name in roles.get("episode", ())):
            last = [word for word in column[-100:].dropna()[-3:] if _TOTAL.fullmatch(str(word))]
            distinct = column.dropna().unique() if last else ()
            labels = column.isin([word for word in distinct if _TOTAL.fullmatch(str(word))])
            # Among categories, such a word may be one of them.
            is_value = name in (*roles["observation"], *roles["action"])
            is_alone = labels.sum() == len(set(last)) and len(distinct) > len(last)
            if is_alone or (not is_value and any("total" in str(word).lower() for word in last)):
                found |= labels.to_numpy()
    return found


def _not_steps(frame: Any) -> np.ndarray:
    """Blank rows, and the header where joined files repeat it."""
    blank, header = np.ones(len(frame), bool), np.ones(len(frame), bool)
    for name, column in sorted(frame.items(), key=lambda item: is_text(item[1])):
        if not (blank.any() or header.any()):
            break
        stripped = column.astype("str").str.strip() if is_text(column) else None
        blank &= column.isna().to_numpy() | (stripped is not None and (stripped == "").to_numpy())
        header &= stripped is not None and (stripped == name).to_numpy()
    return blank | header


def _holds_episodes(frame: Any, roles: Roles) -> bool:
    """One in each row, with a list of rewards or flags."""
    names = [name for role in ("reward", *FLAGS) for name in roles.get(role, ())][:1]
    cells = [cell for name in names for cell in frame[name][:10]]

    def lengths(cells: Iterable[Any]) -> list[int]:
        return [len(cell) for cell in cells if isinstance(cell, (list, np.ndarray))]

    steps, seen = lengths(cells), lengths(frame[roles["observation"][0]][:10])
    fits = steps == lengths(frame[roles["action"][0]][:10]) and len(seen) == len(steps)
    return fits and max(steps, default=0) > 1 and set(np.subtract(seen, steps)) <= {0, 1}


def _refuse_packed(frame: Any, roles: Roles) -> None:
    firsts = {name: first_cell(own) for name, own in frame.items() if own.dtype.kind not in "biuf"}
    seen = [firsts.get(name) for name in roles.get("observation", ())]
    is_batch = str(firsts.get("type")).endswith(("SampleBatch", "MultiAgentBatch"))
    if is_batch or any(isinstance(cell, str) and cell.startswith(_PACKED) for cell in seen):
        raise DtjaxError(
            "it holds RLlib's packed batches, which are pickles; write it again with "
            "output_compress_columns=[] and one step per row."
        )
