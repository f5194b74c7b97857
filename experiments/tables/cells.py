"""What the tables share."""

from collections.abc import Iterable, Sequence
from typing import Any

from dtjax.evaluation.statistics import Estimate
from experiments.record import read

Rows = Iterable[Sequence[Any]]  # the header first


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def mean_return(row: dict[str, Any]) -> Estimate:
    return Estimate(row["return_mean"], *row["return_mean_interval"])


def parts(check: str) -> dict[str, Any]:
    return {k: v for k, v in read("checks")[check].items() if k not in ("device", "versions")}
