"""One self-contained HTML page about some runs."""

import base64
import html
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from dtjax.algorithm import MAIN
from dtjax.envs.catalog import EnvLike
from dtjax.errors import DtjaxError
from dtjax.evaluation.statistics import Estimate, gain_text
from dtjax.folders import PathLike, as_path, replace_text
from dtjax.runs.agent import Agent
from dtjax.viz import estimates, results, style
from dtjax.viz.subjects import Subject, subject_of

_SECTIONS: list[tuple[str, str, Any, str]] = [
    ("estimates", "Estimates", estimates.gains, "From the log alone, by a world model."),
    ("backtest", "Backtest", estimates.backtests, "The logger, from starts the model never saw."),
    ("actions", "Actions", estimates.actions, "Each policy's imagined actions, and the log's."),
    ("data", "The data", results.data_returns, "The returns of the logged episodes."),
    ("learning", "Learning", results.learning_curves, "Means, with bands that span the seeds."),
    ("scores", "Scores", results.scores, "The last checkpoints, with default options."),
    ("target", "Asking for a return", results.target_response, "Achieved against requested."),
    ("planning", "Planning", results.planning_time, "What is gained by a larger search."),
]
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>dtjax report</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<style>body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}
img{max-width:100%}table{border-collapse:collapse}h2{margin:2rem 0 0}
td,th{padding:.25rem .75rem;border-bottom:1px solid #ccc;text-align:left}</style>
"""  # noqa: E501


def page_path(out: PathLike) -> Path:
    page = as_path(out) if Path(out).suffix.lower() == ".html" else as_path(out) / "report.html"
    if page.exists() and not page.read_bytes().startswith(_HEAD[:60].encode()):
        raise DtjaxError(f"{page} exists and is not a dtjax report; choose another --out.")
    return page


def write_page(
    page: Path, sources: dict[str, Path | Agent], env: EnvLike | None, **options: Any
) -> None:
    """`options` are `evaluate`'s."""
    subjects = {name: subject_of(source, env, **options) for name, source in sources.items()}
    parts = [_HEAD, "<h1>dtjax report</h1>", _runs(subjects), *_verdicts(subjects)]
    for slug, title, caption, figure in _figures(subjects):
        file = style.save_beside(figure, page.with_name(f"{page.stem}-{slug}.png"))
        source = "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()
        width = round(110 * figure.get_figwidth())
        parts.append(
            f'<h2>{title}</h2><p>{caption}</p><img alt="{title}" width="{width}" src="{source}">'
        )
    replace_text(page, "\n".join(parts) + "</html>\n")


def named(given: Sequence[PathLike | Agent]) -> dict[str, Path | Agent]:
    if not given or not all(isinstance(each, (str, os.PathLike, Agent)) for each in given):
        raise DtjaxError("A report needs one or more run folders or agents.")
    sources = list(dict.fromkeys(s if isinstance(s, Agent) else as_path(s) for s in given))
    names = [s.name if isinstance(s, Agent) else s.resolve().name for s in sources]
    if len(set(names)) < len(names):
        names = [
            f"{s.name} ({n})" if isinstance(s, Agent) else str(s) for n, s in enumerate(sources, 1)
        ]
    return dict(zip(names, sources, strict=True))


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


def _figures(subjects: dict[str, Subject]) -> Iterator[tuple[str, str, str, Figure]]:
    each = subjects.items()
    sets = {s.run.data.get("name", name): s.run.data_returns for name, s in each}
    curves = {
        name if stage == MAIN else f"{name}: {stage}": found
        for name, s in each
        for stage in s.run.learners
        if (found := [row for row in s.metrics if row["stage"] == stage])
    }
    defaults = {name: s.default for name, s in each if s.default}
    targets = {name: (found, s.run.data_returns) for name, s in each if (found := _targets(s.rows))}
    searches = {name: found for name, s in each if (found := _searches(s.rows))}
    contents = *[_estimated(subjects)] * 3, sets, curves, defaults, targets, searches
    for (slug, title, draw, caption), content in zip(_SECTIONS, contents, strict=True):
        if content:
            yield slug, title, caption, draw(content)


def _estimated(subjects: dict[str, Subject]) -> dict[str, Any]:
    return {name + end: row for name, s in subjects.items() for end, row in s.estimates.items()}


def _table(head: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def line(cells: Sequence[Any], tag: str) -> str:
        return "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells)

    lines = [line(head, "th"), *(line(row, "td") for row in rows)]
    return f"<table>{''.join(f'<tr>{each}</tr>' for each in lines)}</table>"


def _verdicts(subjects: dict[str, Subject]) -> Iterator[str]:
    rows = [
        [
            name,
            gain_text(row),
            f"{row['tail']:.4g} (log {row['logged_tail']:.4g})",
            f"{row['unsupported']:.0%}",
            row["verdict"],
            row["reason"],
        ]
        for name, row in _estimated(subjects).items()
    ]
    head = ["Policy", "Gain [95%]", "Worst tenth", "Steps unlike the log", "Verdict", "Why"]
    if rows:
        yield "<h2>Which to ship</h2>" + _table(head, rows)
    for name, subject in subjects.items():
        if subject.choice:
            yield f"<p>{html.escape(f'{name} is {subject.choice}')}</p>"


def _runs(subjects: dict[str, Subject]) -> str:
    lines = []
    for name, subject in subjects.items():
        run, row = subject.run, subject.default
        found = (
            [row["episodes"], Estimate(row["return_mean"], *row["return_mean_interval"])]
            if row
            else ["", "not evaluated"]
        )
        trained = [
            run.data.get("name", "imported"),
            len(run.seeds),
            f"{subject.step:,}",
        ]
        given = (f"{k} {v}" for k, v in run.learner.example_options().items())
        lines.append([name, ", ".join([run.name, *given]), *trained, *found])
    return _table(["Run", "Agent", "Data", "Seeds", "Updates", "Episodes", "Return [95%]"], lines)
