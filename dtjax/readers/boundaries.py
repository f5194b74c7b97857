"""Where episodes end, and whether the task ended there or was only cut off."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dtjax.errors import DtjaxError


class Boundaries(NamedTuple):
    lengths: np.ndarray
    terminated: np.ndarray
    notes: tuple[str, ...] = ()


def as_flags(values: np.ndarray, role: str) -> np.ndarray:
    flags = values.reshape(len(values), -1)
    if flags.shape[1] != 1 or flags.dtype.kind not in "biuf":
        raise DtjaxError(f"the {role} must be one flag per step, not {values.dtype}{values.shape}.")
    bad = np.flatnonzero((flags != 0) & (flags != 1))
    if len(bad):
        raise DtjaxError(f"the {role} flag of row {bad[0]} is {flags[bad[0], 0]}; use 0 or 1.")
    return flags[:, 0].astype(bool)


def find_boundaries(marks: Mapping[str, np.ndarray], steps: int) -> Boundaries:
    """`marks` maps roles to one value per step. Ids and explicit ends outrank the other flags."""
    flags = {
        role: as_flags(marks[role], role)
        for role in ("terminal", "timeout", "done", "episode_end", "episode_start")
        if role in marks
    }
    flagged = np.any([np.zeros(steps, bool), *(flags.get(role, np.zeros(steps, bool))
                      for role in ("terminal", "timeout", "done"))], axis=0)  # fmt: skip
    notes = []
    if "episode" in marks:
        last = _changes(marks["episode"])
    elif "episode_end" in flags:
        last = flags["episode_end"]
    elif "episode_start" in flags:
        last = np.roll(flags["episode_start"], -1)
    elif flags or "step" in marks:
        last = flagged.copy()
        if "step" in marks:
            last[:-1] |= np.diff(marks["step"].reshape(steps).astype(float)) < 0
        if runs := int(np.sum(flagged[1:] & flagged[:-1])):
            notes.append(
                f"End flags come in runs ({runs:,} follow another); each ends an episode, "
                "so every step is kept."
            )
    else:
        raise DtjaxError(
            "nothing marks where episodes end; add terminals and timeouts or an episode id, "
            "or name one, as in --columns episode=NAME. For one unbroken run, add timeouts "
            "that are all false."
        )
    if "env" in marks:
        last |= _changes(marks["env"])
    last[-1] = True
    if inside := int(np.sum(flagged & ~last)):
        notes.append(f"{inside:,} end flags lie inside episodes and were not taken as ends.")
    ends = np.flatnonzero(last)
    lengths = np.diff(ends, prepend=-1)
    terminated, guess = _terminated({role: flag[ends] for role, flag in flags.items()}, lengths)
    return Boundaries(lengths, terminated, (*notes, *guess))


def _changes(ids: np.ndarray) -> np.ndarray:
    ids = ids.reshape(len(ids), -1)
    return np.append((ids[1:] != ids[:-1]).any(axis=1), True)


def _terminated(at_end: dict[str, np.ndarray], lengths: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if "terminal" in at_end:
        return at_end["terminal"], []
    ended = at_end.get("done", np.ones(len(lengths), bool))
    if "timeout" in at_end:
        return ended & ~at_end["timeout"], []
    # A lone `done` does not tell the two apart, but a time limit shows in the lengths.
    longest = lengths == lengths.max()
    if longest.sum() > 1:
        note = (
            f"No flag tells timeouts from terminations; the {longest.sum():,} episodes of "
            f"{lengths.max():,} steps are taken as timeouts. --columns terminal=NAME overrides "
            "this."
        )
        return ended & ~longest, [note]
    if "done" in at_end:
        return ended, []
    return ~ended, ["No flag tells how episodes end, so all are taken as cut off, not terminated."]
