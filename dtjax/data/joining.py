"""Joins several sets of episodes into one, or brings one into the spaces of another."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dtjax.data import storage
from dtjax.data.fields import Field, normalise, tidy_word
from dtjax.data.spaces import Flat, Space
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError

_ROLES = ("observation", "action")
# obs_0 and state_0 are one column.
_ROLE_WORD = re.compile(r"^(observations?|obs|state_feature|states?|actions?|acts?)(_|(?=\d)|$)")


def join(sets: Sequence[Trajectories]) -> Trajectories:
    """One set with the episodes of all, which must have the same spaces."""
    if len(sets) == 1:
        return sets[0]
    if len({data.has_rewards for data in sets}) > 1:
        without, other = (f(sets, key=lambda data: data.has_rewards) for f in (min, max))
        without.need_rewards(f"Joining {other.name}")
    for role in _ROLES:
        named = next((data for data in sets if _names(data, role)), sets[0])
        space = getattr(named, f"{role}_space")
        sets = [_ordered_like(data, role, space, named.name) for data in sets]
    spaces = _common_space(sets, "observation_space"), _common_space(sets, "action_space")
    sets = [in_spaces(data, *spaces, sets[0].name) for data in sets]

    def all_of(name: str, missing: Any = None) -> Any:
        each = [getattr(data, name) for data in sets]
        if all(part is None for part in each):
            return None
        each = [missing(d) if part is None else part for d, part in zip(sets, each, strict=True)]
        return jax.tree.map(lambda *parts: storage.joined(parts), *each)

    return Trajectories(
        **{n: all_of(n) for n in ("observations", "actions", "rewards", "lengths", "terminated")},
        observation_space=spaces[0],
        action_space=spaces[1],
        name=joined_name([data.name for data in sets]),
        rewards_delayed=all(data.rewards_delayed for data in sets),
        notes=tuple(dict.fromkeys(note for data in sets for note in data.notes)),
        masks=all_of("masks", lambda data: np.ones((data.steps, sum(spaces[1].choices)), bool)),
        has_rewards=sets[0].has_rewards,
        instructions=all_of("instructions", lambda data: np.full(data.episodes, "")),
        held_out=all_of("held_out", lambda data: np.zeros(data.episodes, bool)),
    )


def joined_name(names: Sequence[str]) -> str:
    first, *others = dict.fromkeys(names)
    return " + ".join([first, *others] if len(others) < 3 else [first, f"{len(others):,} more"])


def conform(other: Trajectories, data: Trajectories) -> Trajectories:
    """`other` in the spaces of `data`, of whose discrete values it may show only some."""
    other = in_spaces(other, data.observation_space, data.action_space, data.name)
    return other.delayed() if data.rewards_delayed else other


def in_spaces(data: Trajectories, observations: Space, actions: Space, owner: str) -> Trajectories:
    """The same values, with discrete ones numbered as in `owner`'s spaces."""
    data = _ordered_like(data, "observation", observations, owner)
    data = _ordered_like(data, "action", actions, owner)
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


def _names(data: Trajectories, role: str) -> tuple[str, ...]:
    """Of a table's columns. Other fields are known by their paths."""
    first, *others = getattr(data, f"{role}_space").fields
    return () if others else tuple(first.names)


def _ordered_like(data: Trajectories, role: str, space: Space, owner: str) -> Trajectories:
    """With its named columns in the order of `space`."""
    own, wanted = _names(data, role), space.fields[0].names
    ours, theirs = ([_ROLE_WORD.sub("", normalise(n)) for n in each] for each in (own, wanted))
    if not ours or not theirs or ours == theirs:
        return data
    if sorted(ours) != sorted(theirs) or len(set(ours)) < len(ours):
        raise DtjaxError(
            f"{data.name} has the {role} columns {', '.join(own)}, but {owner} has "
            f"{', '.join(wanted)}; rename them, or choose those in common with --columns."
        )
    order, (field,) = list(map(ours.index, theirs)), getattr(data, f"{role}_space").fields
    columns = {name: getattr(field, name) for name in ("low", "high", "values", "names", "origin")}
    moved: Any = {name: each and tuple(each[at] for at in order) for name, each in columns.items()}
    changes: Any = {f"{role}_space": Space((dataclasses.replace(field, **moved),))}
    if role == "observation":
        changes["observations"] = Flat(data.observations.vector[:, order])
    else:
        each = np.split(np.arange(sum(field.choices)), np.cumsum(field.choices))
        flags = np.hstack([each[at] for at in order])
        changes["actions"] = data.actions[:, order]
        changes["masks"] = None if data.masks is None else data.masks[:, flags]
    return dataclasses.replace(data, **changes)


def _layout(space: Space) -> list[Any]:
    return [(f.path, f.kind == "image", f.shape or (1,)) for f in space.fields]


def _key(value: Any) -> Any:
    return tidy_word(value) if isinstance(value, str) else value


def _choices(space: Space) -> list[tuple[int, Any]]:
    return [(at, _key(value)) for at, own in enumerate(space.values) for value in own]


def _recoded(vector: np.ndarray, old: Space, new: Space) -> np.ndarray | None:
    """None if a value has no place in the new space."""
    shift = new.origin - old.origin
    if old.values == new.values and not shift.any():
        return vector
    vector = storage.copied(vector)
    for at, (before, after) in enumerate(zip(old.values, new.values, strict=True)):
        if before == after:
            vector[:, at] = vector[:, at] - shift[at]
            continue
        held, rows = np.unique(vector[:, at], return_inverse=True)
        values = [before[int(v)] if before else float(str(v)) + old.origin[at] for v in held]
        places = {_key(value): place for place, value in enumerate(after)}
        found = [places.get(_key(value)) for value in values] if after else values
        if any(each is None or isinstance(each, str) for each in found):
            return None
        vector[:, at] = np.array(found)[rows] - new.origin[at]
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
    names = next((field.names for field in versions if field.names), ())
    origin = next((field.origin for field in versions if field.origin), ())
    return dataclasses.replace(_with_all_values(versions), names=names, origin=origin)


def _with_all_values(versions: Sequence[Field]) -> Field:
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
