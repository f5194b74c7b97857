"""Spaces as plain, hashable data, and the flat form that the models read."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from dtjax.errors import DtjaxError

Path = tuple[str | int, ...]
MAX_CHOICES = 4096
_SMALLEST_IMAGE_SIDE = 5
_EXACT_INTEGERS = 2**24  # in float32


class Flat(NamedTuple):
    """Observations or actions as the models read them."""

    vector: Any  # float32 [..., columns]; a discrete column holds its index, counted from 0
    images: tuple[Any, ...] = ()  # each uint8 [..., height, width, channels]


@dataclasses.dataclass(frozen=True)
class Field:
    """One array of a space."""

    path: Path
    kind: Literal["box", "discrete", "listed", "image"]
    shape: tuple[int, ...]
    low: tuple[float, ...] = ()  # per column; empty for images and where no bound is declared
    high: tuple[float, ...] = ()
    # Of listed actions: each column's sorted numbers or words, or none if it is continuous.
    values: tuple[tuple[Any, ...], ...] = ()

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
            return " x ".join(map(_listing, self.values))
        if self.kind != "discrete":
            return f"{self.kind.capitalize()}{self.shape}"
        start = f" from {int(min(self.low))}" if any(self.low) else ""
        sizes = ", ".join(map(str, self.choices))
        return f"{'MultiDiscrete' if self.shape else 'Discrete'}({sizes}){start}"

    def flat(self, rows: Any) -> Any:
        """From raw values [..., columns]. A number that is not listed counts as the nearest."""
        if self.kind == "listed":
            columns = (_positions(rows[..., at], own) for at, own in enumerate(self.values))
            return np.stack(list(columns), axis=-1).astype(np.float32)
        return rows - np.asarray(self.low, np.float32) if self.kind == "discrete" else rows

    def emitted(self, flat: Any) -> Any:
        """As a compiled policy gives them: raw values, but for those that need a code."""
        if self.kind == "discrete":
            return (flat + np.asarray(self.low, np.float32)).astype(np.int32)
        if self.kind != "listed":
            return flat
        xp, columns = flat.__array_namespace__(), [flat[..., at] for at in range(self.columns)]
        for at, own in enumerate(self.values):
            if own:
                columns[at] = xp.asarray(_emitted(own))[columns[at].astype(np.int32)]
        return xp.stack(columns, axis=-1).astype(self.dtype)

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
        if self.shape[0] < _SMALLEST_IMAGE_SIDE <= self.shape[2]:
            return image.swapaxes(-3, -2).swapaxes(-2, -1)
        return image


@dataclasses.dataclass(frozen=True)
class Space:
    """The fields of a possibly nested space, sorted by path so that every source agrees."""

    fields: tuple[Field, ...]

    def __str__(self) -> str:
        if self.fields[0].path == ():
            return str(self.fields[0])
        return "{" + ", ".join(f"{field.name}: {field}" for field in self.fields) + "}"

    @property
    def choices(self) -> tuple[int, ...]:
        return tuple(count for field in self.fields for count in field.choices)

    @property
    def values(self) -> tuple[tuple[Any, ...], ...]:
        """What each column's choices stand for; nothing for a continuous one."""
        return tuple(own for field in self.fields for own in field.column_values)

    @property
    def columns(self) -> int:
        return sum(field.columns for field in self.fields)

    @property
    def discrete(self) -> bool:
        return all(self.choices) and not self.has_images

    @property
    def has_images(self) -> bool:
        return any(field.kind == "image" for field in self.fields)

    def column_names(self, whole: str) -> list[str]:
        return [
            f"{field.name or whole}[{index}]" if field.shape else field.name or whole
            for field in self.fields
            for index in range(field.columns)
        ]

    def columns_of(self, key: str) -> tuple[int, ...]:
        """The vector's columns that come from a top-level Dict key."""
        owners = [field.path[:1] for field in self.fields for _ in range(field.columns)]
        return tuple(index for index, owner in enumerate(owners) if owner == (key,))

    def leaves(self, raw: Any) -> list[Any]:
        """The arrays of a raw value in field order. Keys that the space lacks are ignored."""
        found = []
        for field in self.fields:
            leaf = raw
            try:
                for key in field.path:
                    leaf = leaf[key]
            except (KeyError, IndexError, TypeError):
                raise DtjaxError(f"The value has no field '{field.name}'; pass {self}.") from None
            found.append(leaf)
        return found

    def assemble(self, leaves: Sequence[Any]) -> Any:
        """The inverse of `leaves`."""
        return _nest({field.path: leaf for field, leaf in zip(self.fields, leaves, strict=True)})

    def flatten(self, raw: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Flat:
        """`xp` is numpy, or jax.numpy inside a traced function."""
        parts, images = [], []
        for field, leaf in zip(self.fields, self.leaves(raw), strict=True):
            if field.kind == "image":
                image = xp.asarray(leaf, np.uint8).reshape(*batch, *field.shape)
                images.append(field.channels_last(image))
                continue
            part = np.asarray(leaf) if field.values else xp.asarray(leaf, np.float32)
            parts.append(field.flat(part.reshape(*batch, field.columns)))
        if len(parts) != 1:  # one part needs no copy
            parts = [xp.concatenate([xp.zeros((*batch, 0), np.float32), *parts], axis=-1)]
        return Flat(parts[0], tuple(images))

    def unflatten(self, vector: Any) -> Any:
        """The raw value of a flat vector, with words still coded. Not for spaces with images."""
        leaves, start = [], 0
        for field in self.fields:
            part = field.emitted(vector[..., start : start + field.columns])
            leaves.append(part.reshape((*vector.shape[:-1], *field.shape)))
            start += field.columns
        return self.assemble(leaves)

    def decoded(self, emitted: Any) -> Any:
        """What a compiled policy gave, as NumPy values of the log's own kind."""
        pairs = zip(self.fields, self.leaves(emitted), strict=True)
        return self.assemble([field.decoded(np.array(leaf))[()] for field, leaf in pairs])

    def zeros(self, batch: tuple[int, ...] = ()) -> list[np.ndarray]:
        return [np.zeros((*batch, *field.shape), field.dtype) for field in self.fields]

    def to_json(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(field) for field in self.fields]

    @staticmethod
    def from_json(fields: list[dict[str, Any]]) -> "Space":
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, (list, tuple)) else value

        return Space(tuple(Field(**{key: frozen(f[key]) for key in f}) for f in fields))

    @staticmethod
    def from_gymnasium(space: Any) -> "Space":
        return Space(tuple(_declared_field(path, leaf) for path, leaf in _walk_gymnasium(space)))

    @staticmethod
    def infer(raw: Any) -> "Space":
        """The space of logged observations, which have one row per step."""
        return Space(tuple(_inferred_field(path, leaf) for path, leaf in walk(raw)))


