"""`dtjax.report`: one self-contained HTML page about some runs."""

import base64
import html
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dtjax.errors import DtjaxError
from dtjax.evaluation.statistics import Estimate
from dtjax.evaluation.sweep import sweep
from dtjax.io.folders import replace_text
from dtjax.io.runs import Run, open_run, restore
from dtjax.settings import DT, TT
from dtjax.viz import results, style

PathLike = str | os.PathLike[str]
_SEARCHES = [
    {"beam_width": 1, "horizon": 1, "children": 1},
    {"beam_width": 8, "horizon": 2},
    {"beam_width": 16, "horizon": 5},
]
_SECTIONS: list[tuple[str, str, Any, str]] = [
    ("data", "The data", results.data_returns, "The returns of the logged episodes."),
    ("learning", "Learning", results.learning_curves, "Means, with bands that span the seeds."),
    ("scores", "Scores", results.scores, "The last checkpoints, with default options."),
    ("target", "Asking for a return", results.target_response, "DT follows where data leads."),
    ("planning", "Planning", results.planning_time, "What TT gains from a larger search."),
]
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>dtjax report</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<style>body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}
img{max-width:100%}table{border-collapse:collapse}h2{margin:2rem 0 0}
td,th{padding:.25rem .75rem;border-bottom:1px solid #ccc;text-align:left}</style>
"""  # noqa: E501


def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike = "report.html",
    episodes: int = 10,
    env: str | None = None,
    progress: bool = True,
) -> Path:
    """Writes the page, and each figure beside it as a PNG. `out` is an .html file or a folder.

    Evaluations stored in the runs are used. Those that a figure lacks are run with `episodes`
    episodes each, and stored; 0 runs none.
    """
    paths = list(dict.fromkeys(map(Path, [runs] if isinstance(runs, (str, os.PathLike)) else runs)))
    page = Path(out) if Path(out).suffix.lower() == ".html" else Path(out) / "report.html"
    if page.exists() and not page.read_bytes().startswith(_HEAD[:60].encode()):
        raise DtjaxError(f"{page} exists and is not a dtjax report; choose another --out.")
    if not paths:
        raise DtjaxError("A report needs at least one run folder.")
    short = [path.resolve().name for path in paths]
    names = short if len(set(short)) == len(short) else map(str, paths)
    opened = dict(zip(names, map(open_run, paths), strict=True))
    rows = {name: _evaluations(run, episodes, env, progress) for name, run in opened.items()}
    parts = [_HEAD, "<h1>dtjax report</h1>", _table(opened, rows)]
    for slug, title, caption, figure in _figures(opened, rows):
        file = page.with_name(f"{page.stem}-{slug}.png")
        style.save(figure, file)
        source = "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()
        width = round(110 * figure.get_figwidth())
        parts.append(
            f'<h2>{title}</h2><p>{caption}</p><img alt="{title}" width="{width}" src="{source}">'
        )
    replace_text(page, "\n".join(parts) + "</html>\n")
    return page


def _targets(rows: list[Any]) -> list[Any]:
    return [
        r
        for r in rows
        if list(r["options"]) == ["target_return"]
        and not isinstance(r["options"]["target_return"], str)
    ]


def _searches(rows: list[Any]) -> list[Any]:
    sizes = {"beam_width", "horizon", "children"}
    return [row for row in rows if "ms_per_decision" in row and set(row["options"]) <= sizes]


def _default(rows: list[Any]) -> Any:
    return next((row for row in rows if not row["options"]), None)


def _evaluations(run: Run, episodes: int, env: str | None, progress: bool) -> list[Any]:
    """The latest row for each set of options, in one environment."""
    rows, config = run.evaluations(), run.learners["agent"].config
    env_id = (
        env.rpartition(":")[2] if env else rows[-1]["env"] if rows else run.task and run.task.id
    )
    rows = [row for row in rows if row["env"] == env_id]
    wanted: list[dict[str, Any]] = [] if _default(rows) else [{}]
    if type(config) is DT and len(_targets(rows)) < 3:
        low, high = run.data_returns.min(), run.data_returns.max()
        span = high - low or abs(high) or 1
        wanted += [
            {"target_return": float(f"{high + span * x:.3g}")} for x in np.linspace(-1, 0.25, 6)
        ]
    if type(config) is TT and len(_searches(rows)) < 2:
        wanted += _SEARCHES
    if wanted and episodes and env_id:
        where = run.task if run.task and run.task.id == env_id else env or env_id
        options: Any = {"episodes": episodes, "progress": progress}
        fresh = list(sweep(restore(run.path), where, wanted, **options))
        run.store_evaluations(fresh)
        rows += fresh
    return list({json.dumps(row["options"], sort_keys=True): row for row in rows}.values())


def _figures(
    runs: dict[str, Run], rows: dict[str, list[Any]]
) -> Iterator[tuple[str, str, str, Figure]]:
    sets = {run.data.get("name", name): run.data_returns for name, run in runs.items()}
    curves = {
        name if stage == "agent" else f"{name}: {stage}": found
        for name, run in runs.items()
        for stage in run.learners
        if (found := [row for row in run.records("metrics") if row["stage"] == stage])
    }
    defaults = {name: row for name in runs if (row := _default(rows[name]))}
    targets = {
        n: (found, run.data_returns) for n, run in runs.items() if (found := _targets(rows[n]))
    }
    searches = {name: found for name in runs if (found := _searches(rows[name]))}
    contents = sets, curves, defaults, targets, searches
    for (slug, title, draw, caption), content in zip(_SECTIONS, contents, strict=True):
        if content:
            yield slug, title, caption, draw(content)


def _table(runs: dict[str, Run], rows: dict[str, list[Any]]) -> str:
    def line(cells: Sequence[Any], tag: str) -> str:
        return (
            "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"
        )

    lines = [line(["Run", "Agent", "Data", "Seeds", "Updates", "Episodes", "Return [95%]"], "th")]
    for name, run in runs.items():
        row = _default(rows[name])
        found = (
            [row["episodes"], Estimate(row["return_mean"], *row["return_mean_interval"])]
            if row
            else ["", "not evaluated"]
        )
        trained = [
            run.data.get("name", "imported"),
            len(run.seeds),
            f"{run.steps_done('agent') or 0:,}",
        ]
        lines.append(line([name, run.name, *trained, *found], "td"))
    return f"<table>{''.join(lines)}</table>"
