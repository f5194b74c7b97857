"""Turns a `Step` into an ONNX model, with jax2onnx."""

import json
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError, first_line, require
from dtjax.runs.onnx.step import Step, port
from dtjax.runtime.numerics import exactly

FORMAT = 1
_ONLY_ERRORS = 3  # of onnxruntime's log
_OPSET, _OPSET_WITH_BIT_CASTS = 21, 26  # random draws and beam search need those


@exactly
def convert(step: Step) -> Any:
    """The `ModelProto`. It has a `noise` input only if the policy draws anything."""
    examples, program = _traced(step)
    to_onnx = require("jax2onnx", "onnx").to_onnx
    try:
        model = to_onnx(
            core.jaxpr_as_fun(program),
            list(examples.values()),
            model_name="policy",
            opset=_OPSET_WITH_BIT_CASTS if "bitcast" in str(program.jaxpr) else _OPSET,
            input_names=list(examples),
            output_names=step.outputs,
            prng_mode="threefry",
        )
    except Exception as error:  # the converter has no error type of its own
        raise DtjaxError(
            f"This policy cannot be written as ONNX ({first_line(error)}); "
            "export it to a folder instead."
        ) from error
    onnx, policy = require("onnx", "onnx"), step.policy
    _mend_scatters(model.graph)
    for field in policy.observation_space.fields:
        if field.origin:
            _take_doubles(onnx, model.graph, port("observation", field))
    about = _described("observation", policy.observation_space) | _described(
        "action", policy.action_space
    )
    onnx.helper.set_model_props(model, about | {"format": str(FORMAT)})
    return _folded(model)


def _traced(step: Step) -> tuple[dict[str, np.ndarray], core.ClosedJaxpr]:
    """Without what no output needs. The converter would trace with patched functions."""
    examples = step.inputs

    def flat(*inputs: Any) -> Any:
        return step(dict(zip(examples, inputs, strict=True)))

    with jax.disable_jit():  # which unrolls scans, whose ONNX loops come out with wrong shapes
        whole = jax.make_jaxpr(flat)(*examples.values())
    kept = [name != "noise" for name in examples]
    jaxpr, used = partial_eval.dce_jaxpr(whole.jaxpr, [True] * len(step.outputs), kept)
    inputs = {name: examples[name] for name, is_used in zip(examples, used, strict=True) if is_used}
    return inputs, core.ClosedJaxpr(jaxpr, whole.consts)


def _mend_scatters(graph: Any) -> None:
    """The converter gives TensorScatter a mode that ONNX does not define."""
    for node in graph.node:
        for attribute in node.attribute:
            _mend_scatters(attribute.g)
            if (node.op_type, attribute.s) == ("TensorScatter", b"none"):
                attribute.s = b"linear"


def _folded(model: Any) -> Any:
    """With its constants folded, which halves the graph. The basic level adds no own operators."""
    onnx, runtime = require("onnx", "onnx"), require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = _ONLY_ERRORS
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        runtime.InferenceSession(model.SerializeToString(), options)
        folded = onnx.load(options.optimized_model_filepath)
    folded.ClearField("opset_import")  # onnxruntime lists every domain that it knows
    folded.opset_import.extend(model.opset_import)
    return folded


def _take_doubles(onnx: Any, graph: Any, name: str) -> None:
    """Makes an input float64, and does what `Field.sent` does, which JAX would do in float32."""
    node, kinds = onnx.helper.make_node, onnx.TensorProto
    axis, whole, rounded, wide, lost, rest, pair = (f"{name}:{index}" for index in range(7))
    for each in graph.node:
        each.input[:] = [pair if source == name else source for source in each.input]
    first = [
        node("Constant", [], [axis], value_ints=[-1]),
        node("Unsqueeze", [name, axis], [whole]),
        node("Cast", [whole], [rounded], to=kinds.FLOAT),
        node("Cast", [rounded], [wide], to=kinds.DOUBLE),
        node("Sub", [whole, wide], [lost]),
        node("Cast", [lost], [rest], to=kinds.FLOAT),
        node("Concat", [rounded, rest], [pair], axis=-1),
    ]
    for index, each in enumerate(first):
        graph.node.insert(index, each)
    (tensor,) = (each.type.tensor_type for each in graph.input if each.name == name)
    tensor.elem_type = kinds.DOUBLE
    del tensor.shape.dim[-1]


def _described(whole: str, space: Space) -> dict[str, str]:
    return {
        f"{whole}_columns": json.dumps(space.column_names(whole)),
        f"{whole}_values": json.dumps(space.values),
    }
