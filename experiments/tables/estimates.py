"""Tables of what `experiments.estimates` records."""

from typing import Any

import numpy as np
from scipy.stats import spearmanr

from experiments.estimates import TASKS
from experiments.record import read
from experiments.suite import STEADY
from experiments.tables.cells import Rows, number

_HELD_OUT = ("workshop", "battery", "walker2d-medium", "halfcheetah-medium")
_FAULTY = ("fumbling", "random", "sticking", "loose-critic")


def _count(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}" if flags else ""


def _tallies(task: dict[str, Any]) -> list[list[bool]]:
    """Intervals that hold, worse policies called better, and good ones called better."""
    rows = list(task["policies"].values())
    half = (task["best_gain"] or max(row["true_gain"] for row in rows)) / 2
    return [
        [row["gain_low"] <= row["true_gain"] <= row["gain_high"] for row in rows],
        [row["verdict"] == "better" for row in rows if row["true_gain"] < 0],
        [row["verdict"] == "better" for row in rows if task["varied"] and row["true_gain"] >= half],
    ]


def _tasks() -> dict[str, dict[str, Any]]:
    found = read("estimates")
    return {name: found[name] | {"varied": name not in STEADY} for name in TASKS if name in found}


def _title(name: str) -> str:
    return name + " †" * (name in _HELD_OUT)


def estimates() -> Rows:
    yield [
        *("Task", "Rank correlation", "That of fitted Q", "Backtest error", "Intervals that hold"),
        *("Worse, called better", "Good, called better"),
    ]
    tasks = _tasks()
    for name, task in tasks.items():
        true, *guesses = (
            [row[key] for row in task["policies"].values()]
            for key in ("true_gain", "gain", "fitted_q")
        )
        ranks = [
            f"{spearmanr(true, each).statistic:.2f}" if np.ptp(true) else "" for each in guesses
        ]
        logged, imagined = task["backtest"].values()
        error = f"{(imagined - logged) / abs(logged):+.1%}"
        yield [_title(name), *ranks, error, *map(_count, _tallies(task))]
    totals = zip(*map(_tallies, tasks.values()), strict=True)
    yield ["All", "", "", "", *(_count(np.hstack(each).astype(bool).tolist()) for each in totals)]


def auto() -> Rows:
    yield ["Task", "Chosen", "Its estimated gain", "Its true gain [95%]", "The best candidate's"]
    for name, task in _tasks().items():
        row = task["policies"][task["chosen"]]
        best = max(
            each["true_gain"] for key, each in task["policies"].items() if key not in _FAULTY
        )
        true = row["true_gain"] + 1.96 * row["true_error"] * np.array([0, -1, 1])
        guess = row["gain"], row["gain_low"], row["gain_high"]
        cells = ("{} [{}, {}]".format(*map(number, each)) for each in (guess, true))
        yield [_title(name), task["chosen"], *cells, number(best)]


def estimating_speed() -> Rows:
    logs = {
        "long-battery": "100,000 steps of the battery",
        "walker2d-medium": "a million of Walker2d",
    }
    yield ["Command", "Log", "Seconds", "Device"]
    for key, row in sorted(read("estimates").items()):
        if key.startswith("speed/"):
            _, command, log = key.split("/")
            yield [f"`dtjax {command}`", logs[log], number(row["seconds"]), row["device"]]
