import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import tyro

from dtjax.cli.inspect import print_run
from dtjax.cli.options import Cluster, Reading, options, parse
from dtjax.errors import DtjaxError
from dtjax.settings import AGENTS, Critic


@options
class Train:
    """Train a policy on logged episodes."""

    data: tyro.conf.Positional[tuple[str, ...]]  # files, Minari ids or folders, which are joined
    out: Path  # a new run folder
    env: str | None = None  # a Gymnasium id, where the data names none
    seeds: tuple[int, ...] = (0,)  # trained together
    preset: Literal["default", "paper"] = "default"
    critic: bool = False  # first train a critic, to stitch episodes and beat the data
    critic_steps: int | None = None
    start_from: Path | None = None  # a run whose weights, scaling and settings to begin with
    eval_every: int = 0  # steps between evaluations; 0 for none
    eval_episodes: int = 10
    log_every: int = 0  # steps between rows of metrics; 0 for about fifty rows, at least 10 apart
    checkpoint_seconds: float = 60
    tensorboard: bool = False
    stream: bool | None = None  # keep the data on the host; by default only if it must be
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
        from dtjax.io.runs import open_run

        config = open_run(known.start_from).learners["agent"].config
        if type(config) is kind:
            return config
    return kind.paper() if known.preset == "paper" else kind()


def main(argv: Sequence[str]) -> None:
    name, *rest = argv or [""]
    if name in ("-h", "--help"):
        name, rest = "dt", [name]
    if name.lower() not in AGENTS:
        raise DtjaxError("Name the model first, as in: dtjax train dt|bc|tt DATA --out RUN.")
    kind = AGENTS[name.lower()]
    # The settings are checked after parsing, as the parser would wrap their errors in its own.
    unchecked = type(kind.__name__, (kind,), {"__post_init__": lambda _: None})
    model = "model", unchecked, dataclasses.field(default=unchecked(**vars(_defaults(kind, rest))))
    command = dataclasses.make_dataclass(
        "Train",
        [model],
        bases=(Train,),
        namespace={"__doc__": Train.__doc__},
        frozen=True,
        kw_only=True,
    )
    args: Any = parse(command, f"train {name}", rest)
    config = kind(**vars(args.model))
    prints = args.cluster.join()
    from dtjax.training.api import train

    passed = (
        "seeds",
        "start_from",
        "eval_every",
        "eval_episodes",
        "log_every",
        "checkpoint_seconds",
        "tensorboard",
        "stream",
    )
    critic = args.critic if args.critic_steps is None else Critic(steps=args.critic_steps)
    data = args.reading.load(args.data, args.env)
    train(config, data, args.out, critic=critic, **{name: getattr(args, name) for name in passed})
    if prints:
        print_run(args.out, args.json)
