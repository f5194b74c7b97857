"""One array of a space, and the forms that its values take.

*Raw* values are the log's own. A compiled policy is *sent* and *emits* them as 32-bit numbers, with
codes for words. Models read them *flat*: in float32, with positions for discrete values.
"""

import dataclasses
import itertools
import math
import re
import unicodedata
from typing import Any, Literal

import numpy as np

from dtjax.errors import DtjaxError

Path = tuple[str | int, ...]
MAX_CHOICES = 4096
_SMALLEST_IMAGE_SIDE = 5
_EXACT_INTEGERS = 2**24  # in float32


@dataclasses.dataclass(frozen=True)
class Field:
    """One array of a space."""

    path: Path
    kind: Literal["box", "discrete", "listed", "image"]
    shape: tuple[int, ...]
    low: tuple[float, ...] = ()  # per column; empty for images and where no bound is declared
    high: tuple[float, ...] = ()
    # If listed: each column's sorted numbers or words, or none if it is continuous.
    values: tuple[tuple[Any, ...], ...] = ()
    names: tuple[str, ...] = ()  # of the columns, where the log had any
    # What each flat column is measured from, where float32 would blur its large values.
    origin: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def columns(self) -> int:
        return 0 if self.kind == "image" else math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        if self.kind == "listed":
            whole = all(own and not np.any(_emitted(own) % 1) for own in self.values)
            return np.int32 if whole else np.float32
        return {"box": np.float32, "discrete": np.int32, "image": np.uint8}[self.kind]

    @property
    def is_coded(self) -> bool:
        """Whether a compiled policy gives positions in place of some values, such as words."""
        return any(map(_needs_code, self.values))

    @property
    def choices(self) -> tuple[int, ...]:
        """How many values each column takes; 0 for a continuous one."""
        if self.kind != "discrete":
            return tuple(map(len, self.values)) or (0,) * self.columns
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))

    @property
    def column_values(self) -> tuple[tuple[Any, ...], ...]:
        if self.kind != "discrete":
            return self.values or ((),) * self.columns
        bounds = zip(self.low, self.high, strict=True)
        return tuple(tuple(range(int(low), int(high) + 1)) for low, high in bounds)

    def __str__(self) -> str:
        if self.kind == "listed":
            runs = ((own, len(list(run))) for own, run in itertools.groupby(self.values))
            each = ([_listing(own)] * count if own else [f"Box({count},)"] for own, count in runs)
            return " x ".join(itertools.chain(*each))
        if self.kind != "discrete":
            return f"{self.kind.capitalize()}{self.shape}"
        start = f" from {int(min(self.low))}" if any(self.low) else ""
        sizes = ", ".join(map(str, self.choices))
        return f"{'MultiDiscrete' if self.shape else 'Discrete'}({sizes}){start}"

    def flat(self, rows: Any) -> Any:
        """From raw values [..., columns]. A number that is not listed counts as the nearest."""
        if self.kind == "listed":
            columns = (self._positions(rows[..., at], at) for at in range(self.columns))
            rows = np.stack(list(columns), axis=-1)
        start = self.low if self.kind == "discrete" else self.origin
        return np.asarray(np.subtract(rows, start, dtype=float) if start else rows, np.float32)

    def numbers(self, raw: Any) -> np.ndarray:
        """Raw values in float64, with codes for those that need one."""
        if not self.is_coded:
            return np.array(raw, float)
        cells = np.array(raw, object)
        rows = cells.reshape(-1, self.columns)
        for at, own in enumerate(self.values):
            if _needs_code(own):
                rows[:, at] = self._positions(rows[:, at], at)
        return cells.astype(float)

    def sent(self, numbers: Any) -> Any:
        """As a compiled policy takes them. With an origin, each is a float32 and its remainder."""
        if not self.origin:
            return numbers.astype(self.dtype, copy=False)
        rounded = numbers.astype(np.float32)
        pair = rounded, (numbers - rounded).astype(np.float32)
        return numbers.__array_namespace__().stack(pair, axis=-1)

    def received(self, sent: Any, batch: tuple[int, ...], xp: Any) -> Any:
        """Flat, from what was `sent` or `emitted`. The remainders may be missing."""
        rows = xp.asarray(sent, np.float32).reshape(*batch, self.columns, -1)
        start = self.low if self.kind == "discrete" else self.origin
        flat = rows[..., 0] - np.asarray(start, np.float32) if start else rows[..., 0]
        flat = flat + rows[..., 1] if self.origin and rows.shape[-1] == 2 else flat
        if self.kind != "listed":
            return flat
        columns = [flat[..., at] for at in range(self.columns)]
        for at, own in enumerate(self.values):
            if own:
                columns[at] = xp.sum(columns[at][..., None] > _midpoints(_emitted(own)), axis=-1)
        return xp.stack(columns, axis=-1).astype(np.float32)

    def by_name(self, raw: Any) -> np.ndarray:
        """From a mapping of column names, which may hold others too."""
        given = {normalise(name): name for name in raw.keys()}  # noqa: SIM118

        def cell(name: str) -> Any:
            whole, _, index = name.rstrip("]").rpartition("[")
            if name in raw or normalise(name) in given:
                return raw[name if name in raw else given[normalise(name)]]
            if index.isdigit() and normalise(whole) in given:
                return np.asarray(raw[given[normalise(whole)]])[..., int(index)]
            raise DtjaxError(f"The value has no '{name}'; pass {', '.join(self.names)}.")

        try:
            cells = np.stack([np.asarray(cell(name), object) for name in self.names], axis=-1)
        except DtjaxError:
            raise
        except (ValueError, IndexError) as error:
            raise DtjaxError(f"Pass one value for each of {', '.join(self.names)}.") from error
        return cells.reshape(*cells.shape[:-1], *self.shape)

    def _positions(self, column: np.ndarray, at: int) -> np.ndarray:
        values = self.values[at]
        if not values:
            return column.astype(float)
        listed = np.array(values)
        if listed.dtype.kind != "U":
            numbers = column.astype(float)
            nearest = np.searchsorted(_midpoints(listed), numbers)
            return np.where(np.isfinite(numbers), nearest, np.nan)
        words, known = tidy_words(column), tidy_words(listed)
        if (unknown := ~np.isin(words, known)).any():
            what = self.names[at] if self.names else self.name or "value"
            raise DtjaxError(f"The {what} '{column[unknown][0]}' is none of {_listing(values)}.")
        return np.searchsorted(known, words)

    def emitted(self, flat: Any) -> Any:
        """As a compiled policy gives them: raw values, but for those that need a code."""
        if self.kind == "discrete":
            return (flat + np.asarray(self.low, np.float32)).astype(np.int32)
        flat = flat + np.array(self.origin) if self.origin else flat
        if self.kind != "listed":
            return flat
        xp, columns = flat.__array_namespace__(), [flat[..., at] for at in range(self.columns)]
        for at, own in enumerate(self.values):
            if own:
                columns[at] = xp.asarray(_emitted(own))[columns[at].astype(np.int32)]
        return xp.stack(columns, axis=-1).astype(flat.dtype if self.origin else self.dtype)

    def decoded(self, emitted: np.ndarray) -> np.ndarray:
        """With each code replaced by its value."""
        if not self.is_coded:
            return emitted
        rows = emitted.reshape(-1, self.columns).astype(object)
        for at, own in enumerate(self.values):
            if _needs_code(own):
                rows[:, at] = np.array(own, object)[rows[:, at].astype(int)]
        return rows.reshape(emitted.shape)

    def channels_last(self, image: Any) -> Any:
        if len(self.shape) == 2:
            return image[..., None]
        if len(self.shape) == 4:  # a stack of frames, which become channels
            frames = image.swapaxes(-4, -3).swapaxes(-3, -2)
            return frames.reshape(*frames.shape[:-2], -1)
        if self.shape[0] < _SMALLEST_IMAGE_SIDE <= self.shape[2]:
            return image.swapaxes(-3, -2).swapaxes(-2, -1)
        return image


