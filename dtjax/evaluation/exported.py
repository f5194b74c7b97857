"""Reads an export back as a policy. docs/deployment.md describes the format."""

import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dtjax.base import Distribution
from dtjax.data.fields import Field
from dtjax.data.scaling import Scaling
from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError, first_line
from dtjax.folders import PathLike, as_path
from dtjax.planning.beam import Plan
from dtjax.trees import Key, Pytree, Tree, static

FORMAT = 2
FUNCTIONS = ("init", "act", "masked", "amend")  # a policy may lack the last two


class ExportedPolicy(Pytree):
    calls: tuple[Any, ...] = static()  # as in FUNCTIONS
    observation_space: Space = static()
    action_space: Space = static()
    scaling: Scaling | None
    working_bytes = 1 << 62  # an exported call cannot be vmapped, so episodes take turns

    @property
    def can_mask(self) -> bool:
        return self._call("masked") is not None

    @property
    def amend(self) -> Any:
        return self._call("amend")

    def _call(self, name: str) -> Any:
        return self.calls[FUNCTIONS.index(name)]

    def init(self) -> Tree:
        return self._call("init")()

    def act(
        self, state: Tree, observation: Tree, reward: Array, key: Key, mask: Tree = None
    ) -> Tree:
        space = self.observation_space
        fields = zip(space.leaves(observation), space.fields, strict=True)
        raw = space.assemble([_as_exported(jnp.asarray(leaf), field) for leaf, field in fields])
        step, masks = (self._call("act"), ()) if mask is None else (self._call("masked"), (mask,))
        action, state, info = step(state, raw, reward, jax.random.key_data(key), *masks)
        kinds = (kind for kind in (Plan, Distribution) if set(info) == set(kind._fields))
        return action, state, next(kinds, dict)(**info)


def _as_exported(leaf: Array, field: Field) -> Array:
    has_remainders = field.origin and leaf.size > field.columns
    return leaf if has_remainders else field.sent(leaf.reshape(field.shape))


def read_export(path: PathLike) -> ExportedPolicy:
    folder = as_path(path)
    if not (folder / "policy.json").is_file():
        raise DtjaxError(f"{folder} is not an export; write one with dtjax export RUN --out PATH.")
    try:
        about = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
        needed = about["format"], _release(about["jax"])
        if needed[0] <= FORMAT and needed[1] <= _release(jax.__version__):
            sums = dict.fromkeys(FUNCTIONS[2:]) | about["sha256"]
            calls = tuple(sums[n] and _read(folder / f"{n}.jaxexport", sums[n]) for n in FUNCTIONS)
            scaling = about.get("scaling") and _scaling(about["scaling"])
            spaces = [
                Space.from_json(about[name]) for name in ("observation_space", "action_space")
            ]
            return ExportedPolicy(calls, spaces[0], spaces[1], scaling)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DtjaxError(
            f"The export {folder} is damaged ({first_line(error)}); export it again."
        ) from error
    raise DtjaxError(
        f"{folder} needs export format {about['format']} and jax {about['jax']}, "
        "but this is format "
        f"{FORMAT} and jax {jax.__version__}; upgrade them, or export the run again here."
    )


def _scaling(stored: dict[str, Any]) -> Scaling:
    arrays: Tree = {name: np.array(values, np.float32) for name, values in stored.items()}
    return Scaling(**arrays | {"logged": arrays["logged"] > 0})


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _read(path: Path, checksum: str) -> Any:
    serialised = path.read_bytes()
    if hashlib.sha256(serialised).hexdigest() != checksum:
        raise ValueError(f"the checksum of {path.name} differs")
    return jax.export.deserialize(bytearray(serialised)).call
