from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tyro

from dtjax.cli.flags import PolicyFlags, parse_with
from dtjax.cli.options import Reading, keep_compiled_programs, options
from dtjax.cli.output import print_estimates, print_json, print_table
from dtjax.errors import DtjaxError

_SHOWN_SHARE = 0.01  # of steps outside the logged range, from which an observation is listed


@options
class Estimate:
    """Say from the log alone how much better than its logger each run would do."""

    runs: tyro.conf.Positional[tuple[Path, ...]]  # run folders
    data: tuple[str, ...] = ()  # the log; by default the runs' own
    episodes: int | None = None  # to imagine; by default those of about 150,000 steps
    seed: int = 0  # of those episodes
    models: Path | None = None  # where world models are kept; by default ~/.cache/dtjax/worlds
    json: bool = False
    reading: Reading


def _departures(rows: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"run": run, **each, "unsupported": f"{each['unsupported']:.0%}"}
        for run, row in rows.items()
        for each in row["departures"]
        if each["role"] == "action" or each["unsupported"] >= _SHOWN_SHARE
    ]


def main(argv: Sequence[str]) -> None:
    policy = PolicyFlags()
    parsed = parse_with(Estimate, "estimate", argv, policy=policy.group)
    args, (settings, *others) = parsed.command, policy.settings(parsed.policy)
    if others:
        raise DtjaxError("An estimate is of one policy a run; give each option one value.")
    if not args.runs or (args.reading != Reading() and not args.data):
        raise DtjaxError("Name one or more runs, and with options for reading, their --data.")
    keep_compiled_programs()
    from dtjax.estimation.api import estimate

    data = args.reading.load(args.data) if args.reading != Reading() else list(args.data) or None
    settings |= {"episodes": args.episodes, "seed": args.seed, "models": args.models}
    found = estimate(args.runs, data, **settings)
    rows = {str(run): worth.to_json() for run, worth in zip(args.runs, found, strict=True)}
    if args.json:
        for run, row in rows.items():
            print_json({"run": run} | {name: row[name] for name in row if name != "actions"})
        return
    print_table(_departures(rows))
    print()
    print_estimates(rows)
