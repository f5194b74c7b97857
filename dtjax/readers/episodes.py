"""Where episodes end, by all the evidence, and whether the task ended there or was only cut off."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtjax.errors import DtjaxError
from dtjax.readers.evidence import Evidence
from dtjax.readers.joined import Joined
from dtjax.readers.names import FLAGS
from dtjax.readers.options import Reading
from dtjax.readers.order import MOST, find_order, is_dated

_SAMPLED = 100_000  # differences, for their median
_GAP, _IRREGULAR_GAP = 1.5, 10  # times the period, or times a long wait where there is none


class Episodes:
    """`order` lists the log's rows, or is None; `last` and `flags` are in that order.

    Other arrays are of the joints between each row and the next. Cutting where rows did follow on
    loses one transition, while joining where they did not teaches a false one. So a doubt cuts.
    """

    def __init__(self, log: Joined, seen: Evidence, reading: Reading) -> None:
        self._log, self._reading, self._has_ids = log, reading, "episode" in log.roles
        self.notes: list[str] = []
        self.order = find_order(seen, self._has_ids, reading.naming.gives("time"))
        self._seen = seen = seen if self.order is None else seen.in_order(self.order)
        self.flags = {role: seen.flags[role] for role in FLAGS if role in seen.flags}
        nowhere = np.zeros(log.rows, bool)
        self._flagged = np.logical_or.reduce([nowhere, *self.flags.values()])
        self._cut = _changes(seen.unit, nowhere[1:])
        self._new_file = _changes(seen.file, nowhere[1:]) & ~self._cut
        self._apart = nowhere[1:] if self.order is None else np.diff(self.order) != 1
        self._follows = nowhere[1:].copy()  # by a count, a clock or a next observation
        self._is_marked = bool(self._has_ids or seen.flags or log.first.is_episode)
        for weigh in (self._marks, self._steps, self._times, self._observations, self._files):
            weigh()
        self._inner_flags()
        self._reused_ids()
        self.last = np.append(self._cut, True)
        if not self._is_marked and not self._cut.any():
            self.notes.append("Nothing marks episodes, so it is one unbroken run.")
        if self._has_ids and self.order is not None:
            self._by_first_appearance(self.order)

    @property
    def _open(self) -> np.ndarray:
        """Joints that nothing has cut yet, within one file."""
        return np.asarray(~(self._cut | self._new_file))

    def _place(self, joints: np.ndarray, offset: int = 1) -> str:
        row = int(joints.argmax()) + offset
        return self._log.place(row if self.order is None else int(self.order[row]))

    def _cut_at_gaps(self, gaps: np.ndarray, what: str, role: str) -> None:
        gaps = gaps & self._open
        if gaps.any() and not self._reading.as_first_released:
            self.notes.append(
                f"It is cut where {what} ({gaps.sum():,} in all), first before "
                f"{self._place(gaps)}; --columns {role}= ignores that."
            )
            self._cut |= gaps

    def _marks(self) -> None:
        flags, flagged = self._seen.flags, self._flagged
        if self._log.first.is_episode:
            self._cut |= self._new_file
        if "episode_end" in flags:
            self._cut |= flags["episode_end"][:-1]
        elif "episode_start" in flags:
            self._cut |= flags["episode_start"][1:]
        elif not self._has_ids and not self._log.first.is_episode:
            if runs := int(np.sum(flagged[1:] & flagged[:-1] & ~self._cut)):
                self.notes.append(
                    f"End flags come in runs ({runs:,} follow another); each ends an episode, "
                    "so every step is kept."
                )
            self._cut |= flagged[:-1]

    def _steps(self) -> None:
        if (step := self._seen.step) is None:
            return
        rise = np.diff(step)
        repeats = (rise == 0) & self._open
        if not self._has_ids and repeats.sum() > (1 - MOST) * len(step):
            raise DtjaxError(
                f"{self._place(repeats)} repeats a step number, so episodes seem interleaved; "
                "add an episode id, or name it with --columns episode=NAME."
            )
        back = (rise <= 0 if self._has_ids else rise < 0) & ~self._cut
        if self._has_ids:
            anew = (self._apart | self._flagged[:-1] | (rise < 0)) & (step[1:] == np.nanmin(step))
            unnumbered = (step != step) & ~self._seen.idle
            wrong = np.append(False, back & ~anew & ~self._new_file) | unnumbered
            if wrong.any():
                raise DtjaxError(
                    f"{self._place(wrong, 0)} has no step number, or one that its episode already "
                    "has; give each episode its own id and each of its rows its own step."
                )
        self._cut |= back
        if stride := _period(rise, ~self._cut, 1e-3, MOST if self._is_marked else 0.5):
            self._follows |= (rise > 0) & (rise < _GAP * stride)
            self._cut_at_gaps(rise >= _GAP * stride, "step numbers are missing", "step")

    def _times(self) -> None:
        seen, insists = self._seen, self._reading.naming.gives("time")
        if seen.time is None:
            return
        rise, within = np.diff(seen.time), self._open
        leads = insists or not self._is_marked
        stalls = (rise == 0) & within
        is_clock = np.sum((rise > 0) & within) >= MOST * within.sum()
        interleaved = (1 - MOST) * within.sum() < stalls.sum() < within.sum()
        if not is_clock and (insists or (leads and interleaved and seen.step is None)):
            raise DtjaxError(
                f"the time stands still or goes back at {self._place(~(rise > 0) & within)} and "
                "many others, so several machines seem interleaved; name their column with "
                "--columns env=NAME, or pass --columns time= to ignore the time."
            )
        # Where episodes are marked, only a sampling grid counts, and not a wall clock's hiccups.
        period = _period(rise, ~self._cut, *((0.25, MOST) if leads else (0.01, 0.9)))
        counted = self._is_marked and (seen.step is not None or seen.pairs)
        is_letter = self._log.roles["time"][0].lower() == "t" and not period
        if not is_clock or (not insists and (counted or is_letter or not (leads or period))):
            self._log.roles = {role: own for role, own in self._log.roles.items() if role != "time"}
            return
        if period:
            self._follows |= (rise > 0) & (rise < _GAP * period)
            longest = _GAP * period
        else:
            waits = rise[within & (rise > 0)]
            longest = _IRREGULAR_GAP * np.quantile(waits, 0.9) if len(waits) else np.inf
            self.notes.append("Its rows are unevenly spaced in time, but each counts as one step.")
        self._cut_at_gaps(rise >= longest, "the time has a gap", "time")
        self._cut_at_gaps(rise <= 0, "the time stands still or goes back", "time")

    def _observations(self) -> None:
        if not self._seen.pairs:
            return
        leads_on = self._seen.leads_on(self.order)
        breaks = ~leads_on & self._open & ~self._flagged[:-1]
        if breaks.sum() > max(self._open.sum() / 2, 1):
            raise DtjaxError(
                f"most next observations, as that of {self._place(breaks, 0)}, differ from the "
                "following row's, so its rows are not in order; sort them or add episode ids and "
                "steps, or pass --columns next_observation= if those are something else."
            )
        self._follows = leads_on
        self._cut_at_gaps(breaks, "the next observation is not the next row's", "next_observation")
        if self._has_ids:
            self._cut |= ~leads_on & self._flagged[:-1]

    def _files(self) -> None:
        """An episode runs on into another file only on evidence."""
        joints, seen = self._new_file & ~self._cut, self._seen
        doubtful = joints & ~self._follows
        if self._has_ids and doubtful.any() and seen.step is None and not seen.pairs:
            doubtful &= ~self._ids_span_files(joints)
        if self._has_ids and doubtful.any():
            self.notes.append("An episode id that recurs in another file is another episode there.")
        self._cut |= doubtful

    def _ids_span_files(self, joints: np.ndarray) -> Any:
        unit: Any = self._seen.unit
        ended = self._flagged[np.append(unit[1:] != unit[:-1], True)]
        if np.any(joints & self._flagged[:-1]):  # so each file counts its own
            return np.False_
        if ended.mean() >= 0.9:
            return np.True_
        if np.any(self._apart & self._open):
            if is_dated(self._seen.time):
                return np.True_
            raise DtjaxError(
                "its files have interleaved episodes with the same ids, which may or may not run "
                "on from one file to the next; add a step number or end flags."
            )
        return ~self._apart & (unit[-1] > 0) & ~np.any(joints & self._apart)

    def _inner_flags(self) -> None:
        """A run of flags may close an episode, as may one before its final observation."""
        inside = self._flagged[:-1] & ~self._cut & ~self._seen.idle[1:]
        if self._has_ids and not self._reading.as_first_released:
            self._cut |= inside & self._apart & ~self._follows  # the id was used again
            unexplained = inside & ~self._cut & ~self._follows & ~self._flagged[1:]
            if unexplained.any() and not set(self._seen.flags) - set(FLAGS):
                role = next(r for r, own in self.flags.items() if own[unexplained.argmax()])
                raise DtjaxError(
                    f"{self._place(unexplained, 0)} is flagged as an end, but its episode id goes "
                    f"on; pass --columns episode= to go by the flags, or {role}= to go by the ids."
                )
        if count := int(np.sum(inside & ~self._cut)):
            self.notes.append(
                f"{count:,} end flags lie inside episodes and were not taken as ends."
            )

    def _reused_ids(self) -> None:
        seen = self._seen
        resumed = self._apart & self._open
        has_evidence = seen.flags or seen.pairs or seen.step is not None or seen.time is not None
        if (
            self._has_ids
            and resumed.any()
            and not (has_evidence or self._reading.as_first_released)
        ):
            stretches = np.diff(np.flatnonzero(self._apart), prepend=-1, append=len(resumed))
            if stretches.min() > 1:
                raise DtjaxError(
                    f"an episode id comes back at {self._place(resumed)}, which may begin a new "
                    "episode or go on with the old; add a step number or end flags."
                )

    def _by_first_appearance(self, order: np.ndarray) -> None:
        starts = np.flatnonzero(np.roll(self.last, 1))
        firsts = np.minimum.reduceat(order, starts)
        if np.any(np.diff(firsts) < 0):
            moved = np.argsort(np.repeat(firsts, np.diff(starts, append=len(order))), kind="stable")
            self.order, self.last = order[moved], self.last[moved]
            self.flags = {role: flags[moved] for role, flags in self.flags.items()}


def _changes(values: np.ndarray | None, nowhere: np.ndarray) -> np.ndarray:
    return nowhere.copy() if values is None else np.asarray(values[1:] != values[:-1])


def _period(rise: np.ndarray, within: np.ndarray, tolerance: float, share: float) -> float | None:
    """The usual rise from a row to the next, if that share of them is near it."""
    rises = rise[: 10 * _SAMPLED][within[: 10 * _SAMPLED]]
    rises = rises[rises == rises][:_SAMPLED]
    usual = float(np.quantile(rises, 0.5, method="lower")) if len(rises) else 0
    near = usual > 0 and np.mean(np.abs(rises - usual) <= tolerance * usual) >= share
    return usual if near else None


def terminations(
    at_end: Mapping[str, np.ndarray], lengths: np.ndarray, assumes_done: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Which episodes the task itself ended, from their last flags; and what that assumed."""
    if "terminal" in at_end:
        return at_end["terminal"], []
    longest = lengths == lengths.max()
    has_limit = longest.sum() > 1
    if "done" not in at_end and not (assumes_done and (has_limit or "timeout" in at_end)):
        note = "No flag says that the task ended, so all episodes count as cut off."
        return np.zeros(len(lengths), bool), [note] * ("timeout" not in at_end and len(lengths) > 1)
    ended = at_end.get("done", np.ones(len(lengths), bool))
    if "timeout" in at_end:
        return ended & ~at_end["timeout"], []
    if not has_limit:
        return ended, []
    # A lone `done` does not tell the two apart, but a time limit shows in the lengths.
    note = (
        f"No flag tells timeouts from terminations; the {longest.sum():,} episodes of "
        f"{lengths.max():,} steps are taken as timeouts. --columns terminal=NAME overrides this."
    )
    return ended & ~longest, [note]
