from collections.abc import Sequence
from pathlib import Path

import tyro

from dtjax.cli.options import keep_compiled_programs, options, parse
from dtjax.cli.output import print_facts, print_json


@options
class Report:
    """Write one self-contained HTML page about some runs, and each figure as a PNG."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    out: Path = Path("report.html")  # an .html file or a folder
    episodes: int = 10  # for each evaluation that the runs lack; 0 runs and estimates none
    env: str | None = None
    json: bool = False


def main(argv: Sequence[str]) -> None:
    args = parse(Report, "report", argv)
    keep_compiled_programs()
    from dtjax.estimation.reporting import report

    page = report(args.runs, args.out, args.episodes, args.env)
    print_json({"report": str(page)}) if args.json else print_facts([("Report", page)])
