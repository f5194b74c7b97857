"""Lays a role's columns side by side as the arrays of a space, and says what each array is."""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from dtjax.data import storage
from dtjax.data.actions import action_field, as_values
from dtjax.data.fields import MAX_CHOICES, Field, Path, bounded_field, is_image
from dtjax.errors import DtjaxError
from dtjax.readers.columns import blurred
from dtjax.readers.joined import Joined
from dtjax.readers.options import Reading
from dtjax.readers.words import Words, as_number


@dataclasses.dataclass
class Stack:
    role: str
    path: Path
    table: np.ndarray  # [N, ...], with NaN for a blank
    names: tuple[str, ...]  # of its columns, where they have any
    sources: list[str]  # for each column, the log's name for the array that it came from
    words: dict[int, tuple[str, ...]]  # by column, where it holds positions among those
    origin: np.ndarray  # that was subtracted from each column
    declared: Field | None

    @property
    def columns(self) -> np.ndarray:
        return self.table.reshape(len(self.table), -1)

    def label(self, at: int) -> str:
        whole = "/".join(map(str, (self.role, *self.path)))
        return self.names[at] if self.names else whole + f"[{at}]" * (self.table.ndim > 1)

    def aliases(self, at: int) -> tuple[str, ...]:
        """By which `types` may name a column."""
        within = at - self.sources.index(self.sources[at])
        return self.label(at), f"{self.sources[at]}[{within}]", self.sources[at], self.role

    def field(self, reading: Reading, mask_width: int | None = None) -> Field:
        table, shape = self.table, self.table.shape[1:]
        if is_image(shape, table.dtype):
            return Field(self.path, "image", shape)
        known: dict[int, tuple[Any, ...]] = dict(self.words)
        for at in range(len(self.sources) if reading.types else 0):
            if kind := reading.type_of(*self.aliases(at)):
                known[at] = self._declared_values(at, kind)
        if self.declared and not known:
            field = dataclasses.replace(self.declared, path=self.path)
        elif self.role == "action":
            field = action_field(self.path, table, mask_width, known)
        elif any(known.values()):
            values = tuple(known.get(at, ()) for at in range(len(self.sources)))
            field = Field(self.path, "listed", shape, values=values)
        else:
            field = Field(self.path, "box", shape or (1,))
            if table.dtype.kind in "iub" and math.prod(shape) == 1 and not known:
                low, high = min(float(table.min()), 0), float(table.max())
                field = (
                    bounded_field(self.path, "discrete", (), low, high)
                    if high - low < MAX_CHOICES
                    else field
                )
        origin = tuple(self.origin.tolist()) if self.origin.any() else ()
        return dataclasses.replace(field, names=self.names, origin=origin)

    def flat(self, field: Field) -> np.ndarray:
        """It may be `table` itself, which is then overwritten."""
        columns, is_own = self.columns, self.table.dtype == np.float32
        flat = columns if is_own else storage.copied(columns, np.float32)
        if any(field.choices):
            # Words are positions already, and the origin has been subtracted.
            values = [() if at in self.words else own for at, own in enumerate(field.values)]
            plain = dataclasses.replace(field, values=tuple(values), origin=())
            for block in storage.blocks_of(columns):
                flat[block] = plain.flat(columns[block])
        return flat

    def _declared_values(self, at: int, kind: str) -> tuple[Any, ...]:
        if kind == "continuous" and at in self.words:
            raise DtjaxError(f"'{self.label(at)}' holds words, so it cannot be continuous.")
        if kind == "continuous" or at in self.words:
            return self.words.get(at, ())
        return as_values(_few(np.unique(self.columns[:, at]), self.label(at)))


def _few(distinct: np.ndarray, name: str) -> np.ndarray:
    if len(distinct) > MAX_CHOICES:
        raise DtjaxError(
            f"'{name}' has {len(distinct):,} different values, above the limit of {MAX_CHOICES:,} "
            "for a discrete column; leave it out or, if it should hold numbers, correct its cells."
        )
    return distinct


def stacks(log: Joined, role: str, reading: Reading) -> Iterator[Stack]:
    """In the order of a space's fields."""
    names, part = log.roles[role], log.first
    paths = {name: part.path(name) for name in names}
    firsts = [log.chunks(role, name, again=True)[0] for name in names]
    has_images = any(is_image(c.shape[1:], getattr(c, "dtype", None)) for c in firsts)
    is_nested = any(len(path) > 1 for path in paths.values())
    if not has_images and (part.is_table or (role != "observation" and not is_nested)):
        yield _stack(log, role, (), names, reading)
        return
    if not is_nested and role == "observation":  # "obs/position" is how flat files spell a Dict
        keys = [name.split("/", 1)[-1] for name in names]
        if len(set(keys)) == len(keys):
            paths = {
                n: (key,) * (len(names) > 1 or key != n) for n, key in zip(names, keys, strict=True)
            }
    elif len({path[0] for path in paths.values()}) == 1:
        paths = {name: path[1:] for name, path in paths.items()}
    for name in sorted(names, key=lambda name: paths[name]):
        yield _stack(log, role, paths[name], (name,), reading)


