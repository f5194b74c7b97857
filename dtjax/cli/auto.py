from collections.abc import Sequence
from pathlib import Path

import tyro

from dtjax.cli.inspect import print_run
from dtjax.cli.options import Reading, keep_compiled_programs, options, parse


@options
class Auto:
    """Train the policies that suit a log, estimate them, and keep the best that is sure."""

    data: tyro.conf.Positional[tuple[str, ...]]  # files, Minari ids or folders, which are joined
    out: Path  # a new run folder, or an unfinished one to continue
    minutes: float | None = None  # a time budget
    seed: int = 0  # of training
    env: str | None = None  # a Gymnasium id for later evaluation; it is never stepped here
    models: Path | None = None  # where world models are kept; by default ~/.cache/dtjax/worlds
    json: bool = False
    reading: Reading


def main(argv: Sequence[str]) -> None:
    args = parse(Auto, "train auto", argv)
    keep_compiled_programs()
    from dtjax.estimation.auto import train_auto

    data = args.reading.load(args.data, args.env)
    train_auto(data, args.out, minutes=args.minutes, seed=args.seed, models=args.models)
    print_run(args.out, args.json)
