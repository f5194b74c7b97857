"""Tables of long logs, of accelerators, and of ONNX exports."""

from collections.abc import Iterator

import numpy as np

from dtjax.evaluation.statistics import estimate
from experiments.record import read
from experiments.tables.cells import Rows, mean_return, number


def large_logs() -> Rows:
    found = read("large-logs")
    yield ["Ten million rows", "Seconds", "Over pandas' bare read", "Peak memory over the result"]
    for name, title in [("csv", "CSV"), ("parquet", "Parquet")]:
        row = found[name]
        yield [title, f"{row['seconds']:.1f}", f"{row['ratio']:.2f}", f"{row['memory_ratio']:.2f}"]


def mapped() -> Rows:
    found = read("large-logs")["mapped"]
    yield ["Camera frames", "GB", "Loading, s", "An update of BC, ms"]
    for name, title in [
        ("resident", "In memory"),
        ("mapped", f"Capped at {found['cap_gb']:.1f} GB"),
    ]:
        yield [title, *(f"{found[name][key]:.1f}" for key in ("gb", "load_seconds", "update_ms"))]


def _on_devices(part: str) -> Iterator[tuple[str, dict]]:
    for key, row in read("device").items():
        if key.startswith(f"{part}/"):
            yield key.split("/")[1], row


def device_speed() -> Rows:
    yield ["Work", "Device", "Median, ms", "99th percentile", "Compiling, s"]
    for name, row in _on_devices("speed"):
        times = (number(row[key]) for key in ("median_ms", "p99_ms", "compile_s"))
        yield [name, row["device"], *times]


def device_scores() -> Rows:
    yield ["On Pendulum", "Device", "The log", "Mean return [95%]"]
    for name, row in _on_devices("scores"):
        yield [name, row["device"], f"{row['logged']:.1f}", mean_return(row)]


def h100() -> Rows:
    yield ["Program", "Kernel launches", "Peak MB"]
    for name, row in read("h100").items():
        yield [name, f"{row['launches']:,}", number(row["peak_mb"])]


def onnx() -> Rows:
    yield ["Policy", "Return: live", "ONNX", "Largest difference", "Step, ms: live", "ONNX"]
    for name, row in read("onnx").items():
        returns = (estimate(np.array([row[key]]))[0] for key in ("live_returns", "returns"))
        apart = row["largest_difference"]
        times = number(row["live_ms"]), number(row["onnx_ms"])
        yield [name, *returns, "" if apart is None else f"{apart:.0e}", *times]
