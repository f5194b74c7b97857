"""Compiles dtjax's programs for an H100 on a machine without one, for their launches and memory.

pip install --target DIR --no-deps jax-cuda13-pjrt==V jax-cuda13-plugin==V  # V is jax's version
PYTHONPATH=DIR JAX_PLATFORMS=cpu python -m experiments.h100 [PATTERN ...]

It needs `ptxas`. Nothing is tuned or run, so this says nothing of time.
"""

import fnmatch
import functools
import json
import re
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import dtjax
from dtjax.bench import measure
from dtjax.data.noise import box, noise
from dtjax.envs import catalog
from dtjax.evaluation.compiled import Program
from dtjax.evaluation.step import blank, decide
from dtjax.runtime import hardware
from dtjax.training.engine import Engine
from experiments import record

MEMORY = 84_942_979_072
_ALLOWED = 0.75  # of it, which is what JAX takes
_CARD = {
    "core_count": 132, "fpus_per_core": 128, "clock_rate_ghz": 1.98, "threads_per_warp": 32,
    "threads_per_block_limit": 1024, "threads_per_core_limit": 2048,
    "registers_per_core_limit": 65536, "registers_per_block_limit": 65536,
    "shared_memory_per_block": 49152, "shared_memory_per_block_optin": 232448,
    "shared_memory_per_core": 233472, "l2_cache_size": 50 << 20, "device_memory_size": MEMORY,
    "memory_bandwidth": 3_352_320_000_000, "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535, "block_dim_limit_z": 65535,
}  # fmt: skip
_KERNELS = ("fusion", "custom-call", "copy", "copy-start", "sort")


def _compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = (
        f"gpu_device_info {{ {card} cuda_compute_capability {{ major: 9 }} }} "
        'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } '
        'device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    (device,) = topologies.get_topology_desc(
        "", "cuda", target_config=target, topology="1x1x1"
    ).devices
    there = jax.sharding.make_single_device_sharding(device)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there), arguments
    )
    return jax.jit(function).lower(*shapes).compile()


def launches(text: str) -> int:
    """A loop counts by its trips, or once if the compiler does not know them."""
    bodies: dict[str, list[str]] = {}
    for line in text.splitlines():
        if opened := re.match(r"(ENTRY )?%?([\w.-]+) \(.*\{$", line):
            bodies["ENTRY" if opened[1] else opened[2]] = body = []
        elif bodies:
            body.append(line)

    def of(name: str) -> int:
        total = 0
        for line in bodies[name.strip(" %")]:
            if loop := re.search(r" while\(.*body=([%\w.-]+)", line):
                trips = re.search(r'"known_trip_count":(\{.*?\})', line)
                total += of(loop[1]) * (int(json.loads(trips[1]).get("n", 0)) if trips else 1)
            elif called := re.search(
                r" call\(.*to_apply=([%\w.-]+)|branch_computations=\{(.*?)\}", line
            ):
                total += max(map(of, (called[1] or called[2]).split(",")))
            else:
                total += any(f" {kind}(" in line for kind in _KERNELS)
        return total

    return of("ENTRY")


def _data(shape: str = "hopper") -> dtjax.Trajectories:
    return noise(*map(box, measure.SHAPES[shape]), 2, 200)


def _returns() -> Any:
    return _compiled(dtjax.returns_to_go, np.zeros(10**6, np.float32), np.zeros(10**6, bool))


def _decision(config: Any, **search: int) -> Any:
    policy = measure.untrained(config, _data()).policy(**search)
    return _compiled(decide, policy, *blank(policy, ()))


def _update(config: Any, shape: str) -> Any:
    data = _data(shape)
    engine = Engine(config.learner.fit(config, data), data, tuple(range(10)))
    update, learner, seeds = engine._update, engine._learner, engine._seeds
    params = jax.eval_shape(update.first_params, learner, engine._data, seeds)
    state = update.first_state(
        params, jax.eval_shape(update.measure, learner, params, engine._batch)
    )
    return _compiled(update.apply, learner, state, engine._batch, seeds, *np.int32([0, 9]))


def _on_mjx() -> Any:
    policy = measure.untrained(dtjax.TT(), _data()).policy()
    env: Any = catalog.jax_form(dtjax.Task("Hopper-v5"), with_mjx=True)
    policies = jax.tree.map(lambda leaf: np.stack([leaf] * 10), policy)
    return _compiled(Program(env, 10), policies, np.arange(100, dtype=np.uint32))


_PRESETS = {
    "DT": dtjax.DT(),
    "TT": dtjax.TT(),
    "Paper-size DT": dtjax.DT.paper(),
    "Paper-size TT": dtjax.TT.paper(),
}
PROGRAMS: dict[str, Callable[[], Any]] = {
    "Returns-to-go of a million steps": _returns,
    "DT, action": lambda: _decision(dtjax.DT()),
    "TT, decision": lambda: _decision(dtjax.TT()),
    "TT by returns, decision": lambda: _decision(dtjax.TT(advantage=False)),
    **{
        f"{name}, update of 10 seeds at {shape.capitalize()}'s shape": functools.partial(
            _update, config, shape
        )
        for shape in ("hopper", "humanoid")
        for name, config in _PRESETS.items()
    },
    "TT, step of 10 seeds in 100 MJX episodes": _on_mjx,
}


def _measure(build: Callable[[], Any]) -> dict[str, Any]:
    program = build()
    used = program.memory_analysis()
    peak = used.temp_size_in_bytes + used.argument_size_in_bytes + used.output_size_in_bytes
    return {"launches": launches(program.as_text()), "peak_mb": peak / 1e6}


def main(patterns: list[str]) -> None:
    for name, build in PROGRAMS.items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns or ["*"]):
            card = {"on_cpu": lambda: False, "device_memory": lambda: int(_ALLOWED * MEMORY)}
            record.once(
                "h100",
                name,
                mock.patch.multiple(hardware, **card)(functools.partial(_measure, build)),
            )


if __name__ == "__main__":
    main(sys.argv[1:])