def _needs_code(values: tuple[Any, ...]) -> bool:
    return any(isinstance(value, str) or abs(value) > _EXACT_INTEGERS for value in values)


def _emitted(values: tuple[Any, ...]) -> np.ndarray:
    return np.array(range(len(values)) if _needs_code(values) else values, np.float32)


def _listing(values: tuple[Any, ...]) -> str:
    shown = values if len(values) <= 8 else (*values[:3], f"... {len(values):,} in all", values[-1])
    return "{" + ", ".join(map(str, shown)) + "}"


def _midpoints(values: np.ndarray) -> np.ndarray:
    return np.asarray(values[1:] / 2 + values[:-1] / 2)


def normalise(name: object) -> str:
    """Names that differ only in letter case, spaces or punctuation are one."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z])(?=ID$|Id$)", "_", str(name))
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def tidy_words(column: np.ndarray) -> np.ndarray:
    return np.array([tidy_word(word) for word in column.astype(str).flat], str).reshape(
        column.shape
    )


def tidy_word(word: str) -> str:
    """Spellings that differ only in letter case, outer spaces or Unicode's form are one word."""
    return unicodedata.normalize("NFKC", word).strip().lower()


def is_image(shape: tuple[int, ...], dtype: Any) -> bool:
    if len(shape) == 4:  # frames, height, width and channels
        return shape[3] < _SMALLEST_IMAGE_SIDE and is_image(shape[1:], dtype)
    sides = [side for side in shape if side >= _SMALLEST_IMAGE_SIDE]
    return dtype == np.uint8 and len(shape) in (2, 3) and len(sides) >= 2


def bounded_field(path: Path, kind: Any, shape: tuple[int, ...], low: Any, high: Any) -> Field:
    limit = float(np.finfo(np.float32).max)  # JSON has no infinity
    low, high = (
        tuple(np.broadcast_to(np.float64(x), shape).clip(-limit, limit).ravel().tolist())
        for x in (low, high)
    )
    field = Field(path, kind, shape, low, high)
    if max(field.choices, default=0) > MAX_CHOICES:
        raise DtjaxError(
            f"A discrete field has {max(field.choices):,} values, above the limit of "
            f"{MAX_CHOICES:,}; number its values from 0, or declare it as a Box."
        )
    return field
