from collections.abc import Sequence
from pathlib import Path

import tyro

from dtjax.cli.inspect import print_data
from dtjax.cli.options import keep_compiled_programs, options, parse


@options
class Collect:
    """Log episodes as a Minari data set.

    The tasks are pendulum, key-door, key-door-pixels, maze, pointmaze-umaze, pointmaze-medium and
    pointmaze-large. A D4RL -v2 file gives a replica, logged by the policy stored in it.
    """

    task: tyro.conf.Positional[str]  # or any Gymnasium id
    out: Path  # a new folder
    steps: int | None = None  # at least this many; by default the task's own, or 1M for D4RL
    seed: int = 0
    policy: Path | None = None  # a run to act by; by default the task's own, or random actions
    json: bool = False


def main(argv: Sequence[str]) -> None:
    args = parse(Collect, "collect", argv)
    from dtjax.tasks.collect import collect

    keep_compiled_programs()
    policy = None
    if args.policy:
        from dtjax.runs.agent import restore

        agent = restore(args.policy)
        policy = agent.policy(agent.seeds[0])
    print_data(collect(args.task, args.out, args.steps, args.seed, policy=policy), args.json)
