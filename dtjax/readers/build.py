"""Turns joined columns into checked `Trajectories`."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from dtjax.data import storage
from dtjax.data.fields import Field, normalise
from dtjax.data.spaces import Flat, Space
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError
from dtjax.readers import blanks, evidence
from dtjax.readers.aligned import as_flags
from dtjax.readers.checks import Checks
from dtjax.readers.episodes import Episodes, terminations
from dtjax.readers.joined import Joined
from dtjax.readers.names import FLAGS, FORMULA, matching
from dtjax.readers.options import Reading
from dtjax.readers.stacks import Stack, stacks
from dtjax.readers.words import Words

_STACKED = ("observation", "action", "reward", "mask")
_LISTED = 12  # names in a note


class _Steps:
    """Everything that has a value per row, as rows are ordered, shifted and dropped."""

    def __init__(self, log: Joined, reading: Reading) -> None:
        self.log = log
        pairs = evidence.pairs_of(log)
        self.stacks = [s for r in _STACKED if r in log.roles for s in stacks(log, r, reading)]
        idle = np.zeros(log.rows, bool)
        if log.first.is_table:
            idle = np.logical_or.reduce([blanks.blank_rows(s.columns) for s in self.of("action")])
        found = Episodes(log, evidence.gather(log, idle, pairs, reading.naming), reading)
        self.last, self.flags, self.notes = found.last, found.flags, found.notes
        self.rows = found.order  # of the log; None for all of them in order
        if self.rows is not None:
            for stack in self.stacks:
                stack.table = storage.rows_of(stack.table, self.rows)

    def of(self, role: str) -> list[Stack]:
        return [stack for stack in self.stacks if stack.role == role]

    def column(self, role: str, name: str | None = None, rows: Any = slice(None)) -> Any:
        whole = self.log.whole(role, name)
        return whole[rows if self.rows is None else self.rows[rows]]

    def place(self, row: int) -> str:
        return self.log.place(row if self.rows is None else int(self.rows[row]))

    def keep(self, wanted: np.ndarray, late: Iterable[str] = ()) -> None:
        """An episode is cut where a row goes, and takes that row's flags."""
        rows = np.flatnonzero(wanted)
        if not len(rows):
            raise DtjaxError("it has no whole step, so it has no episodes.")
        before_gap = np.append(~wanted[1:], False) & ~self.last
        self.flags = {r: (x | (np.roll(x, -1) & before_gap))[rows] for r, x in self.flags.items()}
        self.last = (self.last | before_gap)[rows]
        self.rows = rows if self.rows is None else self.rows[rows]
        for stack in self.stacks:
            stack.table = storage.rows_of(stack.table, rows + (stack.role in late))


def build(log: Joined, reading: Reading) -> Trajectories:
    steps = _Steps(log, reading)
    if reading.formula:
        steps.stacks.append(_computed_rewards(steps, reading))
    for stack in steps.of("reward"):
        if stack.columns.shape[1] != 1:
            raise DtjaxError(
                f"each reward must be one number, not of shape {stack.table.shape[1:]}."
            )
    if not reading.as_first_released and (late := log.first.late or _late_roles(steps)):
        steps.keep(~steps.last, late)
        steps.notes.append(
            f"Each {' and '.join(late)} stood a row after its step, and is moved back."
        )
    if log.first.is_table or reading.formula:
        _settle_blanks(steps)
    ends = np.flatnonzero(steps.last)
    lengths = np.diff(ends, prepend=-1)
    at_end = {role: flags[ends] for role, flags in steps.flags.items() if role in FLAGS}
    terminated, assumed = terminations(at_end, lengths, reading.as_first_released)
    checks = Checks(lengths, steps.place if log.first.is_table else None)
    for stack in steps.stacks:
        checks.finite(stack)
    _check_types(steps, reading)
    masks = next((stack.columns for stack in steps.of("mask")), None)
    width = None if masks is None or len(steps.of("action")) > 1 else masks.shape[1]
    (seen, observations), (done, actions) = (
        _flat(steps.of(role), reading, checks, width) for role in ("observation", "action")
    )
    if done.has_images:
        raise DtjaxError(f"its actions are {done}; an image cannot be an action.")
    rewards = [
        stack.table.reshape(-1).astype(np.float32, copy=False) for stack in steps.of("reward")
    ]
    starts = ends - lengths + 1
    whole = {r: steps.column(r, rows=starts) for r in ("instruction", "held_out") if r in log.roles}
    if "instruction" in whole and not isinstance(whole["instruction"], Words):
        whole["instruction"] = Words.of(whole["instruction"].ravel())
    notes = *_about_names(log, reading), *(note for part in log.parts for note in part.notes)
    return Trajectories(
        observations,
        actions.vector,
        rewards[0] if rewards else np.zeros(len(steps.last), np.float32),
        lengths,
        terminated,
        seen,
        done,
        name=log.name,
        notes=tuple(dict.fromkeys([*notes, *steps.notes, *assumed, *_about_values(seen, done)])),
        masks=None if masks is None else checks.masks(masks, actions.vector, done),
        has_rewards=bool(rewards),
        instructions=whole["instruction"].text() if "instruction" in whole else None,
        held_out=as_flags(whole["held_out"], "held_out") if "held_out" in whole else None,
    )


