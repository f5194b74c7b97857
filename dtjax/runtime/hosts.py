"""Several processes that run one program, as on several hosts. Alone, each of these is trivial."""

import jax
import numpy as np
from jax.experimental import multihost_utils

from dtjax.errors import DtjaxError
from dtjax.trees import Tree


def join(coordinator: str, processes: int | None, process_id: int | None) -> None:
    try:
        jax.distributed.initialize(coordinator, processes, process_id)
    except (ValueError, TypeError) as error:
        raise DtjaxError(
            "--coordinator also needs --processes, and a --process-id below it."
        ) from error
    # Only process 0 would write to it, and a GPU that finds its program there leaves the others
    # waiting to tune theirs together.
    jax.config.update("jax_enable_compilation_cache", False)


def own_device() -> Tree:
    return jax.local_devices()[0]


def index() -> int:
    return jax.process_index()


def is_first() -> bool:
    """Only the first process writes, prints and calls back."""
    return index() == 0


def wait_for_all() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("dtjax")


def agreed(*values: int) -> list[int]:
    """The largest of each value over all processes, which must act alike."""
    if jax.process_count() == 1:
        return list(values)
    return list(multihost_utils.process_allgather(np.array(values)).max(axis=0).tolist())


def own_share(items: np.ndarray) -> np.ndarray:
    """The last item repeats, so that all shares are equal."""
    padded = np.pad(items, (0, -len(items) % jax.process_count()), mode="edge")
    return np.split(padded, jax.process_count())[index()]


def joined_shares(share: Tree, count: int) -> Tree:
    """Undoes `own_share` on the last axis of each array."""
    if jax.process_count() == 1:
        return share
    shares = multihost_utils.process_allgather(share)
    return jax.tree.map(lambda parts: np.hstack(parts)[..., :count], shares)