def _needs_code(values: tuple[Any, ...]) -> bool:
    return any(isinstance(value, str) or abs(value) > _EXACT_INTEGERS for value in values)


def _emitted(values: tuple[Any, ...]) -> np.ndarray:
    return np.array(range(len(values)) if _needs_code(values) else values, np.float32)


def _listing(values: tuple[Any, ...]) -> str:
    if not values:
        return "Box(1,)"
    shown = values if len(values) <= 8 else (*values[:3], f"... {len(values):,} in all", values[-1])
    return "{" + ", ".join(map(str, shown)) + "}"


def _positions(column: np.ndarray, values: tuple[Any, ...]) -> np.ndarray:
    if not values:
        return column.astype(np.float32)
    listed = np.array(values)
    if listed.dtype.kind != "U":
        return np.searchsorted(listed[1:] / 2 + listed[:-1] / 2, column.astype(float))
    words, known = tidy_words(column), np.strings.lower(listed)
    if (unknown := ~np.isin(words, known)).any():
        raise DtjaxError(f"The action '{column[unknown][0]}' is none of {_listing(values)}.")
    return np.searchsorted(known, words)


def tidy_words(column: np.ndarray) -> np.ndarray:
    """Spellings that differ only in letter case or outer spaces are one word."""
    return np.asarray(np.strings.lower(np.strings.strip(column.astype(str))))


def walk(raw: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The leaves of nested dicts and tuples, with dict keys sorted."""
    if isinstance(raw, Mapping):
        for key in sorted(raw):
            yield from walk(raw[key], (*path, key))
    elif isinstance(raw, tuple):
        for index, part in enumerate(raw):
            yield from walk(part, (*path, index))
    else:
        yield path, raw


def _nest(leaves: dict[Path, Any]) -> Any:
    if () in leaves:
        return leaves[()]
    parts = {
        key: _nest({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


def _walk_gymnasium(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not hasattr(space, "spaces"):
        yield path, space
        return
    for key in sorted(space.spaces) if isinstance(space.spaces, Mapping) else range(len(space)):
        yield from _walk_gymnasium(space[key], (*path, key))


def _is_image(shape: tuple[int, ...], dtype: Any) -> bool:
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


def _declared_field(path: Path, space: Any) -> Field:
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        if _is_image(space.shape, space.dtype):
            return Field(path, "image", space.shape)
        return bounded_field(path, "box", space.shape, space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return bounded_field(path, "discrete", (), space.start, space.start + space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return bounded_field(
            path, "discrete", space.shape, space.start, space.start + space.nvec - 1
        )
    if isinstance(space, spaces.MultiBinary):
        return bounded_field(path, "discrete", space.shape, 0, 1)
    raise DtjaxError(
        f"The space {type(space).__name__} at '{'/'.join(map(str, path))}' is not supported; "
        "use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those."
    )


def _inferred_field(path: Path, values: np.ndarray) -> Field:
    shape = values.shape[1:]
    if _is_image(shape, values.dtype):
        return Field(path, "image", shape)
    if values.dtype.kind in "iub" and math.prod(shape) == 1:
        low, high = min(float(values.min()), 0), float(values.max())
        if high - low < MAX_CHOICES:
            return bounded_field(path, "discrete", (), low, high)
    return Field(path, "box", shape or (1,))
