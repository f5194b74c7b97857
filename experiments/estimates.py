"""Runs `train auto`, and sets estimates from the log beside true returns.

python -m experiments.estimates [PATTERN ...]

Patterns choose among the tasks, and "speed/*", which needs a quiet machine. Each task has the
candidates of `train auto`, and three bad policies; the buildings also have a critic let loose.
"""

import fnmatch
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dtjax
from dtjax.folders import is_choosing
from dtjax.runs.folder import open_run
from dtjax.runtime import compiler
from experiments import fitted_q, record, suite
from experiments.datasets import dataset
from experiments.plants import PLANTS

REPLICAS = {"hopper-medium": 40, "walker2d-medium": 40, "halfcheetah-medium": 20}  # true episodes
TASKS = (*suite.STEADY, *suite.IMPROVABLE, *REPLICAS)
_LOOSE = dtjax.Critic(cloning=0.001, steps=4000)
_FAULTS = {"fumbling": (0.3, False), "random": (1.0, False), "sticking": (0.6, True)}
_KEPT = "gain", "gain_low", "gain_high", "verdict", "unsupported"
_AUTO, _MODELS = record.WORK / "auto", record.WORK / "worlds"


class Faulty(dtjax.Pytree):
    """At a share of its steps, its action is a random one, or sticks at the highest."""

    policy: Any
    share: Any
    sticks: Any

    observation_space = property(lambda self: self.policy.observation_space)
    action_space = property(lambda self: self.policy.action_space)
    working_bytes = property(lambda self: self.policy.working_bytes)

    def init(self) -> Any:
        return self.policy.init()

    def amend(self, memory: Any, action: jax.Array) -> Any:
        return self.policy.amend(memory, action)

    def act(self, memory: Any, observation: Any, reward: jax.Array, key: jax.Array) -> Any:
        own, whether, which = jax.random.split(key, 3)
        action, memory, _ = self.policy.act(memory, observation, reward, own)
        low, high = self.policy.scaling.action_low, self.policy.scaling.action_high
        discrete = np.array(self.action_space.choices) > 0
        drawn = jax.random.uniform(which, low.shape, minval=low, maxval=high + discrete)
        fault = jnp.where(self.sticks, high, jnp.where(discrete, jnp.floor(drawn), drawn))
        meant = self.action_space.received(action, xp=jnp).vector
        taken = jnp.where(jax.random.uniform(whether) < self.share, fault, meant)
        return self.action_space.unflatten(taken), self.amend(memory, taken), ()


def _others(task: str, candidates: dict[str, Any]) -> dict[str, Any]:
    sound = candidates.get("critic", candidates["clone"])
    found = {name: Faulty(sound, *map(np.asarray, fault)) for name, fault in _FAULTS.items()}
    if task.startswith("building"):
        found["loose-critic"] = dtjax.train(_LOOSE, suite.log(task), progress=False).policy()
    return found


def _true_returns(task: str, policy: Any) -> np.ndarray:
    episodes = 1000 if task == "expert-pendulum" else REPLICAS.get(task) or suite.episodes(task)
    env = PLANTS.get(task) or suite.log(task).task
    return dtjax.evaluate(policy, env, episodes, progress=False).returns


def _judged(task: str) -> dict[str, Any]:
    data, out = suite.log(task), _AUTO / task
    if not out.exists() or is_choosing(out):
        dtjax.train_auto(data, out, models=_MODELS, progress=False)
    choice = open_run(out).choice()
    rows = choice["candidates"]
    policies = {name: dtjax.restore(out / "candidates" / name).policy() for name in rows}
    others = _others(task, policies)
    worths = dtjax.estimate(list(others.values()), data, models=_MODELS, progress=False)
    rows |= {name: worth.to_json() for name, worth in zip(others, worths, strict=True)}
    policies |= others
    plant = PLANTS.get(task)
    steps = plant.length if plant and plant.unbroken else 1
    logged = plant.returns("logger", range(suite.episodes(task))) if plant else data.returns
    found = {}
    for name, baseline in zip(rows, fitted_q.values(list(policies.values()), data), strict=True):
        returns = _true_returns(task, policies[name])
        # A plant's logger meets the same episodes, so only the differences are noisy.
        gains = (returns - (logged if plant else logged.mean())) / steps
        true = {"true_gain": gains.mean(), "true_error": gains.std(ddof=1) / np.sqrt(len(gains))}
        found[name] = {key: rows[name][key] for key in _KEPT} | true | {"fitted_q": float(baseline)}
    best = None
    if task in suite.IMPROVABLE:
        best = (plant.returns("best", range(len(logged))) - logged).mean() / steps
    about = {"chosen": choice["chosen"], "best_gain": best, "backtest": rows["clone"]["backtest"]}
    return about | {"policies": found}


def _seconds(*arguments: Any) -> float:
    """Of a command that finds no compiled programs."""
    cache = tempfile.mkdtemp(dir=record.WORK)
    command = ["env", f"XDG_CACHE_HOME={cache}", sys.executable, "-m", "dtjax", *arguments]
    began = time.perf_counter()
    subprocess.run(list(map(str, [*command, "--models", _MODELS])), check=True)
    return time.perf_counter() - began


def _source(name: str) -> Path:
    if name in REPLICAS:
        return dataset(name)
    np.savez(path := record.WORK / f"{name}.npz", **PLANTS["battery"].log(100_000))
    return path


def _time_auto(name: str) -> dict[str, Any]:
    """From nothing. `_judged` then finds a replica's run done."""
    return {"seconds": _seconds("train", "auto", _source(name), "--out", _AUTO / name)}


def _time_estimate(name: str) -> dict[str, Any]:
    return {"seconds": _seconds("estimate", _AUTO / name / "candidates" / "dt")}


def main(patterns: list[str]) -> None:
    compiler.keep_compiled_programs()
    work = {
        f"speed/{command}/{name}": functools.partial(measure, name)
        for name in ("long-battery", "walker2d-medium")
        for command, measure in {"train auto": _time_auto, "estimate": _time_estimate}.items()
    }
    for key, measure in (work | {task: functools.partial(_judged, task) for task in TASKS}).items():
        if any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns or ["*"]):
            record.once("estimates", key, measure)


if __name__ == "__main__":
    main(sys.argv[1:])
