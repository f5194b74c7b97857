from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tyro

from dtjax.cli.flags import PolicyFlags, flags_of, parse_with
from dtjax.cli.options import Cluster, options
from dtjax.cli.output import print_json, print_table
from dtjax.errors import DtjaxError
from dtjax.settings import Episodes


@options
class Eval:
    """Score a run's last checkpoint, over all its seeds. Listing several values sweeps them."""

    run: tyro.conf.Positional[Path]  # a run folder
    env: str | None = None  # a Gymnasium id; by default the data's
    video: Path | None = None  # also film the first episode, as an .mp4
    json: bool = False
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
    policy = PolicyFlags()
    parsed = parse_with(Eval, "eval", argv, episodes=flags_of(Episodes()), policy=policy.group)
    args, passed = parsed.command, vars(Episodes(**vars(parsed.episodes)))
    settings = policy.settings(parsed.policy)
    prints = args.cluster.join()
    from dtjax.envs.catalog import as_task
    from dtjax.runs.agent import restore
    from dtjax.runs.folder import open_run
    from dtjax.runs.sweep import sweep

    agent = restore(args.run)
    env = agent.task if args.env is None else as_task(args.env, agent.task)
    if env is None:
        raise DtjaxError(
            f"The data of {args.run} named no environment; pass one, as in --env Hopper-v5."
        )
    if args.video and prints:
        from dtjax.viz.video import record_video

        filmed = agent.policy(agent.seeds[0], **settings[0])
        record_video(filmed, env, args.video, seed=passed["seed"])
    rows = []
    for row in sweep(agent, env, settings, progress=prints, **passed):
        rows.append(row)
        if prints and args.json:
            print_json(row)
    if prints:
        if not args.json:
            print_table([table_row(row) for row in rows])
        if passed["max_steps"] is None:  # a report would take cut episodes for whole ones
            open_run(args.run).store("evaluations", rows)
