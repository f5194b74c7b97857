"""Joins several sets of episodes into one, or brings one into the spaces of another."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dtjax.data.spaces import Field, Space
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError


def join(sets: Sequence[Trajectories]) -> Trajectories:
    """One set with the episodes of all, which must have the same spaces."""
    if len(sets) == 1:
        return sets[0]
    spaces = _common_space(sets, "observation_space"), _common_space(sets, "action_space")
    sets = [in_spaces(data, *spaces, sets[0].name) for data in sets]
    tasks = [data.task for data in sets if data.task]
    agree = all((task.id, task.options) == (tasks[0].id, tasks[0].options) for task in tasks)
    masks: Any = None
    if any(data.masks is not None for data in sets):
        every = sum(spaces[1].choices)
        masks = [np.ones((d.steps, every), bool) if d.masks is None else d.masks for d in sets]
    return Trajectories(
        observations=jax.tree.map(lambda *x: np.concatenate(x), *(d.observations for d in sets)),
        actions=np.concatenate([data.actions for data in sets]),
        rewards=np.concatenate([data.rewards for data in sets]),
        lengths=np.concatenate([data.lengths for data in sets]),
        terminated=np.concatenate([data.terminated for data in sets]),
        observation_space=spaces[0],
        action_space=spaces[1],
        name=" + ".join(data.name for data in sets),
        task=tasks[0] if tasks and agree else None,
        rewards_delayed=all(data.rewards_delayed for data in sets),
        notes=tuple(note for data in sets for note in data.notes),
        masks=masks and np.concatenate(masks),
    )


def conform(other: Trajectories, data: Trajectories) -> Trajectories:
    """`other` in the spaces of `data`, of whose discrete values it may show only some."""
    other = in_spaces(other, data.observation_space, data.action_space, data.name)
    return other.delayed() if data.rewards_delayed else other


def in_spaces(data: Trajectories, observations: Space, actions: Space, owner: str) -> Trajectories:
    """The same values, with discrete ones numbered as in `owner`'s spaces."""
    flat = {"observation": data.observations.vector, "action": data.actions}
    for role, new in (("observation", observations), ("action", actions)):
        old = getattr(data, f"{role}_space")
        fits = _layout(old) == _layout(new)
        recoded = _recoded(flat[role], old, new) if fits else None
        if recoded is None:
            raise DtjaxError(
                f"{data.name} has the {role} space {old}, but {owner} has {new}; "
                "use data from the same task."
            )
        flat[role] = recoded
    masks = data.masks
    if masks is not None:
        known = {choice: at for at, choice in enumerate(_choices(data.action_space))}
        columns = [known.get(choice, -1) for choice in _choices(actions)]
        masks = np.pad(masks, [(0, 0), (0, 1)])[:, columns] if columns else None
    return dataclasses.replace(
        data,
        observations=data.observations._replace(vector=flat["observation"]),
        actions=flat["action"],
        observation_space=observations,
        action_space=actions,
        masks=masks,
    )


def _layout(space: Space) -> list[Any]:
    return [(f.path, f.kind == "image", f.shape or (1,)) for f in space.fields]


def _key(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _choices(space: Space) -> list[tuple[int, Any]]:
    return [(at, _key(value)) for at, own in enumerate(space.values) for value in own]


def _recoded(vector: np.ndarray, old: Space, new: Space) -> np.ndarray | None:
    """None if a value has no place in the new space."""
    if old.values == new.values:
        return vector
    vector = vector.copy()
    for at, (before, after) in enumerate(zip(old.values, new.values, strict=True)):
        if before == after:
            continue
        held, rows = np.unique(vector[:, at], return_inverse=True)
        values = [before[int(v)] if before else float(str(v)) for v in held]
        places = {_key(value): place for place, value in enumerate(after)}
        found = [places.get(_key(value)) for value in values] if after else values
        if any(each is None or isinstance(each, str) for each in found):
            return None
        vector[:, at] = np.array(found)[rows]
    return vector


def _common_space(sets: Sequence[Trajectories], which: str) -> Space:
    def kinds(space: Space) -> list[str]:
        return [field.kind for field in space.fields]

    spaces = [getattr(data, which) for data in sets]
    listed = any("listed" in kinds(space) for space in spaces)
    for data, space in zip(sets, spaces, strict=True):
        if _layout(space) != _layout(spaces[0]) or not (listed or kinds(space) == kinds(spaces[0])):
            raise DtjaxError(
                f"{data.name} has the {which.replace('_', ' ')} {space} but {sets[0].name} has "
                f"{spaces[0]}; join only data from one task."
            )
    return Space(tuple(map(_widest, zip(*(space.fields for space in spaces), strict=True))))


def _widest(versions: Sequence[Field]) -> Field:
    first = versions[0]
    if len({field.kind for field in versions}) > 1 or first.kind == "listed":
        columns = zip(*(field.column_values for field in versions), strict=True)
        values = tuple(map(_union, columns))
        if any(values):
            return Field(first.path, "listed", first.shape, values=values)
        return Field(first.path, "box", first.shape or (1,))
    if not all(field.low for field in versions):
        return dataclasses.replace(first, low=(), high=())
    low = np.min([field.low for field in versions], axis=0).tolist()
    high = np.max([field.high for field in versions], axis=0).tolist()
    return dataclasses.replace(first, low=tuple(low), high=tuple(high))


def _union(versions: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """A column is continuous if it is in any set, and words cannot join numbers."""
    spellings = {_key(value): value for own in reversed(versions) for value in own}
    if not all(versions) or len({isinstance(key, str) for key in spellings}) > 1:
        return ()
    return tuple(spellings[key] for key in sorted(spellings))
