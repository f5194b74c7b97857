"""`dtjax.export`: a policy as `jax.export` functions or as ONNX, checked before it is kept."""

import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dtjax.base import Policy
from dtjax.errors import DtjaxError
from dtjax.evaluation.actor import Actor
from dtjax.evaluation.exported import FORMAT, file_of
from dtjax.evaluation.plain import to_plain
from dtjax.evaluation.step import takes_masks
from dtjax.folders import PathLike, as_path, check_unused, new_folder
from dtjax.runs import agreement
from dtjax.runs.onnx.write import write_onnx
from dtjax.runtime import compiler
from dtjax.runtime.numerics import GENERATOR, exactly
from dtjax.runtime.team import meanwhile
from dtjax.trees import Tree

PLATFORMS = ("cpu", "cuda", "tpu")


def export(policy: Policy, out: PathLike, inputs: Sequence[str] = ()) -> float:
    """Writes a policy for deployment, and returns its largest difference from the live one.

    Args:
        out: A file that ends in `.onnx`, or else a folder for `Actor.load`.
        inputs: Which of "mask" and "taken" an ONNX file also takes. A folder always takes both.
    """
    if not isinstance(policy, Policy):
        raise DtjaxError("An export holds one policy, as from agent.policy(seed=0).")
    check_unused(path := as_path(out))
    if path.suffix.lower() == ".onnx":
        return write_onnx(policy, path, [inputs] if isinstance(inputs, str) else inputs)
    return _write_folder(policy, path)


def _write_folder(policy: Policy, path: Path) -> float:
    live, space = meanwhile(Actor(policy).warm_up), policy.observation_space
    policy, structure = (
        jax.device_put(policy),
        jax.tree.structure(exactly(jax.eval_shape)(policy.init)),
    )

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
        exactly(jax.eval_shape)(init),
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
    described, arrays = to_plain(policy) or (None, {})
    if described:
        np.savez(weights := io.BytesIO(), allow_pickle=False, **arrays)
        serialised["weights"] = bytearray(weights.getvalue())
    about = {
        "format": FORMAT,
        "jax": jax.__version__,
        "platforms": PLATFORMS,
        "observation_space": space.to_json(),
        "action_space": actions.to_json(),
        "scaling": scaling and {name: np.asarray(x).tolist() for name, x in vars(scaling).items()},
        "compiler_options": compiler.options("small"),
        "plain": described,
        "sha256": {name: hashlib.sha256(blob).hexdigest() for name, blob in serialised.items()},
    }
    with new_folder(path) as folder:
        (folder / "policy.json").write_text(json.dumps(about, indent=1), encoding="utf-8")
        for name, blob in serialised.items():
            (folder / file_of(name)).write_bytes(blob)
        return agreement.check(policy, live.result(), Actor.load(folder).warm_up())


@exactly
def _serialise(function: Any, *example: Tree) -> bytearray:
    """Without source locations, which would give away the user's file paths."""
    option = "jax_traceback_in_locations_limit"
    before = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        return jax.export.export(jax.jit(function), platforms=PLATFORMS)(*example).serialize()
    finally:
        jax.config.update(option, before)
