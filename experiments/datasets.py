"""The experiments' data sets, built on first use under runs/data.

python -m experiments.datasets

Replicas need D4RL's `*_medium-v2.hdf5` files, whole or cut short, for the policies stored in them:
set DTJAX_REFERENCE_DATA to the folder that holds them under `d4rl/`. To use the real data instead
of replicas, set DTJAX_D4RL to the folder of the whole files.
"""

import os
from pathlib import Path

import dtjax
from experiments.record import WORK

REPLICAS = ("hopper-medium", "walker2d-medium", "halfcheetah-medium")
BUILT_IN = (
    "maze",
    "key-door",
    "key-door-pixels",
    "pointmaze-umaze",
    "pointmaze-medium",
    "pointmaze-large",
)


def reference(name: str) -> Path:
    if "DTJAX_REFERENCE_DATA" not in os.environ:
        raise SystemExit(f"Set DTJAX_REFERENCE_DATA to the folder that holds {name}.")
    return Path(os.environ["DTJAX_REFERENCE_DATA"], name)


def is_replica(name: str) -> bool:
    return name in REPLICAS and "DTJAX_D4RL" not in os.environ


def dataset(name: str) -> Path:
    if name == "cartpole":
        return reference("d3rlpy/cartpole_v1.1.0.h5")
    file, folder = f"{name.replace('-', '_', 1)}-v2.hdf5", WORK / "data" / name
    if name in REPLICAS and not is_replica(name):
        return Path(os.environ["DTJAX_D4RL"], file)
    if not folder.exists():
        dtjax.collect(reference(f"d4rl/{file}") if name in REPLICAS else name, folder)
    return folder


if __name__ == "__main__":
    for each in BUILT_IN + REPLICAS:
        print(dataset(each))
