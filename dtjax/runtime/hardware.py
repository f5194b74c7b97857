"""What the machine has, and how much work of a given size suits it."""

import functools
import math
import os
import platform
import re
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import psutil

from dtjax.runtime import container

_CACHE_BYTES = 2 << 20  # of a core
_MOST_EPISODES = 4096  # at once on an accelerator; more make it no faster


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cores() -> int:
    return math.ceil(min(os.process_cpu_count() or 1, container.cores()))


@functools.cache
def _cpu_description() -> str:
    """Its name and instruction sets, on Linux."""
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""


def device_name() -> str:
    if not on_cpu():
        return f"{jax.local_device_count()} x {jax.devices()[0].device_kind}"
    text = _cpu_description()
    model = re.search(r"model name\s*: (.*)", text)
    name = model[1] if model else platform.processor() or platform.machine()
    # Virtual machines give many generations of a processor one name.
    vectors = " (AVX-512)" if "avx512f" in text else " (AVX2)" * ("avx2" in text)
    return f"{name}{vectors}, {cores()} cores"


def host_memory() -> int:
    return int(min(_installed_memory(), container.memory()))


@functools.cache
def _installed_memory() -> float:
    """Or less, under `ulimit -d`."""
    limited = hasattr(psutil, "RLIMIT_DATA") and psutil.Process().rlimit(psutil.RLIMIT_DATA)[0]
    return float(min(psutil.virtual_memory().total, limited if limited > 0 else math.inf))


def device_memory() -> int:
    return int((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host_memory()))


def decision_memory() -> int:
    """What all decisions that are made at once may use."""
    return device_memory() // 2


def must_stream(data_bytes: int) -> bool:
    """Whether training data is too large to stay on the device."""
    return not on_cpu() and data_bytes > device_memory() // 2


def prefers_compiled_physics() -> bool:
    """On a CPU, MJX is many times slower than MuJoCo."""
    return not on_cpu()


def side_by_side(working_bytes: int, wanted: int = _MOST_EPISODES) -> int:
    """How many episodes to decide on at once: what fits a CPU's cache or an accelerator's memory.

    On a CPU this never depends on the number `wanted`, so neither does any episode's rounding.
    """
    if not on_cpu():
        return max(1, min(device_memory() // 8 // working_bytes, wanted, _MOST_EPISODES))
    # Rows left over from a product's last whole tile are rounded differently from the others.
    whole_tiles = 32 if "avx512f" in _cpu_description() else 24
    fits = _CACHE_BYTES // working_bytes
    return whole_tiles if fits >= 12 else max(1, fits)


def _product(left: Any, right: Any) -> Any:
    return jnp.matmul(left, right, precision="highest")


@functools.cache
def matrix_gflops() -> float:
    """The best of several large float32 products."""
    side = 1024 if on_cpu() else 8192
    matrix, multiply, seconds = jnp.ones((side, side), jnp.float32), jax.jit(_product), []
    for _ in range(20):
        start = time.perf_counter()
        multiply(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds) / 1e9
