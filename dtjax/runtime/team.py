"""The one way in which work is shared out: a team of devices, each with an equal share of rows.

XLA spreads a small model's kernels over a CPU's cores poorly. So there each core becomes a
device of its own, and training, evaluation and acting treat it as they would an accelerator.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dtjax.errors import DtjaxError
from dtjax.runtime import hardware
from dtjax.trees import Tree

AXIS = "team"
COPIED, ROWS = PartitionSpec(), PartitionSpec(AXIS)
_MOST_CORES = 8  # each holds a copy of the weights
_LARGEST_REUSED = 31 << 20  # bytes
_LEAST_BYTES = 1 << 20  # of decisions; fewer are done before another core has woken


def largest_divisor(number: int, at_most: int) -> int:
    return max(d for d in range(1, max(1, min(number, at_most)) + 1) if number % d == 0)


def usable_cores(working_bytes: int = 1) -> int:
    """How many cores may each work alone, on a job that needs this much memory."""
    return max(1, min(hardware.cores(), _MOST_CORES, hardware.decision_memory() // working_bytes))


@functools.cache
def _cores_as_devices(count: int) -> tuple[Any, ...]:
    """Of a client of our own, so that the user's JAX keeps its one device."""
    # jaxlib does not promise to keep this function. Without it, one device does all the work.
    with contextlib.suppress(ImportError, TypeError):
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(num_devices=count)
        return tuple(client.devices())
    return ()


def to_host(tree: Tree) -> Tree:
    """JAX_PLATFORMS may leave JAX itself without a CPU."""
    try:
        return jax.device_put(tree, jax.local_devices(backend="cpu")[0])
    except RuntimeError as error:
        if own := _cores_as_devices(1):
            return jax.device_put(tree, own[0])
        raise DtjaxError("Streaming needs JAX's CPU backend; add cpu to JAX_PLATFORMS.") from error


@dataclasses.dataclass(frozen=True)
class Team:
    devices: tuple[Any, ...] = dataclasses.field(default_factory=lambda: (jax.local_devices()[0],))

    @staticmethod
    def of(
        most: int, working_bytes: int = 1, rows: int | None = None, all_hosts: bool = False
    ) -> Team:
        """JAX's devices or, where that is one CPU, up to `most` cores that divide `rows`."""
        cores = min(most, usable_cores(working_bytes))
        cores = largest_divisor(rows, cores) if rows else cores
        divides = cores > 1 and hardware.on_cpu() and jax.device_count() == 1
        own = jax.devices() if all_hosts else jax.local_devices()
        return Team((divides and _cores_as_devices(cores)) or tuple(own))

    @staticmethod
    def for_decisions(count: int, working_bytes: int) -> Team:
        """For `count` decisions that are due at once: as many members as divide them."""
        team = Team.of(count * working_bytes // _LEAST_BYTES, working_bytes, count)
        worthwhile = team.size if hardware.on_cpu() else 1
        return Team(team.devices[: largest_divisor(count, worthwhile)])

    @staticmethod
    def for_python(most: int, working_bytes: int) -> Team:
        """For `each`. Its cores all use JAX's own devices, which spares them a compilation each."""
        own = jax.local_devices()
        count = min(most, max(len(own), usable_cores(working_bytes)))
        return Team(tuple(own[index % len(own)] for index in range(count)))

    @property
    def size(self) -> int:
        return len(self.devices)

    @property
    def cores(self) -> int:
        """How many members are cores of this machine."""
        return len(self._mesh.local_devices) if hardware.on_cpu() else 1

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(self.devices, (AXIS,))

    def share(self, function: Callable[..., Tree], inputs: Tree, outputs: Tree) -> Any:
        """Every member runs `function`, on a copy of each argument or on its own rows of it."""
        if self.size == 1:
            return function
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )

    def member(self) -> Any:
        """Within `share`: the index of the one that is running."""
        return 0 if self.size == 1 else jax.lax.axis_index(AXIS)

    def total(self, value: Tree) -> Tree:
        """Within `share`: the sum over all members."""
        return value if self.size == 1 else jax.lax.psum(value, AXIS)

    def place(self, tree: Tree, how: PartitionSpec = COPIED) -> Tree:
        sharding = NamedSharding(self._mesh, how)
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree
        )

    def place_unchanging(self, tree: Tree) -> Tree:
        """Cores read one copy, provided that it lies in memory as JAX would have put it."""
        if self.cores > 1:
            tree = jax.tree.map(np.asarray, jax.device_put(tree))
        return self.place(tree)

    def each(self, work: Callable[[int], None], stop: Callable[[], None]) -> None:
        """`share` for work that Python must do: a thread per member, and `stop` if one fails."""

        def member(index: int) -> None:
            try:
                with jax.default_device(self.devices[index]):
                    work(index)
            except BaseException:
                stop()
                raise

        if self.size == 1:  # rendering must stay on the caller's thread
            return member(0)
        with ThreadPoolExecutor(self.size) as pool:
            try:
                list(pool.map(member, range(self.size)))
            finally:
                stop()


def meanwhile[Value](function: Callable[..., Value], *arguments: Any) -> Future[Value]:
    """Starts work on another thread. Much of a compilation uses one core, so two overlap well."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future


def ahead[Value](function: Callable[[Any], Value], items: Iterable[Any]) -> Iterator[Value]:
    """`map` on a thread per core, which takes only as many items ahead as keep them busy."""
    count = min(hardware.cores(), _MOST_CORES)
    # Once glibc has freed a block this large, it reuses smaller ones instead of asking the kernel
    # for fresh pages each time. That is a third of the time to parse a long CSV.
    np.empty(_LARGEST_REUSED, np.uint8)
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, items, buffersize=count)


def over_rows(function: Callable[..., Tree], working_bytes: int = 1) -> Callable[..., Tree]:
    """`vmap`, over as many rows at a time as fit in memory.

    On a CPU it is a loop, as vector code would round the last rows differently.
    """

    def mapped(*columns: Tree) -> Tree:
        count = len(jax.tree.leaves(columns)[0])
        fits = 1 if hardware.on_cpu() else hardware.side_by_side(working_bytes, count)
        together = largest_divisor(count, fits)
        if together == count > 1:
            return jax.vmap(function)(*columns)
        size = together if together > 1 else None
        return jax.lax.map(lambda row: function(*row), columns, batch_size=size)

    return mapped
