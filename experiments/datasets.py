"""The experiments' data sets, built on first use under runs/data.

python -m experiments.datasets

Replicas need the policies that log them. Set DTJAX_REFERENCE_DATA to a folder that holds D4RL's
`*_medium-v2.hdf5` files, whole or cut short, under `d4rl/`, and Berkeley CS285's Hopper expert as
`policies/hopper_expert.npz`. To use the real data instead of replicas, set DTJAX_D4RL to the folder
of D4RL's whole files.
"""

import functools
import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import dtjax
from dtjax.envs.catalog import d4rl_task
from dtjax.tasks.behaviours import GaussianMLP
from dtjax.tasks.collect import Recipe
from experiments.record import WORK

REPLICAS = ("hopper-medium", "walker2d-medium", "halfcheetah-medium", "hopper-expert")
MIXTURES = {"hopper-medium-expert": ("hopper-medium", "hopper-expert")}
BUILT_IN = (
    "maze",
    "key-door",
    "key-door-pixels",
    "pointmaze-umaze",
    "pointmaze-medium",
    "pointmaze-large",
    "pointmaze-rooms",
    "pointmaze-halls",
)


def reference(name: str) -> Path:
    if "DTJAX_REFERENCE_DATA" not in os.environ:
        raise SystemExit(f"Set DTJAX_REFERENCE_DATA to the folder that holds {name}.")
    return Path(os.environ["DTJAX_REFERENCE_DATA"], name)


def is_replica(name: str) -> bool:
    return name in (*REPLICAS, *MIXTURES) and "DTJAX_D4RL" not in os.environ


def _hopper_expert() -> Recipe:
    """Not D4RL's expert, but one of about the same return."""
    with np.load(reference("policies/hopper_expert.npz")) as stored:
        layers = [(stored[f"w{n}"], stored[f"b{n}"]) for n in ("0", "1", "_mean", "_log_std")]
        weight = layers[0][0] / stored["obs_std"][:, None]
        layers[0] = weight, layers[0][1] - stored["obs_mean"] @ weight
    clip = functools.partial(jnp.clip, min=-1, max=1)
    return Recipe(
        d4rl_task("Hopper"),
        lambda seen, done, _: GaussianMLP(seen, done, layers, jnp.tanh, clip),
        1_000_000,
    )


def dataset(name: str) -> Path:
    if name == "cartpole":
        return reference("d3rlpy/cartpole_v1.1.0.h5")
    file, folder = f"{name.replace('-', '_', 1)}-v2.hdf5", WORK / "data" / name
    if name in REPLICAS and not is_replica(name):
        return Path(os.environ["DTJAX_D4RL"], file)
    if not folder.exists():
        if name == "hopper-expert":
            dtjax.collect(_hopper_expert(), folder, seed=1)
        else:
            dtjax.collect(reference(f"d4rl/{file}") if name in REPLICAS else name, folder)
    return folder


def sources(name: str) -> list[Path]:
    """The sets that `dtjax.load` joins into this one."""
    return [dataset(part) for part in MIXTURES.get(name, [name])]


if __name__ == "__main__":
    for each in BUILT_IN + REPLICAS:
        print(dataset(each))
