"""Whether a policy can act in an environment."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from dtjax.data.fields import Field
from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError


class _Logged(spaces.Box):
    """A field as compiled policies take and give it. Gymnasium has no space for mixed columns."""

    def __init__(self, field: Field) -> None:
        super().__init__(-np.inf, np.inf, field.shape, np.float32)
        self.field = field


def as_gymnasium(space: Space) -> Any:
    def nested(part: Any) -> Any:
        if isinstance(part, dict):
            return spaces.Dict({key: nested(each) for key, each in part.items()})
        return spaces.Tuple(map(nested, part)) if isinstance(part, tuple) else _Logged(part)

    return nested(space.assemble(space.fields))


def check_spaces(observations: Space, actions: Space, env: Any, owner: str, env_name: str) -> None:
    """The environment may offer more observation fields than were logged."""
    offered, accepted = map(Space.from_gymnasium, (env.observation_space, env.action_space))
    by_path = {field.path: field for field in offered.fields}
    sees = all(_same_size(field, by_path.get(field.path)) for field in observations.fields)
    paths = [[field.path for field in space.fields] for space in (actions, accepted)]
    if not (
        sees
        and paths[0] == paths[1]
        and all(map(_fits, actions.fields, accepted.fields, strict=True))
    ):
        raise DtjaxError(
            f"{owner} has observations {observations} and actions {actions}, but {env_name} has "
            f"observations {offered} and actions {accepted}; choose the environment that the "
            "data came from."
        )


def _same_size(ours: Field, theirs: Field | None) -> bool:
    if theirs is None or "image" in (ours.kind, theirs.kind):
        return theirs is not None and (ours.kind, ours.shape) == (theirs.kind, theirs.shape)
    same_codes = ours.values == theirs.values or not (ours.is_coded or theirs.is_coded)
    return math.prod(ours.shape) == math.prod(theirs.shape) and same_codes


def _fits(ours: Field, theirs: Field) -> bool:
    if not _same_size(ours, theirs):
        return False
    if theirs.kind == "listed":
        return ours.values == theirs.values
    if not all(ours.choices):
        return theirs.kind == "box"
    if theirs.kind == "discrete":
        pairs = zip(ours.column_values, theirs.column_values, strict=True)
        return all(set(own) <= set(offered) for own, offered in pairs)
    bounds = zip(ours.column_values, theirs.low, theirs.high, strict=True)
    return all(
        low <= np.float32(own[0]) and np.float32(own[-1]) <= high for own, low, high in bounds
    )


def into_space(action: Any, space: Any) -> Any:
    """An action that a Gymnasium space contains. Works on numpy and JAX arrays."""
    if isinstance(action, dict):
        return {key: into_space(part, space[key]) for key, part in action.items()}
    if isinstance(action, tuple):
        return tuple(map(into_space, action, space, strict=True))
    action = action.reshape(space.shape)
    if space.dtype.kind in "iu" and not np.can_cast(action.dtype, space.dtype):
        action = action.round().astype(space.dtype)  # a Box may hold integers
    return (action.clip(space.low, space.high) if hasattr(space, "low") else action)[()]
