from collections.abc import Sequence
from pathlib import Path

import tyro

from dtjax.cli.inspect import print_run
from dtjax.cli.options import Cluster, options, parse
from dtjax.errors import DtjaxError
from dtjax.folders import is_choosing


@options
class Resume:
    """Continue a run from its last checkpoint, exactly as if it had not stopped."""

    run: tyro.conf.Positional[Path]
    steps: int | None = None  # a new total, to extend the run
    data: tuple[str, ...] = ()  # where the data is now, if it has moved
    validation: tuple[str, ...] = ()  # the same, for its validation set
    env: str | None = None  # for periodic evaluation, if the run's environment had no id
    json: bool = False
    cluster: Cluster


def main(argv: Sequence[str]) -> None:
    args = parse(Resume, "resume", argv)
    prints = args.cluster.join()
    from dtjax.estimation.auto import train_auto
    from dtjax.training.api import resume

    data, validation = args.data or None, args.validation or None
    if not is_choosing(args.run):
        resume(args.run, data, steps=args.steps, env=args.env, validation=validation)
    elif args.steps or args.env or validation:
        raise DtjaxError(f"{args.run} has not chosen a policy yet; resume it with only --data.")
    else:
        train_auto(data, args.run)
    if prints:
        print_run(args.run, args.json)
