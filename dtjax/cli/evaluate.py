from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import tyro

from dtjax.cli.options import Acting, Cluster, options, parse
from dtjax.cli.output import print_json, print_table
from dtjax.errors import DtjaxError


@options
class Eval:
    """Score a run's last checkpoint, over all its seeds. Listing several values sweeps them."""

    run: tyro.conf.Positional[Path]
    env: str | None = None  # a Gymnasium id; by default the data's
    episodes: int = 100  # per training seed and setting
    seed: int = 0  # of the first episode
    backend: Literal["auto", "jax", "gymnasium"] = "auto"
    batch_size: int | None = None  # the most episodes at once; it changes no result
    video: Path | None = None  # also film the first episode, as an .mp4
    json: bool = False
    acting: Acting
    cluster: Cluster


def table_row(row: Mapping[str, Any]) -> dict[str, Any]:
    from dtjax.evaluation.statistics import Estimate

    titles = {
        "return_mean": "return [95%]",
        "return_iqm": "IQM [95%]",
        "score_mean": "score [95%]",
        "score_iqm": "IQM score [95%]",
    }
    found = {
        title: Estimate(row[key], *row[f"{key}_interval"])
        for key, title in titles.items()
        if key in row
    }
    counts = {"seeds": len(row["seeds"]), "episodes": row["episodes"]}
    return {
        "agent": row["agent"],
        **{name: row[name] for name in ("beam_width", "horizon") if name in row},
        **row["options"],
        **counts,
        **found,
        "ms_per_decision": row.get("ms_per_decision"),
    }


def main(argv: Sequence[str]) -> None:
    args = parse(Eval, "eval", argv)
    prints = args.cluster.join()
    from dtjax.evaluation.sweep import sweep
    from dtjax.io.runs import open_run, restore

    run = open_run(args.run)
    agent = restore(args.run)
    settings = args.acting.settings()
    env = agent.task if args.env is None or (agent.task and agent.task.id == args.env) else args.env
    if env is None:
        raise DtjaxError(
            f"The data of {args.run} named no environment; pass one, as in --env Hopper-v5."
        )
    if args.video and prints:
        from dtjax.viz.video import record_video

        record_video(agent.policy(agent.seeds[0], **settings[0]), env, args.video, seed=args.seed)
    passed = {name: getattr(args, name) for name in ("episodes", "seed", "backend", "batch_size")}
    rows = []
    for row in sweep(agent, env, settings, progress=prints, **passed):
        rows.append(row)
        if prints and args.json:
            print_json(row)
    if prints:
        if not args.json:
            print_table([table_row(row) for row in rows])
        run.store_evaluations(rows)
