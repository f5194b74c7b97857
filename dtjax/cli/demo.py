import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

from dtjax.agents.dt.settings import BC, DT
from dtjax.agents.tt.settings import TT
from dtjax.cli.evaluate import table_row
from dtjax.cli.options import keep_compiled_programs, options, parse
from dtjax.cli.output import print_facts, print_json, print_table

_MODELS = {
    "bc": BC(steps=1000),
    "dt": DT(steps=2500),
    "tt": TT(steps=2000, width=64, head_width=128),
}
_SEARCHES = [
    {"beam_width": 1, "horizon": 1, "children": 1},
    {"beam_width": 4, "horizon": 2},
    {"beam_width": 16, "horizon": 5},
]


@options
class Demo:
    """Log mixed-quality Pendulum episodes, train BC, DT and TT on them, and compare the scores."""

    out: Path | None = None  # a new folder; by default runs/demo, numbered if that exists
    episodes: int = 50
    json: bool = False


def main(argv: Sequence[str]) -> None:
    args = parse(Demo, "demo", argv)
    keep_compiled_programs()
    import dtjax
    from dtjax.evaluation.statistics import estimate
    from dtjax.folders import as_path, check_unused
    from dtjax.runs.folder import open_run
    from dtjax.runs.sweep import sweep

    numbered = (Path("runs", f"demo-{n}" if n > 1 else "demo") for n in itertools.count(1))
    out = as_path(args.out or next(path for path in numbered if not path.exists()))
    check_unused(out)
    data, rows = dtjax.collect("pendulum"), []
    for name, config in _MODELS.items():
        print(f"Training and scoring {name.upper()}", file=sys.stderr)
        agent = dtjax.train(config, data, out / name)
        found = list(
            sweep(agent, data.task, _SEARCHES if name == "tt" else [{}], episodes=args.episodes)
        )
        open_run(out / name).store_evaluations(found)
        rows += found
    page = dtjax.report([out / name for name in _MODELS], out)
    logged = estimate(data.returns)
    if args.json:
        for row in [{"agent": "data", "return_mean": logged[0].value, "report": str(page)}, *rows]:
            print_json(row)
        return
    first = {"agent": "the data", "episodes": data.episodes, "return [95%]": logged[0]}
    shown = ["agent", "beam_width", "horizon", "episodes", "return [95%]", "ms_per_decision"]
    print_table([{name: row.get(name) for name in shown} for row in [first, *map(table_row, rows)]])
    print_facts([("Report", page)])
