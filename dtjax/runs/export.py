"""`dtjax.export`: a whole policy as `jax.export` functions, checked before it is kept."""

import hashlib
import json
import warnings
from typing import Any

import jax
import numpy as np

from dtjax.base import Policy, TrainedPolicy
from dtjax.console import DtjaxWarning
from dtjax.errors import DtjaxError
from dtjax.evaluation.actor import Actor
from dtjax.evaluation.exported import FORMAT
from dtjax.evaluation.step import takes_masks
from dtjax.folders import PathLike, as_path, check_unused, new_folder
from dtjax.runtime import compiler
from dtjax.runtime.numerics import GENERATOR, exactly
from dtjax.runtime.team import meanwhile
from dtjax.trees import Tree

PLATFORMS = ("cpu", "cuda", "tpu")
_CHECKED_STEPS, _TOLERANCE = 24, 1e-4


@exactly
def export(policy: Policy, out: PathLike) -> float:
    """Writes the folder `out`. Returns its largest difference from the live policy's actions."""
    check_unused(as_path(out))
    live, space = meanwhile(Actor(policy).warm_up), policy.observation_space
    policy, structure = jax.device_put(policy), jax.tree.structure(jax.eval_shape(policy.init))

    def init() -> list[Tree]:
        return jax.tree.leaves(policy.init())

    def act(state: list[Tree], observation: Tree, reward: Tree, key: Tree, *mask: Tree) -> Tree:
        key = jax.random.wrap_key_data(key, impl=GENERATOR)
        action, after, info = policy.act(
            jax.tree.unflatten(structure, state), observation, reward, key, *mask
        )
        return (
            action,
            jax.tree.leaves(after),
            dict(info._asdict() if hasattr(info, "_asdict") else info or ()),
        )

    example = (
        jax.eval_shape(init),
        space.assemble(space.zeros()),
        np.float32(0),
        np.zeros(2, np.uint32),
    )
    serialised = {"init": _serialise(init), "act": _serialise(act, *example)}
    actions, scaling = policy.action_space, getattr(policy, "scaling", None)
    if takes_masks(policy):
        serialised["masked"] = _serialise(act, *example, np.ones(sum(actions.choices), bool))
    if amend := getattr(policy, "amend", None):
        serialised["amend"] = _serialise(
            lambda state, taken: jax.tree.leaves(
                amend(jax.tree.unflatten(structure, state), taken)
            ),
            example[0],
            np.zeros(actions.columns, np.float32),
        )
    about = {
        "format": FORMAT,
        "jax": jax.__version__,
        "platforms": PLATFORMS,
        "observation_space": space.to_json(),
        "action_space": actions.to_json(),
        "scaling": scaling and {name: np.asarray(x).tolist() for name, x in vars(scaling).items()},
        "compiler_options": compiler.options("small"),
        "sha256": {name: hashlib.sha256(blob).hexdigest() for name, blob in serialised.items()},
    }
    with new_folder(as_path(out)) as folder:
        (folder / "policy.json").write_text(json.dumps(about, indent=1), encoding="utf-8")
        for name, blob in serialised.items():
            (folder / f"{name}.jaxexport").write_bytes(blob)
        exported = Actor.load(folder).warm_up()
        difference = _largest_difference(policy, live.result(), exported)
        if not difference <= _TOLERANCE:
            raise DtjaxError(
                f"The export's actions differ from the live policy's by {difference:.2g}, "
                "so nothing was written; check that any scoring function is pure."
            )
    return difference


def _serialise(function: Any, *example: Tree) -> bytearray:
    """Without source locations, which would give away the user's file paths."""
    option = "jax_traceback_in_locations_limit"
    before = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        return jax.export.export(jax.jit(function), platforms=PLATFORMS)(*example).serialize()
    finally:
        jax.config.update(option, before)


def _largest_difference(policy: Policy, live: Actor, exported: Actor) -> float:
    """Over made-up observations on the scale of the data."""
    rng, space, differences = np.random.default_rng(0), policy.observation_space, []
    scaling = policy.scaling if isinstance(policy, TrainedPolicy) else None
    mean, deviation = (scaling.mean, scaling.deviation) if scaling else (0, 1)
    for _ in range(_CHECKED_STEPS):
        vector = np.asarray(mean + deviation * rng.normal(size=space.columns), np.float32)
        choices = np.array(space.choices, np.float32)
        vector = np.where(choices > 0, np.floor(choices * rng.random(space.columns)), vector)
        leaves = [
            rng.integers(256, size=field.shape, dtype=np.uint8) if field.kind == "image" else leaf
            for field, leaf in zip(space.fields, space.leaves(space.raw(vector)), strict=True)
        ]
        step = space.assemble(leaves), rng.normal()
        with warnings.catch_warnings(action="ignore", category=DtjaxWarning):  # of the data's range
            ours, theirs = (
                policy.action_space.flatten(a.act(*step)).vector for a in (live, exported)
            )
        differences.append(np.abs(ours - theirs).max())
    return float(np.max(differences))
