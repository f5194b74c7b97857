"""The docs' figures."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dtjax.viz import results, style
from experiments.peers.time_to_score import WANTED_SCORE
from experiments.record import read
from experiments.scores import ENTRIES


def _rows(data: str, model: str, flag: str) -> list[dict[str, Any]]:
    chosen = (e for e in ENTRIES if (e.data, e.model, e.seed) == (data, model, 0))
    return [read("scores")[entry.key] for entry in chosen if flag in entry.options]


def _time_to_score() -> Figure:
    with style.panels() as (figure, (plot,)):
        for index, (name, row) in enumerate(read("time-to-score").items()):
            minutes = [point["seconds"] / 60 for point in row["points"]]
            mean, low, high = np.transpose([point["score"] for point in row["points"]])
            plot.plot(minutes, mean, ".-", color=style.colour(index), label=name)
            plot.fill_between(minutes, low, high, color=style.colour(index), alpha=0.25, lw=0)
        plot.axhline(WANTED_SCORE, color=style.GREY, ls="--")
        plot.set(title="DT on the hopper-medium replica", xscale="log")
        plot.set(xlabel="minutes of training on one core", ylabel="normalised score")
        style.plain_log_axis(plot.xaxis)
        plot.legend()
    return figure


def draw(folder: Path) -> None:
    searches = {"TT on the hopper-medium replica": _rows("hopper-medium", "tt", "")}
    targets = {
        f"{data} replica": (
            _rows(data, "dt", "--target-return"),
            read("checks")["replicas"][data]["return_range"],
        )
        for data in ("hopper-medium", "hopper-medium-expert")
    }
    style.save(results.planning_time(searches), folder / "planning-time.png")
    style.save(results.target_response(targets), folder / "target-return.png")
    style.save(_time_to_score(), folder / "time-to-score.png")
