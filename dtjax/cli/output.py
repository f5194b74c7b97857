"""Results on stdout. Users' text is never read as markup or as terminal codes."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def show(value: Any) -> str:
    if isinstance(value, float):
        return (
            f"{value:,.0f}"
            if abs(value) >= 1e4
            else f"{value:.2f}"
            if abs(value) >= 1
            else f"{value:.3g}"
        )
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    text = "" if value is None else str(value)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_json(row: Mapping[str, Any]) -> None:
    print(json.dumps(row), flush=True)


def _print(table: Table) -> None:
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    names = [
        name
        for name in dict.fromkeys(n for row in rows for n in row)
        if any(show(r.get(name)) for r in rows)
    ]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in names:
        table.add_column(name.replace("_", " "), overflow="fold")
    for row in rows:
        table.add_row(*(show(row.get(name)) for name in names))
    _print(table)


def print_facts(facts: Sequence[tuple[str, Any]]) -> None:
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in facts:
        table.add_row(name, show(value))
    _print(table)


def print_estimates(rows: Mapping[str, Mapping[str, Any]], title: str = "run") -> None:
    """Of one log, as `Worth.to_json` gives them."""
    from dtjax.evaluation.statistics import gain_text

    first = next(iter(rows.values()))
    print_table(
        [
            {title: name, f"gain per {first['per']} [95%]": gain_text(row)}
            | {"worst tenth": row["tail"], "verdict": row["verdict"], "why": row["reason"]}
            for name, row in rows.items()
        ]
    )
    logged = f"mean {show(first['logged'])}, worst tenth {show(first['logged_tail'])}"
    backtest = f"the model gives the logger {show(first['backtest']['imagined'])}"
    print_facts([("The log", logged), ("Backtest", backtest)])
