"""Reads an export back as a policy. docs/deployment.md describes the format."""

import contextlib
import hashlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dtjax.base import Distribution, Policy
from dtjax.data.fields import Field
from dtjax.data.scaling import Scaling
from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError, first_line
from dtjax.evaluation.plain import from_plain
from dtjax.folders import PathLike, as_path
from dtjax.planning.beam import Plan
from dtjax.stages import AgentUnavailable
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


def file_of(part: str) -> str:
    return f"{part}.jaxexport" if part in FUNCTIONS else f"{part}.npz"


def read_export(path: PathLike) -> Policy:
    """Its compiled program or, where JAX cannot load that, the policy that its weights give."""
    folder = as_path(path)
    if folder.suffix.lower() == ".onnx":
        raise DtjaxError(f"{folder} is for onnxruntime; for Actor.load, export to a folder.")
    if not (folder / "policy.json").is_file():
        raise DtjaxError(f"{folder} is not an export; write one with dtjax export RUN --out PATH.")
    with _reporting_damage(folder):
        about = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
        if about["format"] > FORMAT:
            raise DtjaxError(
                f"{folder} needs export format {about['format']}, but this is format {FORMAT}; "
                "upgrade dtjax, or export the run again here."
            )
        try:
            return _program(folder, about)
        except DtjaxError:
            if not about.get("plain"):
                raise
        with np.load(io.BytesIO(_read(folder, about, "weights"))) as arrays:
            return from_plain(about["plain"], dict(arrays))


@contextlib.contextmanager
def _reporting_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except AgentUnavailable as error:
        raise DtjaxError(f"Cannot rebuild the export {folder}: {error}") from error
    except DtjaxError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DtjaxError(
            f"The export {folder} is damaged ({first_line(error)}); export it again."
        ) from error


def _program(folder: Path, about: dict[str, Any]) -> ExportedPolicy:
    with _reporting_damage(folder):
        names = [name for name in FUNCTIONS if name in FUNCTIONS[:2] or name in about["sha256"]]
        serialised = {name: _read(folder, about, name) for name in names}
    try:
        if _release(about["jax"]) > _release(jax.__version__):
            raise ValueError("it is too new")
        calls = {name: _loaded(blob) for name, blob in serialised.items()}
    except Exception as error:  # JAX has no one error for a program that it no longer supports
        raise DtjaxError(
            f"jax {jax.__version__} cannot load the program that jax {about['jax']} wrote to "
            f"{folder} ({first_line(error)}); make it again with dtjax export RUN --out PATH."
        ) from error
    seen, actions = (Space.from_json(about[f"{name}_space"]) for name in ("observation", "action"))
    scaling = about.get("scaling") and _scaling(about["scaling"])
    return ExportedPolicy(tuple(map(calls.get, FUNCTIONS)), seen, actions, scaling)


def _loaded(serialised: bytes) -> Any:
    """Lowers it once, as only that shows whether JAX still reads it."""
    exported = jax.export.deserialize(bytearray(serialised))
    arguments, _ = jax.tree.unflatten(exported.in_tree, exported.in_avals)
    jax.jit(exported.call).lower(*arguments)
    return exported.call


def _scaling(stored: dict[str, Any]) -> Scaling:
    arrays: Tree = {name: np.array(values, np.float32) for name, values in stored.items()}
    return Scaling(**arrays | {"logged": arrays["logged"] > 0})


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _read(folder: Path, about: dict[str, Any], part: str) -> bytes:
    content = (folder / file_of(part)).read_bytes()
    if hashlib.sha256(content).hexdigest() != about["sha256"][part]:
        raise ValueError(f"the checksum of {file_of(part)} differs")
    return content
