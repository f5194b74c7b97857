from collections.abc import Sequence
from pathlib import Path

import tyro

from dtjax.cli.options import keep_compiled_programs, options, parse
from dtjax.cli.output import print_facts, print_json, print_table
from dtjax.console import tell


@options
class Imagine:
    """Plot what a TT expects beside what happened, on episodes that it was not trained on."""

    run: tyro.conf.Positional[Path]
    data: tuple[str, ...] = ()  # other episodes than the run's own held-out ones
    episode: int | None = None  # among those; by default the longest
    step: int | None = None  # where the futures begin; by default a quarter of the way in
    horizon: int = 50
    samples: int = 16
    follow: bool = False  # follow the logged actions instead of sampling them
    compare: Path | None = None  # a DT run, whose action is drawn over TT's distribution
    out: Path | None = None  # a folder for the figures; by default RUN/imagine
    seed: int = 0
    json: bool = False


def main(argv: Sequence[str]) -> None:
    args = parse(Imagine, "imagine", argv)
    keep_compiled_programs()
    from dtjax.agents.tt.figures import draw_all
    from dtjax.folders import as_path
    from dtjax.runs.agent import restore
    from dtjax.runs.sources import held_out_data, load_like

    agent, out = restore(args.run), as_path(args.out or args.run / "imagine")
    recipe = agent.run.data.get("recipe")
    data = load_like(recipe, args.data) if args.data else held_out_data(agent.run)
    tell(data.notes)
    passed = {
        name: getattr(args, name)
        for name in ("episode", "step", "horizon", "samples", "follow", "seed")
    }
    found = draw_all(agent, data, out, dt=restore(args.compare) if args.compare else None, **passed)
    if args.json:
        return print_json(found)
    last = len(found["error"])
    ahead = sorted({step for step in (1, 2, 5, 10, 20, 50, last) if step <= last})
    print_table(
        [
            {
                "steps ahead": h,
                "state error": found["error"][h - 1],
                "nothing changes": found["baseline_error"][h - 1],
            }
            for h in ahead
        ]
    )
    print_facts([("Log-likelihood per step", found["log_likelihood_per_step"]), ("Figures", out)])
