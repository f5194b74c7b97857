"""Checks and times dtjax on the device that JAX finds. It needs neither Minari nor MuJoCo.

python -m experiments.device [agreement] [scores] [speed]

Each part takes under ten minutes, and adds to results/device.json under the device's name.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import dtjax
from dtjax.bench import measure
from dtjax.data.noise import box, noise
from dtjax.runtime.hardware import device_name
from experiments import record

_BRIEF = {"steps": 20, "batch_size": 32}
COMPARED = {
    "DT": dtjax.DT(**_BRIEF),
    "TT": dtjax.TT(**_BRIEF),
    "Paper-size TT": dtjax.TT.paper(**_BRIEF),
}
_DECISIONS = 100


def _once(name: str, work: Callable[[], dict[str, Any]]) -> None:
    record.once("device", f"{name}/{device_name()}", work)


def _hopper_shaped() -> dtjax.Trajectories:
    return noise(*map(box, measure.SHAPES["hopper"]))


def _actions(run: Path) -> np.ndarray:
    """Told the logged action each time, so that one other choice changes no later history."""
    agent, data = dtjax.restore(run), _hopper_shaped()
    search = {"beam_width": 8, "horizon": 2} if isinstance(agent.config, dtjax.TT) else {}
    actor, seen = dtjax.Actor(agent.policy(**search)), data.observations.vector
    steps = range(_DECISIONS)
    return np.array([actor.act(seen[t], taken=data.actions[t - 1]) for t in steps])


def _losses(agent: dtjax.Agent) -> np.ndarray:
    return np.array([row["loss"] for row in agent.metrics])


def reference(name: str, folder: Path) -> None:
    """What a process on the CPU leaves for `_agreement`."""
    dtjax.train(COMPARED[name], _hopper_shaped(), folder / "run", progress=False)
    np.save(folder / "actions.npy", _actions(folder / "run"))


def _agreement(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        command = [sys.executable, "-m", "experiments.device", "reference", name, temporary]
        with subprocess.Popen(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}) as on_cpu:
            ours = dtjax.train(COMPARED[name], _hopper_shaped(), progress=False)
        if on_cpu.returncode:
            raise subprocess.CalledProcessError(on_cpu.returncode, command)
        theirs = dtjax.restore(folder / "run")
        apart = np.abs(_actions(folder / "run") - np.load(folder / "actions.npy")).max(axis=1)
    return {
        "loss": float(np.abs(_losses(ours) / _losses(theirs) - 1).max()),
        "action": float(apart.max()),
        "share_within_1e-4": float(np.mean(apart <= 1e-4)),
    }


def agreement() -> None:
    for name in COMPARED:
        _once(f"agreement/{name}", functools.partial(_agreement, name))


def _score(config: Any, data: dtjax.Trajectories) -> dict[str, Any]:
    start = time.perf_counter()
    agent = dtjax.train(config, data, progress=False)
    seconds = time.perf_counter() - start
    result = dtjax.evaluate(agent.policy(), data.task, progress=False)
    return result.to_json() | {"seconds": seconds, "logged": float(data.returns.mean())}


def scores() -> None:
    data = dtjax.collect("pendulum", progress=False)
    for config in (dtjax.DT(), dtjax.TT()):
        _once(f"scores/{type(config).__name__}", functools.partial(_score, config, data))


def _acting(config: Any, batch: int, **search: int) -> dict[str, Any]:
    policy = measure.untrained(config, _hopper_shaped()).policy(**search)
    return measure.acting(policy, batch, 0.3)


def _training(config: Any, seeds: int = 1) -> dict[str, Any]:
    return measure.training(config, _hopper_shaped(), seeds, 0.3)


def _evaluation(episodes: int) -> dict[str, Any]:
    policy = measure.untrained(dtjax.DT(), noise(box(3), box(1))).policy()
    return measure.evaluation(policy, "Pendulum-v1", episodes)


_WIDE = {"beam_width": 128, "horizon": 15}
WORK: dict[str, Callable[[], dict[str, Any]]] = {
    "DT, update": lambda: _training(dtjax.DT()),
    "DT, update of 10 seeds": lambda: _training(dtjax.DT(), 10),
    "TT, update": lambda: _training(dtjax.TT()),
    "The critic, update": lambda: _training(dtjax.Critic()),
    "Paper-size DT, update": lambda: _training(dtjax.DT.paper()),
    "Paper-size TT, update of 256": lambda: _training(dtjax.TT.paper()),
    "DT, action": lambda: _acting(dtjax.DT(), 1),
    "TT, decision": lambda: _acting(dtjax.TT(), 1),
    "TT, 256 decisions": lambda: _acting(dtjax.TT(), 256),
    "TT by returns, beam 128, horizon 15": lambda: _acting(dtjax.TT(advantage=False), 1, **_WIDE),
    "Paper-size TT, beam 128, horizon 15": lambda: _acting(dtjax.TT.paper(), 1),
    "DT, 1,024 Pendulum episodes": lambda: _evaluation(1024),
}


def speed() -> None:
    for name, work in WORK.items():
        _once(f"speed/{name}", work)


PARTS = {"agreement": agreement, "scores": scores, "speed": speed}

if __name__ == "__main__":
    if sys.argv[1:2] == ["reference"]:
        reference(sys.argv[2], Path(sys.argv[3]))
    else:
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
