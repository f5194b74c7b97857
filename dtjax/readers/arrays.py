"""Checks raw arrays and builds Trajectories. Every reader ends here.

Errors start in lower case, as `load` puts the source's name before them.
"""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import jax
import numpy as np

from dtjax.data.actions import infer_actions
from dtjax.data.spaces import Field, Space, tidy_words, walk
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError
from dtjax.readers.boundaries import Boundaries, find_boundaries
from dtjax.readers.names import Columns, find_roles, require_roles
from dtjax.runtime import hardware

_VALUES = ("observation", "action", "reward")
MAX_STEPS = 2**31 - 1  # rows are indexed in int32


def check_size(size: int) -> None:
    """Call before reading: loading and training hold up to three copies of the data."""
    limit = hardware.host_memory() // 3
    if size > limit:
        raise DtjaxError(
            f"it holds {size / 1e9:,.1f} GB, above the limit of a third of this machine's memory "
            f"({limit / 1e9:,.1f} GB); use part of it, or a larger machine."
        )


def from_arrays(
    arrays: Mapping[str, Any], columns: Columns | None = None, continuous: bool = False
) -> Trajectories:
    """Flat arrays by name, with one row per step. They may be lazy, as HDF5 data sets are."""
    picked = _pick(arrays, columns)
    check_size(sum(getattr(leaf, "nbytes", 0) for _, leaf in walk(picked)))
    picked = {role: read_values(value, role) for role, value in picked.items()}
    steps = len(picked["reward"])
    if steps == 0:
        raise DtjaxError("it has no episodes.")
    for role, value in picked.items():
        if role != "observation":
            _check_rows(value, role, (steps,))
    boundaries = find_boundaries(picked, steps)
    _check_rows(picked["observation"], "observation", (steps, steps + len(boundaries.lengths)))
    finals = np.cumsum(boundaries.lengths + 1) - 1
    picked["observation"] = jax.tree.map(
        lambda leaf: leaf if len(leaf) == steps else np.delete(leaf, finals, axis=0),
        picked["observation"],
    )
    return build(picked, boundaries, continuous=continuous)


def from_episodes(
    episodes: Iterable[Any],
    columns: Columns | None = None,
    spaces: tuple[Space, Space] | None = None,
    continuous: bool = False,
) -> Trajectories:
    """Episodes as mappings or objects with attributes, each with T or T + 1 observations."""
    parts: list[dict[str, Any]] = []
    first = ""
    for index, episode in enumerate(episodes):
        try:
            parts.append(_episode(episode, columns))
            first = first or _layout(parts[0])
            if _layout(parts[-1]) != first:
                raise DtjaxError(
                    f"its fields are {_layout(parts[-1])}, unlike episode 0's {first}."
                )
        except DtjaxError as error:
            raise DtjaxError(f"in episode {index}, {error}") from error
    if not parts:
        raise DtjaxError("it has no episodes.")
    lengths = np.array([len(part["reward"]) for part in parts])
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    del parts
    marks = {**joined, "episode": np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)}
    return build(joined, find_boundaries(marks, int(lengths.sum())), spaces, continuous)