def _stack(log: Joined, role: str, path: Path, names: tuple[str, ...], reading: Reading) -> Stack:
    part, chunks = log.first, []
    words: dict[int, tuple[str, ...]] = {}
    sources: list[str] = []
    labels: list[str] = []
    for name in names:
        own = log.chunks(role, name, again=True)
        if any(isinstance(chunk, Words) for chunk in own):
            own, vocabulary = _coded(log, role, name, reading)
            words |= {len(sources): vocabulary} if vocabulary else {}
        else:
            log.chunks(role, name)
        if not (width := math.prod(own[0].shape[1:])):
            raise DtjaxError(f"the {role} has no columns.")
        chunks.append(own)
        sources += [name] * width
        numbered = [name] if own[0].ndim == 1 else [f"{name}[{at}]" for at in range(width)]
        labels += part.labels.get(name) or numbered
    is_array = len(names) == 1 and (chunks[0][0].ndim > 1 or not part.is_table)
    is_named = (not is_array or names[0] in part.labels) and len(labels) == len(sources)
    shape = chunks[0][0].shape[1:] if is_array else (len(sources),)
    dtype = np.result_type(*{chunk.dtype for own in chunks for chunk in own})
    origin = np.zeros(len(sources))
    if dtype.itemsize > 4 and role in ("observation", "action") and not reading.as_first_released:
        origin = np.hstack(
            [_origin(own, n, role, reading) for own, n in zip(chunks, names, strict=True)]
        )
        origin[list(words)] = 0
        origin *= "_goal" not in str(path)  # two goals must be measured from one place
    is_exact = role == "action" or any(reading.type_of(name) == "discrete" for name in names)
    if origin.any() or (dtype.kind == "f" and not is_exact):
        dtype = np.dtype(float if is_exact else np.float32)
    table = _laid_out(chunks, (log.rows, *shape), dtype, origin)
    declared = part.declared.get(names[0]) if len(names) == 1 else None
    return Stack(role, path, table, tuple(labels) * is_named, sources, words, origin, declared)


def _coded(log: Joined, role: str, name: str, reading: Reading) -> tuple[Any, tuple[str, ...]]:
    """As numbers, for each part; and the words that those stand for, if they do."""
    said: Words = log.whole(role, name)
    numbers, vocabulary = said.as_numbers(), ()
    if numbers is None:
        has_digits = any(re.fullmatch(r"[+-]?[\d.,]+", word) for word in said.vocabulary)
        is_mixed = has_digits and log.first.is_table and reading.type_of(name) != "discrete"
        if is_mixed or role not in ("observation", "action"):
            odd = next(at for at, word in enumerate(said.vocabulary) if as_number(word) is None)
            place = log.place(int(np.argmax(said.codes == odd)))
            raise DtjaxError(
                f"'{said.vocabulary[odd][:40]}' in column '{name}', {place}, is not a number; "
                "correct that cell."
            )
        vocabulary = tuple(_few(said.vocabulary, name).tolist())
        numbers = np.where(said.codes < 0, np.float32("nan"), said.codes.astype(np.float32))
    return np.split(numbers, log.starts[1:-1]), vocabulary


def _origin(chunks: list[np.ndarray], name: str, role: str, reading: Reading) -> np.ndarray:
    wide = [chunk for chunk in chunks if chunk.dtype.itemsize > 4]
    origin = np.zeros(math.prod(chunks[0].shape[1:]))
    if not wide or chunks[0].ndim > 3 or reading.type_of(name) == "discrete":
        return origin
    rows = np.concatenate([chunk[:512] for chunk in wide[:512]])[:512]
    rows = rows.reshape(len(rows), -1)
    needed = blurred(rows)
    if role == "action":
        if np.any(needed & np.any(rows % 1 > 0, axis=0)):
            raise DtjaxError(
                f"the action '{name}' is so large that float32 would lose its differences; "
                "subtract a constant from it, or log its change."
            )
        return origin
    origin[needed] = np.nanmedian(rows[:, needed], axis=0).astype(np.float32)
    return origin


def _laid_out(chunks: list[list[Any]], shape: Any, dtype: Any, origin: np.ndarray) -> np.ndarray:
    """It lets go of each chunk as soon as that is copied."""
    first = chunks[0][0]
    if len(chunks) == len(chunks[0]) == 1 and first.dtype == dtype and not origin.any():
        return np.asarray(first.reshape(shape))
    del first
    table = storage.allocate(shape, dtype)
    flat, start, shifts = table.reshape(len(table), -1), 0, origin.any()
    for index in range(len(chunks[0])):
        sides = [own[index].reshape(len(own[index]), -1) for own in chunks]
        for own in chunks:
            own[index] = None
        rows = flat[start : (start := start + len(sides[0]))]
        for block in storage.blocks(len(rows), 16 * flat[0].nbytes):
            at = 0
            for side in sides:
                own_columns = np.s_[at : (at := at + side.shape[1])]
                with np.errstate(over="ignore"):
                    rows[block, own_columns] = (
                        side[block] - origin[own_columns] if shifts else side[block]
                    )
    return table
