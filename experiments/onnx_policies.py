"""The suite's Hopper policies in onnxruntime, against the live ones.

python -m experiments.onnx_policies [DT] [TT]
"""

import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import dtjax
from dtjax.envs import catalog
from dtjax.runs.onnx.step import Step
from dtjax.runs.onnx.write import OnnxActor
from experiments import record, suite
from experiments.turns import in_turns, repeated

_TASK, _SEED, _EPISODES = "hopper-medium", 2, 20


def _episode(actor: OnnxActor, env: Any, seed: int, live: Any = None) -> tuple[float, float]:
    """The return, and the largest difference from `live` on the same observations."""
    observation, reward, total, over, apart = env.reset(seed=seed)[0], 0.0, 0.0, False, 0.0
    while not over:
        action = actor.act(observation, reward)
        if live:
            apart = max(apart, float(np.abs(live.act(observation, reward) - action).max()))
        observation, reward, *ends, _ = env.step(action)
        total, over = total + reward, any(ends)
    return total, apart


def _measure(name: str, path: Path) -> dict[str, Any]:
    policy = suite.policy(_TASK, name.lower(), _SEED)
    dtjax.export(policy, path)
    step, live, env = (
        Step(policy),
        dtjax.Actor(policy).warm_up(),
        catalog.make(suite.log(_TASK).task),
    )
    session = onnxruntime.InferenceSession(path)
    given = {each.name: step.inputs[each.name] for each in session.get_inputs()}
    given["observation"] = np.array(policy.scaling.mean)
    calls = lambda: live.act(given["observation"]), lambda: session.run(None, given)
    live_ms, onnx_ms = 1e3 * np.median(in_turns(list(map(repeated, calls)), 7), axis=1)
    played = [
        _episode(OnnxActor(path, step, seed), env, seed, name == "DT" and dtjax.Actor(policy))
        for seed in range(_EPISODES)
    ]
    returns, apart = zip(*played, strict=True)
    return {
        "returns": returns,
        "live_returns": record.read("suite")[f"{_TASK}/{name.lower()}/{_SEED}"]["returns"],
        "largest_difference": max(apart) if name == "DT" else None,
        "live_ms": live_ms,
        "onnx_ms": onnx_ms,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for each in sys.argv[1:] or ["DT", "TT"]:
            record.once(
                "onnx", each, functools.partial(_measure, each, Path(folder, f"{each}.onnx"))
            )
