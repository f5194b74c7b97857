"""Spaces as plain, hashable data, and the flat form that the models read."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dtjax.data.fields import Field, Path, bounded_field, is_image
from dtjax.errors import DtjaxError


class Flat(NamedTuple):
    """Observations or actions as the models read them."""

    vector: Any  # float32 [..., columns]; a discrete column holds its index, counted from 0
    images: tuple[Any, ...] = ()  # each uint8 [..., height, width, channels]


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
        def numbered(field: Field) -> Iterator[str]:
            for index in range(field.columns):
                yield f"{field.name or whole}[{index}]" if field.shape else field.name or whole

        return [name for field in self.fields for name in field.names or numbered(field)]

    @property
    def origin(self) -> np.ndarray:
        """Of each flat column."""
        return np.hstack([field.origin or np.zeros(field.columns) for field in self.fields])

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
            except KeyError, IndexError, TypeError:
                raise DtjaxError(f"The value has no field '{field.name}'; pass {self}.") from None
            found.append(field.by_name(leaf) if field.names and hasattr(leaf, "keys") else leaf)
        return found

    def assemble(self, leaves: Sequence[Any]) -> Any:
        """The inverse of `leaves`."""
        return nest({field.path: leaf for field, leaf in zip(self.fields, leaves, strict=True)})

    def flatten(self, raw: Any, batch: tuple[int, ...] = ()) -> Flat:
        def flat(field: Field, leaf: Any) -> np.ndarray:
            return field.flat(np.asarray(leaf).reshape(*batch, field.columns))

        return self._gathered(raw, batch, np, flat)

    def received(self, sent: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Flat:
        """As `flatten`, of what passes in or out of a compiled policy. There `xp` is jax.numpy."""
        return self._gathered(sent, batch, xp, lambda field, leaf: field.received(leaf, batch, xp))

    def _gathered(self, value: Any, batch: tuple[int, ...], xp: Any, flat: Any) -> Flat:
        parts, images = [], []
        for field, leaf in zip(self.fields, self.leaves(value), strict=True):
            if field.kind == "image":
                image = xp.asarray(leaf, np.uint8).reshape(*batch, *field.shape)
                images.append(field.channels_last(image))
            else:
                parts.append(flat(field, leaf))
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

    def sent(self, vector: Any) -> list[Any]:
        """The leaves of flat vectors, as a compiled policy takes them. Not for images either."""
        leaves, start, xp = self.leaves(self.unflatten(vector)), 0, vector.__array_namespace__()
        for at, field in enumerate(self.fields):
            part, start = vector[..., start : start + field.columns], start + field.columns
            if field.origin:  # the remainder keeps what float32 would round away
                remainder = part - field.received(leaves[at], vector.shape[:-1], xp)
                remainder *= np.equal(field.choices, 0)
                leaves[at] = xp.stack([leaves[at], remainder.reshape(leaves[at].shape)], axis=-1)
        return leaves

    def decoded(self, emitted: Any) -> Any:
        """What a compiled policy gave, as NumPy values of the log's own kind."""
        pairs = zip(self.fields, self.leaves(emitted), strict=True)
        return self.assemble([field.decoded(np.array(leaf))[()] for field, leaf in pairs])

    def zeros(self, batch: tuple[int, ...] = ()) -> list[np.ndarray]:
        """As a compiled policy takes them."""
        return [field.sent(np.zeros((*batch, *field.shape), field.dtype)) for field in self.fields]

    def raw(self, vector: np.ndarray) -> Any:
        """The value that a flat vector stands for, with black images."""
        batch, leaves, start = vector.shape[:-1], [], 0
        for field, black in zip(self.fields, self.zeros(batch), strict=True):
            part, start = vector[..., start : start + field.columns], start + field.columns
            is_image, shape = field.kind == "image", (*batch, *field.shape)
            leaves.append(black if is_image else field.decoded(field.emitted(part).reshape(shape)))
        return self.assemble(leaves)

    def to_json(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(field) for field in self.fields]

    @staticmethod
    def from_json(fields: list[dict[str, Any]]) -> Space:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, (list, tuple)) else value

        return Space(tuple(Field(**{key: frozen(f[key]) for key in f}) for f in fields))

    @staticmethod
    def from_gymnasium(space: Any) -> Space:
        return Space(tuple(_declared_field(path, leaf) for path, leaf in _walk_gymnasium(space)))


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


def nest(leaves: dict[Path, Any]) -> Any:
    if () in leaves:
        return leaves[()]
    parts = {
        key: nest({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


def _walk_gymnasium(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not hasattr(space, "spaces"):
        yield path, space
        return
    for key in sorted(space.spaces) if isinstance(space.spaces, Mapping) else range(len(space)):
        yield from _walk_gymnasium(space[key], (*path, key))


def _declared_field(path: Path, space: Any) -> Field:
    from gymnasium import spaces

    if isinstance(known := getattr(space, "field", None), Field):  # a simulator's
        return known
    if isinstance(space, spaces.Box):
        if is_image(space.shape, space.dtype):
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
