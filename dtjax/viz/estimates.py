"""Figures of estimates from the log. Rows are those that `Worth.to_json` gives."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from dtjax.viz.results import Row
from dtjax.viz.style import GREY, colour, panels

_COLOURS = {"better": colour(2), "worse": colour(1), "unsure": GREY}
_MOST_COLUMNS = 12


def _by_log(rows: Mapping[str, Row]) -> dict[str, dict[str, Row]]:
    found: dict[str, dict[str, Row]] = {}
    for name, row in rows.items():
        found.setdefault(f"{row['data'][-30:]}, mean {row['logged']:.4g}", {})[name] = row
    return found


def gains(rows: Mapping[str, Row]) -> Figure:
    """One panel per log. The vast interval of a policy without support runs off it."""
    logs = _by_log(rows)
    with panels(len(logs), 1, (6.4, 1.4 + 0.4 * len(rows))) as (figure, axes):
        for plot, (log, own) in zip(axes, logs.items(), strict=True):
            for place, row in enumerate(own.values()):
                ends, shade = (row["gain_low"], row["gain_high"]), _COLOURS[row["verdict"]]
                plot.plot(ends, [place] * 2, "|-", color=shade, ms=8)
                plot.plot(row["gain"], place, "o", color=shade)
            plot.axvline(0, color="black", lw=1)
            plot.set_yticks(range(len(own)), [f"{n}: {row['verdict']}" for n, row in own.items()])
            label = f"gain per {row['per']}"
            plot.set(title=log, xlabel=label, ylim=(len(own) - 0.5, -0.5))
            typical = np.median([row["gain_high"] - row["gain_low"] for row in own.values()])
            points, (low, high) = [0, *(row["gain"] for row in own.values())], plot.get_xlim()
            if typical:
                plot.set_xlim(
                    max(low, min(points) - 2 * typical), min(high, max(points) + 2 * typical)
                )
    return figure


def backtests(rows: Mapping[str, Row]) -> Figure:
    logs = _by_log(rows)
    with panels(len(logs), 1, (6.4, 1.9)) as (figure, axes):
        for plot, (log, own) in zip(axes, logs.items(), strict=True):
            row = next(iter(own.values()))
            found = row["backtest"]
            bars = plot.barh(list(found), list(found.values()), color=[GREY, colour(0)])
            plot.bar_label(bars, fmt="{:.4g}", label_type="center", color="white")
            plot.set(title=log, xlabel=f"the logger's mean return per {row['per']}")
            plot.invert_yaxis()
    return figure


def actions(rows: Mapping[str, Row]) -> Figure:
    """A row of panels for each policy, with the columns in which it leaves the log furthest."""
    across = min(max(len(row["actions"]) for row in rows.values()), _MOST_COLUMNS)
    shown = [(name, each) for name, row in rows.items() for each in _furthest(row)]
    with panels(len(shown), across if 1 < across <= 4 else 3, (3.2, 2.1)) as (figure, axes):
        for plot, (name, each) in zip(axes, shown, strict=True):
            plot.stairs(
                each["logged"], each["edges"], fill=True, color=GREY, alpha=0.5, label="log"
            )
            plot.stairs(each["imagined"], each["edges"], color=colour(0), lw=1.8, label="policy")
            if 0 < len(each["values"]) <= _MOST_COLUMNS:
                plot.set_xticks(range(len(each["values"])), each["values"])
            plot.set(title=name[-30:], xlabel=each["column"], ylabel="share of steps")
        axes[0].legend()
    return figure


def _furthest(row: Row) -> list[Row]:
    order = np.argsort(
        [-each["unsupported"] for each in row["departures"][: len(row["actions"])]], kind="stable"
    )
    return [row["actions"][at] for at in sorted(order[:_MOST_COLUMNS])]
