"""Ten million rows against the library's bare read, and a set of four times a memory cap.

python -m experiments.large_logs [csv] [parquet] [mapped]

Each measurement is a process of its own, so that its peak memory is its own.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas
import psutil
import pyarrow
from pyarrow import csv, parquet

import dtjax
from dtjax.readers.load import load
from experiments import record

_ROWS, _STRETCH, _TURNS = 10_000_000, 500_000, 3
_CAP, _FRAME = 2 << 30, (64, 64, 3)
_READS = {"dtjax": load, "csv": pandas.read_csv, "parquet": pandas.read_parquet}


def _write_table(path: Path) -> None:
    """Of Hopper's shape, in float64, with ids and step numbers."""
    rng, names = np.random.default_rng(0), [f"obs_{at}" for at in range(11)]
    names += ["action_0", "action_1", "action_2", "reward"]

    def stretch(start: int) -> Any:
        episode, step = np.divmod(np.arange(start, start + _STRETCH), 500)
        values = {name: rng.normal(size=_STRETCH).round(6) for name in names}
        return pyarrow.table(
            {"episode": episode, "step": step, **values, "terminated": step == 499}
        )

    writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with writer(path, stretch(0).schema) as file:
        for start in range(0, _ROWS, _STRETCH):
            file.write_table(stretch(start))


def _read(how: str, path: str) -> dict[str, float]:
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    found = _READS[how](path)
    seconds = time.perf_counter() - start
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    if how != "dtjax":
        return {"seconds": seconds}
    size = sum(x.nbytes for x in (found.observations.vector, found.actions, found.rewards))
    return {"seconds": seconds, "memory_ratio": peak / size}


def _train(path: str, cap: str) -> dict[str, float]:
    if int(cap):
        resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))
    start, data = time.perf_counter(), load(path)
    loading = time.perf_counter() - start
    rows = dtjax.train(dtjax.BC(steps=150), data, log_every=50, progress=False).metrics
    return {"update_ms": 10 * (rows[2]["seconds"] - rows[0]["seconds"]), "load_seconds": loading}


def _apart(*arguments: Any) -> dict[str, float]:
    command = [sys.executable, "-m", "experiments.large_logs", "--", *map(str, arguments)]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def table(kind: str, folder: Path) -> dict[str, Any]:
    _write_table(path := folder / f"log.{kind}")
    turns = [[_apart("read", how, path) for how in ("dtjax", kind)] for _ in range(_TURNS)]
    ours, bare = np.median([[each["seconds"] for each in turn] for turn in turns], axis=0)
    memory = max(turn[0]["memory_ratio"] for turn in turns)
    return {"seconds": ours, "bare_seconds": bare, "ratio": ours / bare, "memory_ratio": memory}


def mapped(folder: Path) -> dict[str, Any]:
    rng, found = np.random.default_rng(0), {}
    frames = rng.integers(256, size=(1000, *_FRAME), dtype=np.uint8)
    for name, size, cap in [("resident", _CAP // 4, 0), ("mapped", 4 * _CAP, _CAP)]:
        steps = 1000 * -(-size // frames.nbytes)
        with h5py.File(path := folder / f"{name}.h5", "w") as file:
            file.update(actions=rng.normal(size=steps), timeouts=np.arange(steps) % 200 == 199)
            seen = file.create_dataset("observations", (steps, *_FRAME), np.uint8)
            for start in range(0, steps, 1000):
                seen[start : start + 1000] = frames
        found[name] = _apart("train", path, cap) | {"gb": steps * frames[0].nbytes / 1e9}
    share = found["resident"]["update_ms"] / found["mapped"]["update_ms"]
    return found | {"cap_gb": _CAP / 1e9, "speed_share": share}


def main(names: list[str]) -> None:
    record.WORK.mkdir(exist_ok=True)
    for name in names or ["csv", "parquet", "mapped"]:
        with tempfile.TemporaryDirectory(dir=record.WORK) as folder:
            found = mapped(Path(folder)) if name == "mapped" else table(name, Path(folder))
        record.write("large-logs", name, found)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--"]:
        measure: Any = {"read": _read, "train": _train}[sys.argv[2]]
        print(json.dumps(measure(*sys.argv[3:])))
    else:
        main(sys.argv[1:])
