"""What a benchmark ran on, and how much arithmetic a program does."""

import functools
import math
import platform
import re
import time
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from dtjax import hardware
from dtjax.io.runs import versions


def device_name() -> str:
    if not hardware.on_cpu():
        return f"{jax.local_device_count()} x {jax.devices()[0].device_kind}"
    text = hardware.cpu_description()
    model = re.search(r"model name\s*: (.*)", text)
    name = model[1] if model else platform.processor() or platform.machine()
    # Virtual machines give many generations of a processor one name.
    vectors = " (AVX-512)" if "avx512f" in text else " (AVX2)" * ("avx2" in text)
    return f"{name}{vectors}, {hardware.cores()} cores"


@functools.cache
def matrix_gflops() -> float:
    """The best of several large float32 products."""
    side = 1024 if hardware.on_cpu() else 8192
    matrix, multiply, seconds = jnp.ones((side, side)), hardware.jit(jnp.matmul), []
    for _ in range(20):
        start = time.perf_counter()
        multiply(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds) / 1e9


def describe() -> dict[str, Any]:
    return {
        "device": device_name(),
        "matrix_gflops": round(matrix_gflops()),
        "versions": versions(),
    }


def matrix_flops(jaxpr: Any) -> int:
    """In matrix products. XLA's own count takes a scan's body once, whatever its length."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * equation.outvars[0].aval.size
        inner = sum(map(matrix_flops, jaxprs_in_params(equation.params)))
        total += inner * (equation.params["length"] if equation.primitive.name == "scan" else 1)
    return total
