"""Orbax checkpoints of named host arrays, so that any number of devices can read them."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dtjax.errors import DtjaxError, first_line

Arrays = dict[str, np.ndarray]
_KEPT = 2


def _digest(arrays: Arrays) -> np.ndarray:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + np.ascontiguousarray(arrays[name]).tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Orbax logs every failure before raising it."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _manager(folder: Path, read_only: bool) -> Any:
    import orbax.checkpoint as ocp  # it takes a second, which `inspect` should not pay

    process = jax.process_index()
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


def save(folder: Path, step: int, arrays: Arrays) -> None:
    import orbax.checkpoint as ocp

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _quietly(), _manager(folder, read_only=False) as manager:
            manager.save(
                step, args=ocp.args.PyTreeSave(arrays | {"digest": _digest(arrays)}), force=True
            )
    except Exception as error:  # TensorStore reports a full disk as a ValueError
        raise DtjaxError(
            f"Cannot write a checkpoint to {folder} ({first_line(error)}); free some space, "
            "then resume. The earlier checkpoints are intact."
        ) from error


def read(folder: Path, step: int) -> Arrays:
    import orbax.checkpoint as ocp

    try:
        with _quietly(), _manager(folder, read_only=True) as manager:
            arrays = dict(manager.restore(step, args=ocp.args.PyTreeRestore()))
        if not np.array_equal(arrays.pop("digest"), _digest(arrays)):
            raise ValueError("its checksum differs")
    except Exception as error:  # damage surfaces as any of a dozen types
        raise DtjaxError(
            f"The checkpoint {folder / str(step)} is damaged ({first_line(error)}); restore it "
            "from a copy, or move it away to fall back on the one before."
        ) from error
    return arrays
