"""Smaller measurements: replicas, loading, memory, latency, the critic's cost and prediction error.

python -m experiments.checks [NAME ...]

Each runs in a process of its own, so that peak memory is its own.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import jax
import numpy as np
import psutil

import dtjax
from dtjax.agents.tt.model_fit import prediction_errors
from dtjax.evaluation.timing import decision_seconds
from dtjax.readers.load import load
from dtjax.runs.sources import held_out_data
from experiments import record
from experiments.datasets import MIXTURES, dataset, reference, sources
from experiments.scores import LOCOMOTION, trained

Row = dict[str, Any]


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def _to_device(source: Any) -> Any:
    data = load(source)
    return jax.device_put((data.observations, data.actions, data.rewards))


def replicas() -> Row:
    real = json.loads(reference("d4rl/full_set_statistics.json").read_text())
    found = {}
    for name in LOCOMOTION:
        data, states = load(sources(name)), real["state_stats"][f"{name}-v2"]
        means = data.observations.vector.mean(axis=0, dtype=float)
        theirs = _pooled([real["returns"][part] for part in MIXTURES.get(name, [name])])
        found[name] = {
            "replica": _moments(data.episodes, data.returns.mean(), data.returns.std()),
            "d4rl": theirs,
            "state_mean_gap": np.max(np.abs(means - states["state_mean"]) / states["state_std"]),
            "return_range": [data.returns.min(), data.returns.max()],
        }
    return found


def _moments(episodes: int, mean: float, deviation: float) -> Row:
    return {"episodes": episodes, "return_mean": mean, "return_std": deviation}


def _pooled(sets: list[Row]) -> Row:
    counts, means, deviations = (np.array([s[key] for s in sets]) for key in _moments(0, 0, 0))
    mean = np.average(means, weights=counts)
    variance = np.average(deviations**2 + (means - mean) ** 2, weights=counts)
    return _moments(int(counts.sum()), mean, np.sqrt(variance))


def _load_flat(millions: int, **storage: Any) -> Row:
    data = load(dataset("hopper-medium")).select(range(200))
    size = millions * 1_000_000
    columns = {
        "observations": data.observations.vector,
        "actions": data.actions,
        "rewards": data.rewards,
        "terminals": data.is_last(),
    }
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(Path(folder, "set.h5"), "w") as file:
            for name, rows in columns.items():
                stored = file.create_dataset(name, (size, *rows.shape[1:]), rows.dtype, **storage)
                for start in range(0, size, data.steps):
                    stored[start : start + data.steps] = rows[: size - start]
        jax.device_put(0.0)
        before = psutil.Process().memory_info().rss / 1e6
        seconds = _seconds(lambda: _to_device(Path(folder, "set.h5")))
    return {"seconds": seconds, "data_mb": size * 61 / 1e6, "added_peak_mb": _peak_mb() - before}


def load_minari() -> Row:
    import minari

    def own() -> None:
        list(minari.MinariDataset(dataset("hopper-medium") / "data").iterate_episodes())

    pairs = [
        (_seconds(lambda: _to_device(dataset("hopper-medium"))), _seconds(own)) for _ in range(3)
    ]
    ours, theirs = np.median(pairs, axis=0)
    return {"seconds": ours, "minari_seconds": theirs, "ratio": ours / theirs}


def evaluation_memory() -> Row:
    """Peak memory after ever more episodes, in both drivers."""
    from dtjax.bench import measure

    policy = measure.untrained(dtjax.DT(), dtjax.collect("maze", steps=500)).policy()
    found = {}
    short = dtjax.Task("Pendulum-v1", {"max_episode_steps": 10})
    swing = measure.untrained(dtjax.DT(), dtjax.collect("pendulum", steps=400)).policy()
    for episodes in (100, 1000, 10_000):
        dtjax.evaluate(policy, "dtjax/Maze-v0", episodes, progress=False).to_json()
        dtjax.evaluate(swing, short, episodes, progress=False).to_json()
        found[str(episodes)] = _peak_mb()
    return found


def actor() -> Row:
    found = {}
    vectors = np.random.default_rng(0).normal(size=(10_000, 11)).astype(np.float32)
    for name, model, search in [
        ("DT", "dt", {}),
        ("TT, beam 32, horizon 5", "tt", {"beam_width": 32, "horizon": 5}),
        ("TT, beam 16, horizon 15", "tt", {"horizon": 15}),
    ]:
        acting = dtjax.Actor(trained("hopper-medium", model).policy(**search)).warm_up()
        compiled = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, *_, seen=compiled, **__: seen.append(event)
        )
        seconds, memory = np.zeros(10_000), []
        for step in range(10_000):
            start = time.perf_counter()
            acting.act(vectors[step], 3.0)
            seconds[step] = time.perf_counter() - start
            if step in (100, 9_999):
                memory.append(psutil.Process().memory_info().rss / 1e6)
        median, tail = 1e3 * np.quantile(seconds, [0.5, 0.99])
        found[name] = {
            "median_ms": median,
            "p99_ms": tail,
            "compile_events": len(compiled),
            "growth_mb": memory[1] - memory[0],
        }
    return found


def critic_cost() -> Row:
    agent = trained("pointmaze-large", "tt-critic")
    policies = [agent.policy(critic=use) for use in (True, False)]
    actors = [dtjax.Actor(policy).warm_up() for policy in policies]
    rounds = [
        [np.median(decision_seconds(*pair, 0.3)) for pair in zip(actors, policies, strict=True)]
        for _ in range(5)
    ]
    guided, plain = 1e3 * np.median(rounds, axis=0)
    return {"with_ms": guided, "without_ms": plain, "ratio": guided / plain}


def prediction() -> Row:
    held_out = held_out_data(trained("hopper-medium", "tt").run)
    model, baseline = prediction_errors(trained("hopper-medium", "tt"), held_out)
    return {
        "model": model.tolist(),
        "baseline": baseline.tolist(),
        "worst_ratio": float((model / baseline).max()),
    }


def commands() -> Row:
    """From a cold start, without the compilation cache."""

    def run(*arguments: str) -> str:
        with tempfile.TemporaryDirectory() as folder:
            command = [
                "env",
                "JAX_ENABLE_COMPILATION_CACHE=0",
                sys.executable,
                "-m",
                "dtjax",
                *arguments,
            ]
            return subprocess.run(
                command, cwd=folder, check=True, capture_output=True, text=True
            ).stdout

    printed: list[str] = []
    found: Row = {
        "help_seconds": _seconds(lambda: run("--help")),
        "demo_seconds": _seconds(lambda: printed.append(run("demo", "--json"))),
    }
    keys = "agent", "options", "return_mean", "return_mean_interval", "estimate", "verdict"
    return found | {
        "demo": [
            {key: row.get(key) for key in keys} for row in map(json.loads, printed[0].splitlines())
        ]
    }


CHECKS: dict[str, Callable[[], Row]] = {
    "load-1M": lambda: _load_flat(1),
    "load-1M-gzip": lambda: _load_flat(1, compression="gzip"),
    "load-10M": lambda: _load_flat(10),
    **{
        f.__name__.replace("_", "-"): f
        for f in (
            load_minari,
            replicas,
            evaluation_memory,
            actor,
            critic_cost,
            prediction,
            commands,
        )
    },
}


def main(names: list[str]) -> None:
    if len(names) == 1:
        return record.write("checks", names[0], CHECKS[names[0]]())
    for name in names or [name for name in CHECKS if name not in record.read("checks")]:
        subprocess.run([sys.executable, "-m", "experiments.checks", name], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
