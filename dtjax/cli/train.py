import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import tyro

from dtjax import algorithm
from dtjax.cli import auto
from dtjax.cli.flags import flags_of, parse_with
from dtjax.cli.inspect import print_run
from dtjax.cli.options import Cluster, Reading, options
from dtjax.errors import DtjaxError
from dtjax.settings import Monitoring

_AUTO = "auto"


@options
class Train:
    """Train a policy on logged episodes."""

    data: tyro.conf.Positional[tuple[str, ...]]  # files, Minari ids or folders, which are joined
    out: Path  # a new run folder
    env: str | None = None  # a Gymnasium id, where the data names none
    seeds: tuple[int, ...] = (0,)  # trained together
    preset: Literal["default", "paper"] = "default"
    start_from: Path | None = None  # a run whose weights, scaling and settings to begin with
    validation: tuple[str, ...] = ()  # data for the held-out loss, instead of a share of the rest
    json: bool = False
    reading: Reading
    cluster: Cluster


def _defaults(kind: Any, argv: Sequence[str]) -> Any:
    """Two options decide the other options' defaults, so they are read first."""
    early = argparse.ArgumentParser(prog="dtjax train", add_help=False, allow_abbrev=False)
    early.add_argument("--preset")
    early.add_argument("--start-from", "--start_from")
    known, _ = early.parse_known_args(argv)
    if known.start_from:
        from dtjax.runs.folder import open_run

        config = open_run(known.start_from).run.learner.config
        if type(config) is kind:
            return config
    return kind.paper() if known.preset == "paper" else kind()


def main(argv: Sequence[str]) -> None:
    name, *rest = argv or [""]
    kind = algorithm.find(name)
    if kind is None and name.lower() == _AUTO:
        return auto.main(rest)
    if kind is None or not algorithm.acts(kind):
        known = algorithm.known()
        names = "|".join(dict.fromkeys([*(each.__name__.lower() for each in known), _AUTO]))
        if name not in ("-h", "--help"):
            raise DtjaxError(f"Name the model first, as in: dtjax train {names} DATA --out RUN.")
        print(f"The agents are {names}, and each has its own settings.")
        kind, rest = known[0], [name]
    defaults = _defaults(kind, rest)
    groups = {"model": defaults, "stages": kind.stage_options(), "monitoring": Monitoring()}
    flags = {title: flags_of(group) for title, group in groups.items() if vars(group)}
    parsed = parse_with(Train, f"train {kind.__name__.lower()}", rest, **flags)
    args, config = parsed.command, defaults.replace(**vars(parsed.model))
    passed = vars(parsed.monitoring) | (vars(parsed.stages) if "stages" in flags else {})
    prints = args.cluster.join()
    from dtjax.training.api import train

    data = args.reading.load(args.data, args.env)
    passed |= {"seeds": args.seeds, "start_from": args.start_from}
    train(config, data, args.out, validation=args.validation or None, **passed)
    if prints:
        print_run(args.out, args.json)
