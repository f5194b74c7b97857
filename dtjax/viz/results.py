"""Figures of data, training and scores. Rows are those of `sweep` and of a run's metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dtjax.viz.style import GREY, colour, panels, plain_log_axis

Row = Mapping[str, Any]
_LABELS = {"score": "normalised score", "return": "return"}


def _unit(rows: Sequence[Row]) -> str:
    return "score" if all("score_mean" in row for row in rows) else "return"


def _with_errors(rows: Sequence[Row], unit: str) -> tuple[np.ndarray, np.ndarray]:
    means = np.array([row[f"{unit}_mean"] for row in rows])
    return means, np.abs(np.array([row[f"{unit}_mean_interval"] for row in rows]).T - means)


def data_returns(sets: Mapping[str, np.ndarray]) -> Figure:
    with panels(len(sets)) as (figure, axes):
        for plot, (name, returns) in zip(axes, sets.items(), strict=True):
            plot.hist(returns, bins=30, color=GREY)
            plot.axvline(returns.mean(), color=colour(1), label=f"mean {returns.mean():.4g}")
            plot.set(title=name[-45:], xlabel="episode return", ylabel="episodes")
            plot.legend()
    return figure


def learning_curves(runs: Mapping[str, Sequence[Row]]) -> Figure:
    """Lines are means over seeds, and bands run from the lowest seed to the highest."""
    curves = {"loss": "training", "held_out_loss": "held out"}
    shown = [(name, rows, curves, "loss") for name, rows in runs.items()]
    scored = {"return": "evaluation"}
    shown += [
        (n, rows, scored, "return") for n, rows in runs.items() if any("return" in r for r in rows)
    ]
    with panels(len(shown)) as (figure, axes):
        for plot, (name, rows, keys, label) in zip(axes, shown, strict=True):
            for index, (key, legend) in enumerate(keys.items()):
                steps = sorted({row["step"] for row in rows if key in row})
                if steps:
                    values = [[r[key] for r in rows if r["step"] == s and key in r] for s in steps]
                    plot.plot(
                        steps,
                        list(map(np.mean, values)),
                        ".-",
                        ms=3,
                        color=colour(index),
                        label=legend,
                    )
                    plot.fill_between(
                        steps,
                        list(map(min, values)),
                        list(map(max, values)),
                        color=colour(index),
                        alpha=0.25,
                        lw=0,
                    )
            plot.set(title=name, xlabel="update", ylabel=label)
            plot.locator_params(axis="x", nbins=4)
            plot.legend()
    return figure


def scores(runs: Mapping[str, Row]) -> Figure:
    """One panel per environment."""
    envs = list(dict.fromkeys(row["env"] for row in runs.values()))
    with panels(len(envs), 1, (5.6, 1.4 + 0.4 * len(runs))) as (figure, axes):
        for plot, env in zip(axes, envs, strict=True):
            rows = {name: row for name, row in runs.items() if row["env"] == env}
            unit = _unit(list(rows.values()))
            means, errors = _with_errors(list(rows.values()), unit)
            plot.errorbar(means, range(len(rows)), xerr=errors, fmt="o", capsize=4, color=colour(0))
            plot.set_yticks(range(len(rows)), list(rows))
            plot.set(
                title=env,
                xlabel=f"mean {_LABELS[unit]}, with 95% interval",
                ylabel="run",
                ylim=(len(rows) - 0.5, -0.5),
            )
    return figure


def target_response(runs: Mapping[str, tuple[Sequence[Row], np.ndarray]]) -> Figure:
    """For each run: its rows with a numeric target, and its data's returns."""
    with panels(len(runs)) as (figure, axes):
        for plot, (name, (rows, returns)) in zip(axes, runs.items(), strict=True):
            rows = sorted(rows, key=lambda row: row["options"]["target_return"])
            asked = [row["options"]["target_return"] for row in rows]
            plot.axvspan(
                min(returns), max(returns), color=GREY, alpha=0.2, lw=0, label="the data's range"
            )
            plot.plot(asked, asked, "--", color=GREY, label="as requested")
            plot.errorbar(
                asked,
                *_with_errors(rows, "return"),
                fmt="o-",
                capsize=3,
                color=colour(0),
                label="achieved",
            )
            plot.set(title=name, xlabel="requested return", ylabel="achieved return")
            plot.legend()
    return figure


def planning_time(runs: Mapping[str, Sequence[Row]]) -> Figure:
    with panels(len(runs)) as (figure, axes):
        for plot, (name, rows) in zip(axes, runs.items(), strict=True):
            rows, unit = sorted(rows, key=lambda row: row["ms_per_decision"]), _unit(rows)
            times = [row["ms_per_decision"] for row in rows]
            means, errors = _with_errors(rows, unit)
            plot.errorbar(times, means, errors, fmt="o-", capsize=3, color=colour(0))
            for row, point in zip(rows, zip(times, means, strict=True), strict=True):
                label = "{beam_width}\N{MULTIPLICATION SIGN}{horizon}".format(**row)
                plot.annotate(label, point, xytext=(5, -12), textcoords="offset points", fontsize=9)
            plot.set(
                title=f"{name} (beam \N{MULTIPLICATION SIGN} horizon)",
                xscale="log",
                xlabel="milliseconds per decision",
                ylabel=_LABELS[unit],
            )
            plot.margins(x=0.15)
            plain_log_axis(plot.xaxis)
    return figure


def benchmark(rows: Sequence[Row], settings: Sequence[str]) -> Figure:
    """Median latency, with a whisker to the 99th percentile."""
    with panels(1, size=(6.4, 1.4 + 0.35 * len(rows))) as (figure, (plot,)):
        medians, tails = (np.array([row[key] for row in rows]) for key in ("median_ms", "p99_ms"))
        plot.errorbar(
            medians,
            range(len(rows)),
            xerr=[0 * medians, tails - medians],
            fmt="o",
            capsize=3,
            color=colour(0),
        )
        plot.set_yticks(
            range(len(rows)), [", ".join(str(row[key]) for key in settings) for row in rows]
        )
        plot.set(
            xscale="log",
            xlabel="milliseconds (median to 99th percentile)",
            ylim=(len(rows) - 0.5, -0.5),
        )
        plot.set(ylabel=", ".join(settings).replace("_", " "), title=rows[0]["device"])
        plot.set_xlim(medians.min() / 2, tails.max() * 2)
        plain_log_axis(plot.xaxis)
    return figure
