from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import tyro

from dtjax import algorithm
from dtjax.cli.flags import grid
from dtjax.cli.options import options, parse
from dtjax.cli.output import print_facts, print_json, print_table
from dtjax.errors import DtjaxError
from dtjax.settings import Search


@options
class Bench:
    """Time planning, training, acting or evaluation, on a run or on random weights."""

    work: tyro.conf.Positional[Literal["plan", "train", "act", "eval"]]
    run: tyro.conf.Positional[Path | None] = None
    model: str | None = (
        None  # without a run: an agent, as for train; by default the first that fits
    )
    preset: Literal["default", "paper"] = "default"
    shape: Literal["hopper", "walker2d", "ant", "humanoid"] | tuple[int, int] = "hopper"
    """A robot, or the numbers of observations and actions."""
    beam_width: tuple[int, ...] = (32, 128)  # plan
    horizon: tuple[int, ...] = (5, 15)  # plan
    batch_size: tuple[int, ...] = ()  # episodes at once or, for train, windows per update
    seeds: int = 1  # train: how many together
    env: str | None = None  # eval; by default the run's, or Pendulum-v1
    episodes: tuple[int, ...] = (256,)  # eval
    backend: Literal["auto", "jax", "gymnasium"] = "auto"  # eval
    seconds: float = 1.0  # spent on each row
    plot: Path | None = None  # a PNG to write
    json: bool = False


def _plans(kind: Any) -> bool:
    return issubclass(kind.policy_options, Search)


def _algorithm(args: Bench) -> Any:
    if args.model is None:
        return next(kind for kind in algorithm.known() if args.work != "plan" or _plans(kind))
    if (kind := algorithm.find(args.model)) and algorithm.acts(kind):
        return kind
    raise DtjaxError(f"There is no agent '{args.model}'; dtjax train --help lists them.")


def _rows(args: Bench) -> Iterator[dict[str, Any]]:
    from dtjax.bench import measure
    from dtjax.data.noise import box, noise
    from dtjax.data.spaces import Space
    from dtjax.envs.catalog import as_task, make
    from dtjax.runs.agent import restore

    agent = args.run and restore(args.run)
    kind = type(agent.config) if agent else _algorithm(args)
    config = agent.config if agent else kind.paper() if args.preset == "paper" else kind()
    task = as_task(args.env or (agent and agent.task) or "Pendulum-v1")
    sizes = measure.SHAPES[args.shape] if isinstance(args.shape, str) else args.shape
    if min(*sizes, *args.batch_size, args.seeds) < 1:
        raise DtjaxError("Shapes, batch sizes and the number of seeds must be at least 1.")
    spaces = list(map(box, sizes))
    if agent:
        spaces = [agent.learner.profile.observation_space, agent.learner.profile.action_space]
    elif args.work == "eval":
        with make(task) as env:
            spaces = list(map(Space.from_gymnasium, (env.observation_space, env.action_space)))
    data = noise(spaces[0], spaces[1])
    if args.work == "train":
        for size in args.batch_size or [config.batch_size]:
            yield measure.training(config.replace(batch_size=size), data, args.seeds, args.seconds)
        return
    if args.work == "plan" and not _plans(kind):
        raise DtjaxError(f"{kind.__name__} does not plan; time it with dtjax bench act.")
    agent = agent or measure.untrained(config, data)
    for search in (
        grid({"beam_width": args.beam_width, "horizon": args.horizon})
        if args.work == "plan"
        else [{}]
    ):
        policy = agent.policy(agent.seeds[0], **agent.learner.example_options(), **search)
        if args.work == "eval":
            yield from (
                measure.evaluation(policy, task, n, backend=args.backend) for n in args.episodes
            )
        else:
            yield from (
                measure.acting(policy, size, args.seconds) for size in args.batch_size or [1]
            )


def main(argv: Sequence[str]) -> None:
    args = parse(Bench, "bench", argv)
    from dtjax.bench.machine import describe

    machine, rows = describe(), []
    for row in _rows(args):
        rows.append(
            {
                name.replace("decisions", "plans") if args.work == "plan" else name: row[name]
                for name in row
            }
        )
        if args.json:
            print_json({"work": args.work} | rows[-1] | machine)
    if not args.json:
        packages = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        print_facts(
            [
                ("Device", machine["device"]),
                ("Matrix GFLOP/s", machine["matrix_gflops"]),
                ("Versions", packages),
            ]
        )
        print_table(rows)
    if args.plot:
        from dtjax.viz import results, style

        settings = list(rows[0])[: list(rows[0]).index("median_ms")]
        style.save(results.benchmark([row | machine for row in rows], settings), args.plot)
