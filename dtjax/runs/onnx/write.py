"""Writes a policy's ONNX file, once onnxruntime has been seen to act as the policy does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dtjax.base import Policy
from dtjax.errors import require
from dtjax.evaluation.actor import Actor
from dtjax.evaluation.step import step_key
from dtjax.folders import new_file
from dtjax.runs import agreement
from dtjax.runs.onnx.convert import convert
from dtjax.runs.onnx.step import Step, as_noise, port


class OnnxActor:
    """An `Actor` of one episode, with the same draws, on an ONNX file."""

    def __init__(self, path: Path, step: Step, seed: int = 0) -> None:
        runtime = require("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # idle ones spin, and would take turns with JAX's
        self._session = runtime.InferenceSession(path, options)
        self._step, self._inputs, self._seed, self._count = step, step.inputs, seed, 0

    def act(self, observation: Any, reward: float = 0.0) -> Any:
        seen, actions = self._step.policy.observation_space, self._step.policy.action_space
        for field, leaf in zip(seen.fields, seen.leaves(observation), strict=True):
            kind = float if field.origin else field.dtype
            self._inputs[port("observation", field)] = field.numbers(leaf).astype(kind)
        self._inputs["reward"] = np.array(reward, np.float32)
        self._inputs["noise"] = as_noise(step_key(self._seed, self._count))
        given = {each.name: self._inputs[each.name] for each in self._session.get_inputs()}
        *action, self._inputs["state"] = self._session.run(None, given)
        self._count += 1
        return actions.decoded(actions.assemble(action))


def write_onnx(policy: Policy, path: Path, extras: Sequence[str]) -> float:
    """Returns the largest difference from the live policy's actions."""
    require("jax2onnx", "onnx")
    step = Step(policy, extras)
    with new_file(path) as scratch:
        # Nothing may compile meanwhile, as the converter patches jax.numpy for every thread.
        scratch.write_bytes(convert(step).SerializeToString())
        return agreement.check(policy, Actor(policy), OnnxActor(scratch, step), ties=True)
