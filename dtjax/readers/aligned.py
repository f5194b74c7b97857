"""Brings a part's columns to one row per step."""

from typing import Any

import numpy as np

from dtjax.data import storage
from dtjax.errors import DtjaxError
from dtjax.readers.columns import kept, opened
from dtjax.readers.names import FLAGS, FORMULA, IDS, MARKS, VALUES, Roles
from dtjax.readers.options import Reading
from dtjax.readers.part import Part
from dtjax.readers.words import Words

MAX_STEPS = 2**31 - 1  # rows are indexed in int32
type Used = dict[tuple[str, str], Any]  # columns, by role and name
_COMPARED = 8  # next observations; more would add time and no evidence
_PER_EPISODE = (*IDS, "instruction", "held_out")


def check_steps(steps: int) -> None:
    if steps > MAX_STEPS:
        raise DtjaxError(f"it has {steps:,} steps, above the limit of {MAX_STEPS:,}.")


def aligned(part: Part, roles: Roles, reading: Reading) -> tuple[Used, int]:
    """Our own copies of the columns that have a role, and their number of rows."""
    used = {(r, n): opened(part.columns[n], r) for r, names in roles.items() for n in names}
    actions = used["action", roles["action"][0]]
    if not actions.shape:
        raise DtjaxError("the action is one number; give a row for each step.")
    counted = used["reward", roles["reward"][0]] if "reward" in roles else actions
    steps = (counted.shape or actions.shape)[0]
    check_steps(steps)
    if steps == 0:
        return {}, 0
    vectors = [
        n for n in roles.get("next_observation", ()) if len(used["next_observation", n].shape) < 3
    ]
    for role, name in list(used):
        column = used.pop((role, name))
        if role != "next_observation" or name in vectors[:_COMPARED]:
            column = column.reshape(1) if not column.shape else column
            exact = role == FORMULA or reading.type_of(name) == "discrete"
            used[role, name] = kept(column, role, exact)
    for role, name in [key for key in used if not reading.naming.gives(key[0])]:
        if _is_something_else(role, name, len(used[role, name]), steps, part.is_table):
            del used[role, name]
    if not part.is_table:
        _align(used, steps, part.is_episode, "rewards" if "reward" in roles else "actions")
    return used, steps


def _is_something_else(role: str, name: str, rows: int, steps: int, is_table: bool) -> bool:
    """Than its name suggested."""
    if role == "time":
        return "/" in name or rows not in (steps, steps + 1)
    if role == "episode_start" and name.lower() == "step_type":
        return is_table
    return role == "episode_start" and name.lower() == "indices" and rows == steps


def as_flags(values: Any, role: str) -> np.ndarray:
    """A blank is a flag that is not set."""
    numbers = values.as_numbers() if isinstance(values, Words) else values
    if numbers is None or numbers.size != len(numbers):
        raise DtjaxError(f"the {role} must be one flag per step: 0 or 1, or true or false.")
    numbers = numbers.reshape(-1)
    if (
        numbers.dtype != bool
        and (bad := (numbers != 0) & (numbers != 1) & (numbers == numbers)).any()
    ):
        row = bad.argmax()
        raise DtjaxError(f"the {role} flag of row {row} is {numbers[row]}; use 0 or 1.")
    return np.asarray(numbers if numbers.dtype == bool else numbers == 1)


def _align(used: Used, steps: int, is_episode: bool, counted: str) -> None:
    """Arrays may hold offsets, a value per episode, or one more observation for each."""
    for (role, name), column in used.items():
        if role == "episode_start" and name.lower() == "step_type":  # dm_env's, whose first is 0
            used[role, name] = column == 0
        elif role in MARKS[-2:] and len(column) != steps:
            used[role, name] = _from_offsets(column, name, steps, role == "episode_end")
    if all(len(column) == steps for column in used.values()):
        return
    ends = np.array([steps]) if is_episode else _ends(used, steps)
    for (role, name), column in used.items():
        longer = role in ("observation", "mask", FORMULA)
        if len(column) == steps:
            continue
        if longer and len(column) == steps + len(ends):
            used[role, name] = _without_finals(column, ends)
        elif role in FLAGS and len(column) == len(ends):
            used[role, name] = np.zeros(steps, bool)
            used[role, name][ends - 1] = as_flags(column, role)
        elif role in _PER_EPISODE and len(column) in (1, len(ends)):
            lengths = [steps] if len(column) == 1 else np.diff(ends, prepend=0)
            used[role, name] = column[np.repeat(np.arange(len(column)), lengths)]
        elif role in ("time", "step") and len(column) == steps + 1:
            used[role, name] = column[:steps]
        else:
            what = name if "/" in name or role not in VALUES else role
            counts = f"{steps:,}" + f" or {steps + len(ends):,}" * longer
            raise DtjaxError(
                f"the {what} has {len(column):,} rows for {steps:,} {counted}; it needs {counts}."
            )


def _without_finals(column: Any, ends: np.ndarray) -> Any:
    if len(ends) == 1:
        return column[:-1]
    rows = np.delete(np.arange(len(column)), ends + np.arange(len(ends)))
    return column[rows] if isinstance(column, Words) else storage.rows_of(column, rows)


def _from_offsets(column: Any, name: str, steps: int, are_ends: bool) -> np.ndarray:
    offsets = np.array([-1]) if isinstance(column, Words) else column.reshape(-1)
    last = offsets[-1] if len(offsets) else 0
    if np.any(np.diff(offsets, prepend=-1) <= 0) or last > steps or (are_ends and last != steps):
        role = "episode_end" if are_ends else "episode_start"
        raise DtjaxError(
            f"'{name}' is neither a flag for each of its {steps:,} steps nor the rising offsets "
            f"of its episodes; correct it, or pass --columns {role}=."
        )
    starts = np.zeros(steps + 1, bool)
    starts[offsets.astype(int)] = True
    return starts[1:] if are_ends else starts[:-1]


def _ends(used: Used, steps: int) -> np.ndarray:
    """By the part's own marks, with its rows as they stand."""
    marks = {role: column for (role, _), column in used.items() if len(column) == steps}
    last = np.zeros(steps, bool)
    if "episode" in marks:
        ids = marks["episode"].codes if isinstance(marks["episode"], Words) else marks["episode"]
        last[:-1] = (ids[1:] != ids[:-1]).reshape(steps - 1, -1).any(axis=1)
    elif "episode_end" in marks:
        last |= as_flags(marks["episode_end"], "episode_end")
    elif "episode_start" in marks:
        last |= np.roll(as_flags(marks["episode_start"], "episode_start"), -1)
    else:
        for role in set(FLAGS) & set(marks):
            last |= as_flags(marks[role], role)
    last[-1] = True
    return np.flatnonzero(last) + 1
