"""What a benchmark ran on, and how much arithmetic a program does."""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params

from dtjax.runs.description import versions
from dtjax.runtime.hardware import device_name, matrix_gflops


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
