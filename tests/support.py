"""Small data sets and models that the tests share."""

import dataclasses
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np

import dtjax
from dtjax.bench.measure import untrained
from dtjax.runs.checkpoints import Checkpoint


def documented_agent():
    """The source of the manual's example of an outside agent."""
    manual = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    return re.search(r"```python\n(# awr.py.*?)```", manual, re.DOTALL)[1]


def _as_module(name, source):
    module = sys.modules[name] = types.ModuleType(name)
    exec(source, vars(module))
    return module


_SMALL = {"width": 16, "heads": 2, "batch_size": 8, "steps": 20, "advantage": False}
TINY = {
    "dt": dtjax.DT(**_SMALL, context=4),
    "bc": dtjax.BC(**_SMALL, context=4),
    "paper": dtjax.DT.paper(**_SMALL, context=4, layers=2),
    "step": dtjax.TT(**_SMALL, context=6, band=3, bins=12, head_width=32),
    "token": dtjax.TT(**_SMALL, context=6, band=3, bins=12, level="token"),
    "critic": dtjax.Critic(width=16, batch_size=8, steps=20, cloning=0.03),
    "outside": _as_module("awr", documented_agent()).AWR(width=16, batch_size=8, steps=20),
}
TINY |= {f"guided-{name}": TINY[name].replace(advantage=True) for name in ("dt", "step")}
TINY["cautious"] = TINY["critic"].replace(cloning=None)
SEARCH = {"beam_width": 4, "horizon": 3}


class Lazy(dict):
    def __init__(self, build):
        self.build = build

    def __missing__(self, key):
        self[key] = self.build(key)
        return self[key]


def arrays(lengths=(12, 7, 1, 20) * 6, seed=0, states=3, actions=1):
    """Flat arrays with D4RL's names, at Pendulum's shape. Odd episodes time out."""
    rng = np.random.default_rng(seed)
    steps = sum(lengths)
    last = np.cumsum(lengths) - 1
    return {
        "observations": rng.normal(size=(steps, states)).astype(np.float32),
        "actions": rng.uniform(-2, 2, (steps, actions)).astype(np.float32),
        "rewards": rng.normal(size=steps).astype(np.float32),
        "terminals": np.isin(np.arange(steps), last[::2]),
        "timeouts": np.isin(np.arange(steps), last[1::2]),
    }


def random_agent(config, data, **stage_options):
    """Its helpers are trusted."""
    agent, rng = untrained(config, data, **stage_options), np.random.default_rng(0)

    def shaken(path, leaf):
        if "measured" in str(path):
            return np.ones_like(leaf)
        return leaf + 0.1 * rng.normal(size=leaf.shape).astype(np.float32)

    checkpoints = {
        stage: Checkpoint(0, jax.tree.map_with_path(shaken, checkpoint.weights))
        for stage, checkpoint in agent.checkpoints.items()
    }
    return dataclasses.replace(agent, checkpoints=checkpoints)


def policy_of(agent, **options):
    return agent.policy(**(SEARCH if isinstance(agent.config, dtjax.TT) else {}) | options)


def play(actor, data, steps=12):
    """The actions that an actor takes on a data set's first observations and rewards."""
    rewards = np.append(np.float32(0), data.rewards)
    return np.array([actor.act(data.observations.vector[t], rewards[t]) for t in range(steps)])


def start(*arguments, **env):
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | env, **pipes)


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out


def python(code, *arguments, **env):
    return finish(start("-c", code, *arguments, **env))


def flags(config):
    """A config as command-line options."""
    changed = {k: v for k, v in vars(config).items() if v != getattr(type(config)(), k)}
    words = (f"--no-{k}" if v is False else f"--{k} {v}" for k, v in changed.items())
    return " ".join(words).replace("_", "-").split()


class Compilations:
    """Counts the programs that are compiled, or fetched from the cache, inside a `with` block."""

    def __enter__(self):
        self.count = 0
        jax.monitoring.register_event_duration_secs_listener(self._note)
        return self

    def _note(self, event, *_, **__):
        self.count += event.endswith("backend_compile_duration")

    def __exit__(self, *_):
        jax.monitoring.unregister_event_duration_listener(self._note)
