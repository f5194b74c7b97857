"""Python's own containers: a dict of flat arrays, a list of episodes, or a list of steps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError
from dtjax.readers.names import FLAGS
from dtjax.readers.options import Reading
from dtjax.readers.part import Part, by_key


def read_arrays(arrays: Mapping[str, Any], reading: Reading) -> Iterator[Part]:
    yield Part.of(arrays, reading.naming)


def read_list(items: Sequence[Any], reading: Reading) -> Iterator[Part]:
    if items and _is_step(_fields(items[0], 0), reading):
        yield Part.of(
            by_key([_fields(item, index) for index, item in enumerate(items)]), reading.naming
        )
        return
    for index, item in enumerate(items):
        yield episode(_fields(item, index), index, reading)


def episode(fields: Mapping[str, Any], index: Any, reading: Reading, **about: Any) -> Part:
    return Part.of(fields, reading.naming, is_episode=True, where=f"episode {index}", **about)


def declared(observations: Space, actions: Space) -> dict[str, Any]:
    """Each field, by the name of its column in an episode of Minari's layout."""
    spaces = {"observations": observations, "actions": actions}
    return {
        "/".join(map(str, (top, *field.path))): field
        for top, space in spaces.items()
        for field in space.fields
    }


def _fields(item: Any, index: int) -> Mapping[str, Any]:
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    if not isinstance(item, Mapping) and not hasattr(item, "__dict__"):
        raise DtjaxError(
            f"in episode {index}, the layout is unknown: expected a dict, "
            f"not {type(item).__name__}."
        )
    return item if isinstance(item, Mapping) else vars(item)


def _is_step(fields: Mapping[str, Any], reading: Reading) -> bool:
    """It has one reward or, with none, one action; an episode has a row for each."""
    roles = reading.naming.roles([name for name in fields if isinstance(name, str)])

    def axes(role: str) -> int | None:
        value = fields[roles[role][0]] if role in roles else {}
        is_nested = isinstance(value, (list, tuple)) and value and hasattr(value[0], "__len__")
        return None if isinstance(value, Mapping) else 2 if is_nested else np.ndim(value)

    seen, done = axes("observation"), axes("action")
    if axes("reward") == 0 and seen == 2 and done:
        raise DtjaxError("its items have rows of steps, but one reward; give one for each step.")
    is_flagged = any(axes(role) == 0 for role in FLAGS)
    return 0 in (axes("reward"), done) or (
        "reward" not in roles and is_flagged and seen == done == 1
    )
