"""Compiles whole programs with the options that suit them.

XLA promises none of these options, so each is tried first and left out if it is refused.
"""

import functools
import os
from collections.abc import Callable
from typing import Any, Literal

import jax

from dtjax.folders import cache_folder
from dtjax.runtime import hardware

Kind = Literal["large", "small", "once"]  # of program
# `experiments/shortcuts.py` times what each option gains.
CPU_OPTIONS: dict[str, dict[str, Any]] = {
    "large": {},
    # With few rows, as in planning, Eigen's products beat those of XLA's default CPU library, and
    # a reduction is faster as one vectorised loop than as a tree.
    "small": {
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_disable_hlo_passes": "tree_reduction_rewriter",
        "xla_cpu_prefer_vector_width": 512,  # a twentieth of the paper-size TT's plan
    },
    # For what runs only a few times, compiling well would cost more than it saves.
    "once": {"xla_backend_optimization_level": 0},
    # Added where each core is a device, and so has work of its own.
    "shared": {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
}
# XLA kills a process whose devices wait 40 s for each other, as on a busy or paused machine.
_PATIENCE = {
    f"xla_cpu_collective_call_{limit}_seconds": 7 * 24 * 3600
    for limit in ("warn_stuck", "terminate_timeout")
}
_CACHE_BYTES = 1 << 30
# On an H100, tuning kernels is most of compiling, which what runs a few times never earns back.
_UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


@functools.cache
def _understood(option: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={option: value})()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def options(kind: Kind, cores_meet: bool = False) -> dict[str, Any]:
    """`cores_meet`: several cores run the program, and wait for each other's results."""
    wanted = CPU_OPTIONS[kind] if hardware.on_cpu() else _UNTUNED if kind == "once" else {}
    wanted = wanted | (CPU_OPTIONS["shared"] | _PATIENCE if cores_meet else {})
    return dict(item for item in wanted.items() if _understood(*item))


def jit(
    function: Callable[..., Any], kind: Kind = "large", cores_meet: bool = False, **keywords: Any
) -> Any:
    """`jax.jit` for a whole program, tuned for the device."""
    return jax.jit(function, compiler_options=options(kind, cores_meet), **keywords)


def keep_compiled_programs() -> None:
    """A second command then starts seconds sooner. JAX_ENABLE_COMPILATION_CACHE=0 opts out."""
    folder = cache_folder()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and os.access(
        next(p for p in folder.parents if p.exists()), os.W_OK
    ):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
