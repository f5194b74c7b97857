"""Imports a Hugging Face `DecisionTransformerModel` folder, without PyTorch."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from dtjax.agents.dt.learner import DTLearner
from dtjax.agents.dt.settings import DT
from dtjax.algorithm import MAIN
from dtjax.console import tell
from dtjax.data.fields import Field
from dtjax.data.scaling import Scaling, moments
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Profile
from dtjax.envs.catalog import EnvLike, as_task
from dtjax.errors import DtjaxError, first_line, require
from dtjax.folders import PathLike, as_path
from dtjax.readers.load import load
from dtjax.runs.agent import Agent
from dtjax.runs.checkpoints import Checkpoint
from dtjax.runs.description import Run
from dtjax.trees import Tree

_ACTIVATIONS = {"relu": "relu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu", "gelu": "gelu_erf"}
_DEFAULTS = {
    "state_dim": 17, "act_dim": 4, "hidden_size": 128, "n_layer": 3, "n_head": 1,
    "action_tanh": True, "activation_function": "relu", "resid_pdrop": 0.1,
}  # fmt: skip


def import_huggingface(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    context: int | None = None,
    return_scale: float | None = None,
    action_low: ArrayLike | None = None,
    action_high: ArrayLike | None = None,
    state_mean: ArrayLike | None = None,
    state_std: ArrayLike | None = None,
    target_return: float | None = None,
    data: Any = None,
    env: EnvLike | None = None,
) -> Agent:
    """The keywords are what that format does not store. Nothing is guessed.

    Args:
        context: Steps that the model saw in training; the paper used 20.
        return_scale: What returns were divided by; the paper used 1000.
        action_low, action_high: The action bounds. A tanh's -1 and 1 stand for them.
        data: The training data, which supplies the state statistics, the target and the
            environment where those are not given.
    """
    config, tensors = _read(as_path(folder))
    task = None if env is None else as_task(env)
    returns = None if target_return is None else [target_return]
    if data is not None:
        data = load(data)
        tell(data.notes)
        measured = moments(data.observations.vector)
        state_mean = measured[0] if state_mean is None else state_mean
        state_std = measured[1] if state_std is None else state_std
        task, returns = task or data.task, returns or data.returns
    needed = {
        "--context": context, "--return-scale": return_scale, "--action-low": action_low,
        "--action-high": action_high, "--state-mean (or --data)": state_mean,
        "--state-std (or --data)": state_std, "--target-return (or --data)": returns,
    }  # fmt: skip
    if missing := [name for name, value in needed.items() if value is None]:
        raise DtjaxError(
            f"{folder} does not store how the model was trained; pass {', '.join(missing)}."
        )
    states, actions = config["state_dim"], config["act_dim"]
    statistics = {
        "mean": _numbers(state_mean, states, "state mean"),
        "deviation": _numbers(state_std, states, "state deviation"),
        "action_low": _numbers(action_low, actions, "lower action bound"),
        "action_high": _numbers(action_high, actions, "upper action bound"),
        "return_mean": np.float32(0),
        "return_deviation": _numbers(return_scale, 1, "return scale")[0],
        "return_range": np.array([-np.inf, np.inf], np.float32),
    }
    spans = (
        statistics["deviation"],
        statistics["return_deviation"],
        statistics["action_high"] - statistics["action_low"],
    )
    if not all(np.all(span > 0) for span in spans):
        raise DtjaxError(
            "Deviations and the return scale must be positive, and low bounds below high ones."
        )
    try:
        weights = _convert(tensors, config, statistics)
    except KeyError as error:
        raise DtjaxError(
            f"{folder} lacks the weight {error}; save the whole model again."
        ) from error
    settings = DT.paper(
        layers=config["n_layer"], heads=config["n_head"], width=config["hidden_size"],
        context=context,
        activation=_ACTIVATIONS[config["activation_function"]], squash=config["action_tanh"],
        dropout=config["resid_pdrop"], schedule="cosine", warmup=200,
    )  # fmt: skip
    spaces = (Space((Field((), "box", (size,)),)) for size in (states, actions))
    profile = Profile(next(spaces), next(spaces), len(weights["timesteps"]))
    scales = statistics["mean"], statistics["deviation"]
    statistics |= Scaling.unknown_ranges(*scales, profile.action_space)
    run = Run({MAIN: DTLearner(settings, profile, statistics)}, (0,), np.asarray(returns), task)
    weights = jax.tree.map(lambda leaf: np.ascontiguousarray(leaf, np.float32)[None], weights)
    agent = Agent(run, {MAIN: Checkpoint(0, weights)})
    if out is not None:
        agent.save(out)
    return agent


def _read(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    safetensors = require("safetensors.numpy", "huggingface")
    if not (folder / "model.safetensors").is_file() or not (folder / "config.json").is_file():
        raise DtjaxError(
            f"{folder} needs config.json and model.safetensors; "
            "a .bin file is a pickle and is never "
            "opened, so save the model again with save_pretrained(safe_serialization=True)."
        )
    try:
        config = _DEFAULTS | json.loads((folder / "config.json").read_text(encoding="utf-8"))
        tensors = safetensors.load_file(folder / "model.safetensors")
    except Exception as error:  # safetensors raises a type of its own
        raise DtjaxError(f"{folder} is damaged ({first_line(error)}); fetch it again.") from error
    supported: dict[str, list[Any]] = {
        "model_type": ["decision_transformer"], "activation_function": list(_ACTIVATIONS),
        "n_inner": [None, 4 * config["hidden_size"]], "layer_norm_epsilon": [1e-5],
        "scale_attn_weights": [True], "scale_attn_by_inverse_layer_idx": [False],
    }  # fmt: skip
    for name, allowed in supported.items():
        if config.get(name, allowed[0]) not in allowed:
            raise DtjaxError(
                f"{folder} has {name}={config[name]}, and dtjax can import only {allowed}."
            )
    return config, {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def _numbers(given: Any, size: int, what: str) -> np.ndarray:
    values = np.ravel(given).astype(np.float32)
    if len(values) not in (1, size) or not np.isfinite(values).all():
        raise DtjaxError(f"The {what} has {len(values)} values; pass one or {size} finite numbers.")
    return np.broadcast_to(values, size).copy()


def _convert(tensors: dict[str, np.ndarray], config: dict[str, Any], statistics: Tree) -> Tree:
    def linear(name: str) -> Tree:
        """GPT-2's layers store [in, out], and the others [out, in]."""
        weight = tensors[f"{name}.weight"]
        return {
            "kernel": weight if name.startswith("encoder") else weight.T,
            "bias": tensors[f"{name}.bias"],
        }

    def norm(name: str) -> Tree:
        return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    def block(name: str) -> Tree:
        thirds = {
            key: np.split(value, 3, axis=-1) for key, value in linear(f"{name}.attn.c_attn").items()
        }
        return {
            **{
                role: {key: parts[i] for key, parts in thirds.items()}
                for i, role in enumerate(("query", "key", "value"))
            },
            "attention_norm": norm(f"{name}.ln_1"),
            "mix": linear(f"{name}.attn.c_proj"),
            "mlp_norm": norm(f"{name}.ln_2"),
            "expand": linear(f"{name}.mlp.c_fc"),
            "contract": linear(f"{name}.mlp.c_proj"),
        }

    blocks = {f"block_{i}": block(f"encoder.h.{i}") for i in range(config["n_layer"])}
    first_norm = norm("embed_ln")
    action = linear("embed_action")
    head = linear("predict_action.0")
    first_norm["bias"] = (
        first_norm["bias"] + tensors["encoder.wpe.weight"][0]
    )  # added to every token
    if not config["action_tanh"]:  # it reads and writes raw actions, where dtjax uses [-1, 1]
        low, high = statistics["action_low"], statistics["action_high"]
        middle, half = (high + low) / 2, (high - low) / 2
        action = {
            "kernel": half[:, None] * action["kernel"],
            "bias": action["bias"] + middle @ action["kernel"],
        }
        head = {"kernel": head["kernel"] / half, "bias": (head["bias"] - middle) / half}
    return {
        "encoder": {"vector": linear("embed_state")},
        "embed_return": linear("embed_return"),
        "embed_action": action,
        "timesteps": tensors["embed_timestep.weight"],
        "norm": first_norm,
        "transformer": blocks | {"norm": norm("encoder.ln_f")},
        "head": head,
    }