def build(
    values: Mapping[str, Any],
    boundaries: Boundaries,
    spaces: tuple[Space, Space] | None = None,
    continuous: bool = False,
) -> Trajectories:
    """`values` holds the observation, action and reward of every step."""
    steps = len(values["reward"])
    if steps > MAX_STEPS:
        raise DtjaxError(f"it has {steps:,} steps, above the limit of {MAX_STEPS:,}.")
    if values["reward"].size != steps:
        raise DtjaxError(
            f"each reward must be one number, not of shape {values['reward'].shape[1:]}."
        )
    for role in _VALUES:
        for path, leaf in walk(values[role]):
            leaf = _numeric_cells(leaf)
            if leaf.dtype.kind == "f":
                _refuse(
                    leaf, ~np.isfinite(leaf), (role, *path), boundaries, "finite float32 numbers"
                )
    masks = values["mask"].reshape(steps, -1) if "mask" in values else None
    if spaces is None:
        actions = infer_actions(values["action"], None if masks is None else masks.shape[1])
        if continuous:
            actions = Space((Field((), "box", values["action"].shape[1:] or (1,)),))
        spaces = Space.infer(values["observation"]), actions
    if spaces[1].has_images:
        raise DtjaxError(f"its actions are {spaces[1]}; an image cannot be an action.")
    for role, space in zip(_VALUES, spaces, strict=False):
        for field, leaf in zip(space.fields, space.leaves(values[role]), strict=True):
            _check_field(field, leaf, role, boundaries)
    flat = spaces[1].flatten(values["action"], (steps,)).vector
    return Trajectories(
        masks=None if masks is None else _checked_masks(masks, flat, spaces[1], boundaries),
        observations=spaces[0].flatten(values["observation"], (steps,)),
        actions=flat,
        rewards=values["reward"].reshape(steps).astype(np.float32),
        lengths=boundaries.lengths,
        terminated=boundaries.terminated,
        observation_space=spaces[0],
        action_space=spaces[1],
        notes=boundaries.notes,
    )


def _pick(arrays: Mapping[str, Any], columns: Columns | None) -> dict[str, Any]:
    names = [name for name in arrays if isinstance(name, str)]
    roles = find_roles(names, columns)
    require_roles(roles, names, columns)
    picked = {}
    for role, found in roles.items():
        if len(found) == 1 and "/" not in found[0]:
            picked[role] = arrays[found[0]]
        elif role == "observation":  # "obs/position" is how flat files spell a Dict
            picked[role] = {name.split("/", 1)[-1]: arrays[name] for name in found}
        else:
            parts = [read_values(arrays[name], role) for name in found]
            words = any(part.dtype.kind not in "biuf" for part in parts)
            picked[role] = np.column_stack([p.astype(object) if words else p for p in parts])
    return picked


