"""What every reader gives: named columns, still unread where the format allows."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dtjax.data.fields import Field, Path
from dtjax.data.trajectories import Task
from dtjax.readers.names import Naming, Roles


@dataclasses.dataclass
class Part:
    """Consecutive rows of one source: a file, an episode, or a stretch of a long table.

    A column is an array, `Words`, anything with a shape and a dtype that can be read by slices,
    or a function that reads one of those.
    """

    columns: dict[str, Any]
    paths: Mapping[str, Path] = dataclasses.field(default_factory=dict)  # of nested columns
    is_table: bool = False  # so its columns lie side by side, and may have blank cells
    is_episode: bool = False
    continues: bool = False  # the same table as the part before
    where: str = ""  # within its source, as "episode 3"
    lines: Any = None  # the number by which the user knows each row
    unit: str = "row"
    roles: Roles = dataclasses.field(default_factory=dict)  # that its format fixes
    declared: Mapping[str, Field] = dataclasses.field(default_factory=dict)  # by column
    labels: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # in an array
    late: tuple[str, ...] = ()  # roles whose values stand in the row after their step's
    task: Task | None = None
    notes: tuple[str, ...] = ()
    source: str = ""
    is_file: bool = False

    @staticmethod
    def of(tree: Mapping[Any, Any], naming: Naming, **about: Any) -> Part:
        """Of nested mappings. An observation's tuples nest too, as do those of declared columns."""
        tops = [name for name in tree if isinstance(name, str)]
        roles = naming.roles(tops)
        observed = (*roles.get("observation", ()), *roles.get("next_observation", ()))
        columns: dict[str, Any] = {}
        paths: dict[str, Path] = {}
        for top in tops:
            for path, leaf in _leaves(tree[top], (top,), top in observed or "declared" in about):
                name = "/".join(map(str, path))
                columns |= _side_by_side(name, leaf)
                paths |= {name: path} if len(path) > 1 else {}
        return Part(columns, paths, **about)

    def path(self, name: str) -> Path:
        return self.paths.get(name, (name,))

    def find_roles(self, naming: Naming) -> Roles:
        heads = [str(self.path(name)[0]) for name in self.columns]
        return naming.assuming(self.roles).roles(list(self.columns), heads)


def _leaves(value: Any, path: Path, tuples_nest: bool) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = by_key(value)
    if isinstance(value, Mapping):
        for key in value:
            yield from _leaves(value[key], (*path, key), tuples_nest)
    elif isinstance(value, tuple) and tuples_nest:
        for index, each in enumerate(value):
            yield from _leaves(each, (*path, index), tuples_nest)
    else:
        yield path, value


def by_key(steps: Any) -> dict[Any, list[Any]]:
    """A list of mappings as a mapping of lists."""
    keys = dict.fromkeys(key for step in steps for key in step or ())
    return {key: [(step or {}).get(key) for step in steps] for key in keys}


def _side_by_side(name: str, leaf: Any) -> dict[str, Any]:
    """Rows that hold words become a column each, as some of those may be numbers."""
    first = leaf[0] if isinstance(leaf, list) and leaf else None
    if isinstance(first, (list, tuple)) and any(isinstance(cell, str) for cell in first):
        leaf = np.array(leaf, object)
    if isinstance(leaf, np.ndarray) and leaf.ndim == 2 and leaf.dtype.kind in "OSU":
        return {f"{name}[{at}]": leaf[:, at] for at in range(leaf.shape[1])}
    return {name: leaf}
