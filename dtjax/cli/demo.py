import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

from dtjax.agents.dt.settings import BC, DT
from dtjax.agents.tt.settings import TT
from dtjax.agents.world.settings import WorldEnsemble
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
_ESTIMATED_SEARCH = _SEARCHES[1]
_WORLD = WorldEnsemble(steps=3000)


@options
class Demo:
    """Log mixed-quality Pendulum episodes, train BC, DT and TT, and score and estimate them."""

    out: Path | None = None  # a new folder; by default runs/demo, numbered if that exists
    episodes: int = 50
    json: bool = False


def main(argv: Sequence[str]) -> None:
    args = parse(Demo, "demo", argv)
    keep_compiled_programs()
    import dtjax
    from dtjax.evaluation.statistics import Estimate, estimate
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
        open_run(out / name).store("evaluations", found)
        rows += found
    print("Estimating them from the log alone", file=sys.stderr)
    for row in rows:
        if row["options"] in ({}, _ESTIMATED_SEARCH):
            sizes = {"world": _WORLD, "models": out / "world", "episodes": 3 * args.episodes}
            run = out / row["agent"].lower()
            worth = dtjax.estimate(run, data, progress=False, **sizes | row["options"])
            gain = worth.gain, worth.gain_low, worth.gain_high
            row["estimate"] = Estimate(*(worth.logged + each for each in gain))
            row["verdict"] = worth.verdict
    page = dtjax.report([out / name for name in _MODELS], out)
    logged = estimate(data.returns)
    if args.json:
        for row in [{"agent": "data", "return_mean": logged[0].value, "report": str(page)}, *rows]:
            print_json(row)
        return
    first = {"agent": "the data", "episodes": data.episodes, "return [95%]": logged[0]}
    shown = ["agent", "beam_width", "horizon", "episodes", "ms_per_decision", "return [95%]"]
    shown += ["from the log alone [95%]", "verdict"]
    lines = (row | table_row(row) | {shown[-2]: row.get("estimate")} for row in rows)
    print_table([{name: line.get(name) for name in shown} for line in [first, *lines]])
    print_facts([("Report", page)])
