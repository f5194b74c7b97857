from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import tyro

from dtjax.cli.flags import PolicyFlags, parse_with
from dtjax.cli.options import keep_compiled_programs, options
from dtjax.cli.output import print_facts, print_json
from dtjax.errors import DtjaxError


@options
class Export:
    """Write a whole policy as ONNX, or as a JAX program for CPU, CUDA and TPU, and check it."""

    run: tyro.conf.Positional[Path]  # a run folder
    out: Path  # a new folder, or a file that ends in .onnx
    inputs: tuple[Literal["mask", "taken"], ...] = ()  # what an ONNX file also takes
    seed: int | None = None  # the training seed; by default the run's first
    json: bool = False


def main(argv: Sequence[str]) -> None:
    policy = PolicyFlags()
    parsed = parse_with(Export, "export", argv, policy=policy.group)
    args = parsed.command
    keep_compiled_programs()
    from dtjax.runs.agent import restore
    from dtjax.runs.export import export

    agent, (settings, *others) = restore(args.run), policy.settings(parsed.policy)
    if others:
        raise DtjaxError("An export holds one policy; give each option one value.")
    seed = agent.seeds[0] if args.seed is None else args.seed
    difference = export(agent.policy(seed, **settings), args.out, args.inputs)
    if args.json:
        return print_json({"export": str(args.out), "largest_difference": difference})
    print_facts([("Export", args.out), ("Largest difference from the live policy", difference)])
