"""Orbax checkpoints of named host arrays, so that any number of devices can read them."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from dtjax.errors import DtjaxError, first_line
from dtjax.runtime import hosts
from dtjax.trees import Tree

Arrays = dict[str, np.ndarray]
_KEPT = 2
_SEPARATOR, _MODEL = "-", "trained"


class Checkpoint(NamedTuple):
    """One stage at one step. Arrays have a leading axis over training seeds."""

    step: int
    weights: Tree  # the model
    rest: Mapping[str, np.ndarray] = {}  # what resuming also needs


def stored_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=_SEPARATOR)


def flatten(tree: Tree) -> Arrays:
    return {stored_name(path): np.array(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def check_storable(weights: Tree) -> None:
    """A model is rebuilt from its arrays' names alone."""
    for path, _ in jax.tree.leaves_with_path(weights):
        keys = [getattr(entry, "key", None) for entry in path]
        if not keys or not all(isinstance(key, str) and key.isidentifier() for key in keys):
            raise DtjaxError(
                f"The weight {jax.tree_util.keystr(path)} cannot be stored; keep weights in nested "
                "dicts, under names of letters, digits and underscores."
            )


def digest(arrays: Arrays) -> bytes:
    found = hashlib.sha256()
    for name in sorted(arrays):
        found.update(name.encode() + np.ascontiguousarray(arrays[name]).tobytes())
    return found.digest()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Orbax logs each failure before raising it, and configures a root logger that is bare."""
    logger, placeholder = logging.getLogger("absl"), logging.NullHandler()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        logger.setLevel(level)


def _orbax() -> Any:
    """Its import takes a second, which `inspect` should not pay."""
    with _quietly():
        import orbax.checkpoint
    return orbax.checkpoint


def _manager(folder: Path, read_only: bool) -> Any:
    ocp, process = _orbax(), hosts.index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    options = ocp.CheckpointManagerOptions(
        max_to_keep=None if read_only else _KEPT,
        read_only=read_only,
        create=False,
        cleanup_tmp_directories=not read_only,
        enable_async_checkpointing=False,
        multiprocessing_options=alone,
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.CheckpointManager(folder.resolve(), options=options, item_handlers=handler)


def latest_step(folder: Path) -> int | None:
    """Orbax gives a checkpoint its plain number only once it is complete."""
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    return max((int(name) for name in names if name.isdecimal()), default=None)


def save(folder: Path, checkpoint: Checkpoint, run: str | None) -> None:
    """`run` is the checksum of the run that it belongs to."""
    arrays = flatten({_MODEL: checkpoint.weights}) | dict(checkpoint.rest)
    arrays |= {"run": np.frombuffer(run.encode(), np.uint8)} if run else {}
    arrays["digest"] = np.frombuffer(digest(arrays), np.uint8)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _quietly(), _manager(folder, read_only=False) as manager:
            manager.save(checkpoint.step, args=_orbax().args.PyTreeSave(arrays), force=True)
    except Exception as error:  # TensorStore reports a full disk as a ValueError
        raise DtjaxError(
            f"Cannot write a checkpoint to {folder} ({first_line(error)}); free some space, "
            "then resume. The earlier checkpoints are intact."
        ) from error


def read(folder: Path, step: int, run: str | None) -> Checkpoint:
    try:
        with _quietly(), _manager(folder, read_only=True) as manager:
            arrays = dict(manager.restore(step, args=_orbax().args.PyTreeRestore()))
        if arrays.pop("digest").tobytes() != digest(arrays):
            raise ValueError("its checksum differs")
        if (arrays.pop("run").tobytes().decode() if "run" in arrays else None) != run:
            raise ValueError("it is another run's")
    except Exception as error:  # damage surfaces as any of a dozen types
        raise DtjaxError(
            f"The checkpoint {folder / str(step)} is damaged ({first_line(error)}); restore it "
            "from a copy, or move it away to fall back on the one before."
        ) from error
    model = {name: arrays.pop(name) for name in list(arrays) if name.startswith(_MODEL)}
    return Checkpoint(step, traverse_util.unflatten_dict(model, _SEPARATOR)[_MODEL], arrays)