def read_values(value: Any, role: str) -> Any:
    """Our own copy in memory, in float32 if it is floating."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = {key: [step[key] for step in value] for key in value[0]}
    if isinstance(value, Mapping):
        return {key: read_values(value[key], role) for key in value}
    if isinstance(value, tuple) and role == "observation":
        return tuple(read_values(part, role) for part in value)
    try:
        array = np.array(value) if isinstance(value, np.ndarray) else np.asarray(value)
    except ValueError as error:
        raise DtjaxError(f"the {role} has rows of unequal lengths.") from error
    words = role == "action" and all(isinstance(x, (str, bytes, Real)) for x in _objects(array))
    if words and array.dtype.kind in "OSU":
        return np.atleast_1d(array)
    if array.dtype.kind not in "biuf" and role not in ("episode", "env"):
        raise DtjaxError(f"the {role} holds {array.dtype} values, not numbers.")
    with np.errstate(over="ignore"):  # overflow is reported with its place, as infinity
        floating = array.dtype.kind == "f" and role in _VALUES
        if role == "action" and floating and array.dtype.itemsize > 4 and array.size:
            floating = not 2**24 < np.abs(array).max() < 2**53  # ids that float32 would merge
        return np.atleast_1d(array.astype(np.float32, copy=False) if floating else array)


def _numeric_cells(leaf: np.ndarray) -> np.ndarray:
    """Of actions that mix words and numbers, with 0 for each word and NaN for a blank."""
    if leaf.dtype.kind not in "OSU":
        return leaf
    cells, rows = np.unique(tidy_words(leaf), return_inverse=True)
    bad = np.isin(cells, ("", "nan", "inf", "-inf"))
    return np.where(bad, np.nan, 0)[rows].reshape(leaf.shape)


def _objects(array: np.ndarray) -> Iterable[Any]:
    return array.flat if array.dtype == object else ()


def _episode(episode: Any, columns: Columns | None) -> dict[str, Any]:
    if not isinstance(episode, Mapping) and not hasattr(episode, "__dict__"):
        raise DtjaxError(f"the layout is unknown: expected a dict, not {type(episode).__name__}.")
    fields = episode if isinstance(episode, Mapping) else vars(episode)
    picked, infos = _pick(fields, columns), fields.get("infos")
    if isinstance(infos, Mapping) and "action_mask" in infos:  # where Gymnasium and Minari put it
        picked.setdefault("mask", infos["action_mask"])
    flags = ("terminal", "timeout", "done")
    part = {
        role: read_values(picked[role], role)
        for role in (*_VALUES, *flags, "mask")
        if role in picked
    }
    steps = len(part["reward"])
    if steps == 0:
        raise DtjaxError("there are no steps.")
    for role in part:
        if role in flags and len(part[role]) == 1:  # one flag for the whole episode
            part[role] = np.pad(part[role].reshape(1), (steps - 1, 0))
        _check_rows(part[role], role, (steps, steps + (role in ("observation", "mask"))))
    return dict(jax.tree.map(lambda leaf: leaf[:steps], part))


def _layout(part: dict[str, Any]) -> str:
    return ", ".join(f"{'/'.join(map(str, path))}{leaf.shape[1:]}" for path, leaf in walk(part))


def _check_rows(value: Any, role: str, allowed: tuple[int, ...]) -> None:
    leaves = list(walk(value))
    if not leaves or any(0 in leaf.shape[1:] for _, leaf in leaves):
        raise DtjaxError(f"the {role} has no columns.")
    for path, leaf in leaves:
        if len(leaf) not in allowed:
            counts = " or ".join(f"{count:,}" for count in dict.fromkeys(allowed))
            raise DtjaxError(
                f"the {'/'.join(map(str, (role, *path)))} has {len(leaf):,} rows for "
                f"{allowed[0]:,} rewards; it needs {counts}."
            )


def _check_field(field: Field, leaf: np.ndarray, role: str, boundaries: Boundaries) -> None:
    if leaf[0].size != np.prod(field.shape):
        raise DtjaxError(f"the {role} has the shape {leaf.shape[1:]}, but is declared as {field}.")
    if field.kind == "discrete":
        rows = leaf.reshape(len(leaf), -1)
        outside = (rows < field.low) | (rows > field.high) | (rows != np.floor(rows))
        _refuse(rows, outside, (role, *field.path), boundaries, f"in {field}")


def _checked_masks(
    masks: np.ndarray, actions: np.ndarray, space: Space, boundaries: Boundaries
) -> np.ndarray:
    choices = np.array(space.choices)
    if masks.shape[1] != choices.sum():
        raise DtjaxError(
            f"its mask has {masks.shape[1]} columns, but its actions {space} have "
            f"{choices.sum()} choices; give it one flag for each."
        )
    _refuse(masks, (masks != 0) & (masks != 1), ("mask",), boundaries, "0 or 1")
    taken = (actions + np.cumsum(choices) - choices)[:, choices > 0].astype(int)
    flags = np.take_along_axis(masks, taken, axis=1).min(axis=1)
    _refuse(flags, flags == 0, ("the mask of the action taken",), boundaries, "1 where it is legal")
    return masks.astype(bool)


def _refuse(
    leaf: np.ndarray, bad: np.ndarray, path: tuple[Any, ...], boundaries: Boundaries, wanted: str
) -> None:
    if not bad.any():
        return
    row, *column = np.unravel_index(bad.argmax(), bad.shape)
    ends = np.cumsum(boundaries.lengths)
    episode = np.searchsorted(ends, row, side="right")
    step = row - ends[episode] + boundaries.lengths[episode]
    field = "/".join(map(str, path)) + "".join(f"[{index}]" for index in column)
    raise DtjaxError(
        f"{field} is {leaf[(row, *column)]} in episode {episode}, step {step}; values must be "
        f"{wanted}, so repair or remove that episode."
    )