def _computed_rewards(steps: _Steps, reading: Reading) -> Stack:
    assert reading.formula
    log, columns, read = steps.log, {}, {}
    for variable in reading.formula.names:
        name = matching(log.roles[FORMULA], variable)[0]
        if name not in read:
            column = steps.column(FORMULA, name)
            if isinstance(column, Words):
                numbers = column.as_numbers()
                column = column.text() if numbers is None else numbers
            else:
                column = np.array(
                    column.reshape(-1) if column.size == len(column) else column, float
                )
            if log.first.is_table and name in log.roles["observation"]:
                for own in column.reshape(len(column), -1).T:
                    blanks.fill(own, steps.last, name)
            read[name] = column
        columns[variable] = read[name]
    rewards = reading.formula(columns, steps.last)
    return Stack("reward", (), rewards, (), ["reward"], {}, np.zeros(1), None)


def _late_roles(steps: _Steps) -> tuple[str, ...]:
    """Dreamer and dm_env store each action and reward with the observation that they led to."""
    if not {"is_first", "discount", "step_type"} & set(map(normalise, steps.log.first.columns)):
        return ()
    values = steps.of("action") + steps.of("reward")
    void = np.logical_and.reduce([~stack.columns.any(axis=1) for stack in values])
    first = np.roll(steps.last, 1)
    by_chance = void[~first].mean() ** first.sum() if not first.all() else 1
    return ("action", "reward") * bool(
        void[first].all() and not void[np.roll(first, 1)].all() and by_chance < 0.01
    )


def _settle_blanks(steps: _Steps) -> None:
    lacking = {
        role: np.logical_or.reduce([blanks.blank_rows(stack.columns) for stack in steps.of(role)])
        for role in ("action", "reward")
        if steps.of(role) and (steps.log.first.is_table or role == "reward")
    }
    gone = np.logical_or.reduce(list(lacking.values()))
    counts: dict[str, int] = {}
    for stack in steps.of("observation") if steps.log.first.is_table else ():
        for at in range(0 if blanks.is_finite(stack.table) else stack.columns.shape[1]):
            filled = blanks.fill(stack.columns[:, at], steps.last, stack.label(at)) & ~gone
            counts |= {stack.label(at): int(filled.sum())} if filled.any() else {}
    if counts:
        each = _listing([f"{name} {count:,}" for name, count in counts.items()])
        steps.notes.append(f"{sum(counts.values()):,} empty cells take the value before: {each}.")
    if not gone.any():
        return
    inner = gone & ~steps.last & ~(np.roll(steps.last, 1) & lacking.get("action", gone))
    for role, blank in lacking.items():
        if np.sum(blank & inner) > len(gone) / 3:
            remedy = "--reward 'filled(NAME, 0)'" if role == "reward" else "the value in each row"
            raise DtjaxError(
                f"the {role} is empty in {blank.sum():,} of {len(gone):,} rows, as in "
                f"{steps.place(int(np.argmax(blank & inner)))}; give {remedy}."
            )
    note = f"{gone.sum():,} rows lack an action or a reward, and are not steps"
    if inner.any():
        note += (
            f"; {inner.sum():,} of them cut an episode, first {steps.place(int(inner.argmax()))}"
        )
    steps.notes.append(f"{note}.")
    steps.keep(~gone)


def _check_types(steps: _Steps, reading: Reading) -> None:
    typed = steps.of("observation") + steps.of("action") if reading.types else []
    names = [
        name for s in typed for at in range(min(len(s.sources), 9999)) for name in s.aliases(at)
    ]
    for pattern in reading.types:
        if not matching(names, pattern):
            raise DtjaxError(f"'{pattern}' is given a type, but is no observation or action.")


def _flat(own: list[Stack], reading: Reading, checks: Checks, width: Any) -> tuple[Space, Flat]:
    fields: list[Field] = [stack.field(reading, width) for stack in own]
    vectors, images = [], []
    for stack, field in zip(own, fields, strict=True):
        checks.fits(stack, field)
        if field.kind == "image":
            image = field.channels_last(stack.table)
            images.append(image if image.flags.c_contiguous else storage.copied(image))
        else:
            vectors.append(stack.flat(field))
    space = Space(tuple(fields))
    if len(vectors) != 1:
        whole = storage.allocate((len(own[0].table), space.columns), np.float32)
        vectors = [np.concatenate([whole[:, :0], *vectors], axis=1, out=whole)]
    return space, Flat(vectors[0], tuple(images))


def _listing(names: list[str]) -> str:
    rest = len(names) - _LISTED
    return ", ".join(names if rest < 2 else [*names[:_LISTED], f"and {rest:,} more"])


def _about_names(log: Joined, reading: Reading) -> list[str]:
    part, used = log.first, set(itertools.chain(*log.roles.values()))

    def briefly(names: Iterable[str], among: set[str]) -> str:
        """A nested group by its own name, if all of it is meant."""
        partly = {part.path(name)[0] for name in part.columns if name not in among}
        tops = (name if part.path(name)[0] in partly else str(part.path(name)[0]) for name in names)
        return _listing(list(dict.fromkeys(tops)))

    roles = {role: briefly(own, set(own)) for role, own in log.roles.items() if role != FORMULA}
    roles |= {"reward": reading.formula.text} if reading.formula else {}
    notes = ["Read " + "; ".join(f"{r.replace('_', ' ')}: {own}" for r, own in roles.items()) + "."]
    unused = dict.fromkeys(n for each in log.parts for n in each.columns if n and n not in used)
    folded = {name.casefold() for name in used}
    if unused := {
        name: None for name in unused if name in part.columns or name.casefold() not in folded
    }:
        notes.append(f"Not used: {briefly(unused, set(unused))}.")
    return notes + ["It has no rewards, so it can only be imitated."] * ("reward" not in roles)


def _about_values(seen: Space, done: Space) -> list[str]:
    notes = [f"The observations are {seen}, and the actions {done}."]
    if names := np.array(seen.column_names("observation"))[seen.origin != 0].tolist():
        notes.append(
            f"These are large, so they are measured from a value of theirs: {_listing(names)}."
        )
    return notes
