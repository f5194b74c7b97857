"""Reads an export back as a policy. docs/deployment.md describes the format."""

import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError, first_line
from dtjax.folders import PathLike, as_path
from dtjax.planning.beam import Plan
from dtjax.trees import Key, Pytree, Tree, static

FORMAT = 1
FUNCTIONS = ("init", "act")


class ExportedPolicy(Pytree):
    initialise: Any = static()
    step: Any = static()
    observation_space: Space = static()
    action_space: Space = static()
    working_bytes = 1 << 62  # an exported call cannot be vmapped, so episodes take turns

    def init(self) -> Tree:
        return self.initialise()

    def act(self, state: Tree, observation: Tree, reward: Array, key: Key) -> Tree:
        space = self.observation_space
        fields = zip(space.leaves(observation), space.fields, strict=True)
        raw = space.assemble([jnp.asarray(leaf, f.dtype).reshape(f.shape) for leaf, f in fields])
        action, state, info = self.step(state, raw, reward, jax.random.key_data(key))
        return action, state, Plan(**info) if set(info) == set(Plan._fields) else info


def read_export(path: PathLike) -> ExportedPolicy:
    folder = as_path(path)
    if not (folder / "policy.json").is_file():
        raise DtjaxError(f"{folder} is not an export; write one with dtjax export RUN --out PATH.")
    try:
        about = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
        needed = about["format"], _release(about["jax"])
        if needed[0] <= FORMAT and needed[1] <= _release(jax.__version__):
            calls = [
                _read(folder / f"{name}.jaxexport", about["sha256"][name]) for name in FUNCTIONS
            ]
            spaces = [
                Space.from_json(about[name]) for name in ("observation_space", "action_space")
            ]
            return ExportedPolicy(calls[0], calls[1], *spaces)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DtjaxError(
            f"The export {folder} is damaged ({first_line(error)}); export it again."
        ) from error
    raise DtjaxError(
        f"{folder} needs export format {about['format']} and jax {about['jax']}, "
        "but this is format "
        f"{FORMAT} and jax {jax.__version__}; upgrade them, or export the run again here."
    )


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _read(path: Path, checksum: str) -> Any:
    serialised = path.read_bytes()
    if hashlib.sha256(serialised).hexdigest() != checksum:
        raise ValueError(f"the checksum of {path.name} differs")
    return jax.export.deserialize(bytearray(serialised)).call
