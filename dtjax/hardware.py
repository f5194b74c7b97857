"""What depends on the device: compiler options, memory, and how much work to run side by side."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeVar

import jax
import psutil

_Value = TypeVar("_Value")
Kind = Literal["large", "small", "brief", "once"]  # of program
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
_QUICK_EMITTERS = {"xla_cpu_use_fusion_emitters": False}  # compiles sooner, runs a little slower
_CPU_OPTIONS: dict[Kind, dict[str, Any]] = {
    "large": _WIDE_VECTORS,
    # With few rows, as in acting, Eigen's products beat those of XLA's default CPU library, and a
    # reduction is faster as one vectorised loop than as a tree.
    "small": {
        **_WIDE_VECTORS,
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_disable_hlo_passes": "tree_reduction_rewriter",
    },
    # For what runs for seconds, or a few times, compiling well would cost more than it saves.
    "brief": _WIDE_VECTORS | _QUICK_EMITTERS | {"xla_llvm_disable_expensive_passes": True},
    "once": _QUICK_EMITTERS | {"xla_backend_optimization_level": 0},
}
_WEEK = 7 * 24 * 3600
_DEVICE_PER_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the other cores have their own work
    # XLA kills a process whose devices wait 40 s for each other, as on a busy or paused machine.
    "xla_cpu_collective_call_warn_stuck_seconds": _WEEK,
    "xla_cpu_collective_call_terminate_timeout_seconds": _WEEK,
}
_MOST_CORES = 8  # that work alone, each on a copy of the weights; large products use every core
_CPU_CACHE_BYTES = 2 << 20
_CORE_BYTES = 1 << 20  # of decisions; fewer are done before another core has woken
_ONE_THREAD = 1 << 20  # multiplications; Eigen shares a larger product among its threads
_POLL_SECONDS = 5e-4


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def largest_divisor(number: int, at_most: int) -> int:
    return max(d for d in range(1, max(1, min(number, at_most)) + 1) if number % d == 0)


def search_memory() -> int:
    """What all searches that run at once may use."""
    return device_memory() // 2


def workers(working_bytes: int = 1) -> int:
    """How many cores may each work alone. XLA spreads a small model's kernels over them poorly."""
    return max(1, min(cores(), _MOST_CORES, search_memory() // working_bytes))


def divisible_cores(working_bytes: int = 1) -> int:
    """The workers among which to divide rows, where JAX's own devices do not."""
    return workers(working_bytes) if on_cpu() and jax.device_count() == 1 else 1


@functools.cache
def cores_as_devices(count: int) -> list[Any]:
    """Of a client of our own, so that the user's JAX keeps its one device. None below two."""
    if count > 1:
        # jaxlib does not promise to keep this function, and it only affects speed.
        with contextlib.suppress(ImportError, TypeError):
            from jaxlib.xla_client import make_cpu_client

            client: Any = make_cpu_client(num_devices=count)
            return list(client.devices())
    return []


def mean_over_devices(value: Any) -> Any:
    """Among those that share the rows of a batch. Elsewhere it changes nothing."""
    return jax.lax.pmean(value, jax.sharding.get_abstract_mesh().manual_axes)


@functools.cache
def cpu_description() -> str:
    """Its name and instruction sets, on Linux."""
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""


def host_memory() -> int:
    return int(psutil.virtual_memory().total)


def device_memory() -> int:
    return int((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host_memory()))


def side_by_side(working_bytes: int) -> int:
    """How many episodes to decide on at once: what fits a CPU's cache or an accelerator's memory.

    This never depends on the number of episodes, so neither does any episode's rounding.
    """
    if not on_cpu():
        return max(1, min(device_memory() // 8 // working_bytes, 256))
    # Rows left over from a product's last whole tile are rounded differently from the others.
    whole_tiles = 32 if "avx512f" in cpu_description() else 24
    fits = _CPU_CACHE_BYTES // working_bytes
    return whole_tiles if fits >= 12 else max(1, fits)


def cores_for_episodes(count: int, working_bytes: int) -> list[Any]:
    """Devices that each decide for an equal share of `count` episodes, if that is worthwhile."""
    worthwhile = min(divisible_cores(working_bytes), count * working_bytes // _CORE_BYTES)
    return cores_as_devices(largest_divisor(count, worthwhile))


def product_parts(multiplications: int) -> int:
    """Into how many a product is best cut. Waking a thread costs more than a few small parts."""
    parts = math.ceil(multiplications / _ONE_THREAD)
    return parts if on_cpu() and 1 < parts <= 4 else 1


def await_briefly(array: Any) -> None:
    """Polls for a result that is nearly due, as waking from a blocking wait takes 20 µs."""
    end = time.perf_counter() + _POLL_SECONDS
    while hasattr(os, "sched_yield") and not array.is_ready() and time.perf_counter() < end:
        os.sched_yield()


def meanwhile(function: Callable[..., _Value], *arguments: Any) -> Future[_Value]:
    """Starts work on another thread. Much of a compilation uses one core, so two overlap well."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future


@functools.cache
def _understood(option: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={option: value})()
    except jax.errors.JaxRuntimeError:  # XLA may drop an option, and they only affect speed
        return False
    return True


def compiler_options(kind: Kind, per_core: bool = False) -> dict[str, Any]:
    wanted = _CPU_OPTIONS[kind] | (_DEVICE_PER_CORE if per_core else {})
    return dict(item for item in wanted.items() if on_cpu() and _understood(*item))


def jit(
    function: Callable[..., Any], kind: Kind = "large", per_core: bool = False, **options: Any
) -> Any:
    """`jax.jit` for a whole program, tuned for the device. `per_core`: several cores run it."""
    return jax.jit(function, compiler_options=compiler_options(kind, per_core), **options)
