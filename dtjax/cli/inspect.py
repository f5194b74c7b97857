from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tyro

from dtjax.cli.options import Reading, options, parse
from dtjax.cli.output import print_estimates, print_facts, print_json, show
from dtjax.folders import is_choosing, is_run

_BAR, _INSTRUCTIONS = 40, 10


@options
class Inspect:
    """Describe a data set, or a run."""

    sources: tyro.conf.Positional[tuple[str, ...]]  # data files, Minari ids or folders; or one run
    env: str | None = None  # check the data against this environment
    json: bool = False
    reading: Reading


def main(argv: Sequence[str]) -> None:
    args = parse(Inspect, "inspect", argv)
    if len(args.sources) == 1 and (is_run(args.sources[0]) or is_choosing(args.sources[0])):
        print_run(args.sources[0], args.json)
    else:
        print_data(args.reading.load(args.sources, args.env), args.json)


def print_data(data: Any, as_json: bool) -> None:
    from dtjax.data.summary import summarise

    found = summarise(data)
    if as_json:
        return print_json(found)
    text = {name: show(value) for name, value in found.items()}
    counts, edges = found["return_histogram"].values()
    bars = [
        (
            "",
            f"{show(low):>10} to {show(high):>10} {count:>7,} "
            f"{'#' * -(-_BAR * count // max(counts))}",
        )
        for count, low, high in zip(counts, edges, edges[1:], strict=False)
    ]

    def named(role: str) -> str:
        return ": ".join(filter(None, [found[f"{role}_space"], ", ".join(found[f"{role}_names"])]))

    returns = [
        (
            "Return",
            "mean {return_mean}, deviation {return_std}, {return_min} to {return_max}".format(
                **text
            ),
        ),
        *bars,
        ("Target return", "predicted per state; `best` is {target_return}".format(**text)),
    ]
    print_facts(
        [
            ("Data", data.name),
            ("Environment", found["env"] or "not named; pass --env to evaluate"),
            ("Observations", named("observation")),
            ("Actions", named("action")),
            (
                "Episodes",
                "{episodes}: {terminated} terminated, {timed_out} timed out".format(**text),
            ),
            (
                "Steps",
                "{steps}: {length_min} to {length_max} per episode, mean {length_mean}".format(
                    **text
                ),
            ),
            *returns * data.has_rewards,
            *[("Variation", _variation(found))] * (found["varied"] is not None),
            *(("Instruction", each) for each in found["instructions"][:_INSTRUCTIONS]),
            ("Constant columns", ", ".join(found["constant_columns"]) or "none"),
            *(("Note", note) for note in found["notes"]),
        ]
    )


def _variation(found: dict[str, Any]) -> str:
    shares = ", ".join(f"{name} {share:.0%}" for name, share in found["variation"].items())
    verdict = (
        "the logger varied enough to learn what its actions do"
        if found["varied"]
        else "the logger hardly varied, so expect to match it and not to beat it"
    )
    return f"{verdict} (unexplained by the situation: {shares})"


def print_run(path: str | Path, as_json: bool) -> None:
    from dtjax.runs.folder import open_run

    folder = open_run(path)
    run, metrics, stages = folder.run, folder.records("metrics"), {}
    for stage, learner in run.learners.items():
        last = [row for row in metrics if row["stage"] == stage][-len(run.seeds) :]
        keys: list[str] = [
            key for key in ("loss", "held_out_loss", "seconds") if last and key in last[0]
        ]
        means: dict[str, Any] = {key: sum(row[key] for row in last) / len(last) for key in keys}
        stages[stage] = {
            "step": folder.steps_done(stage),
            **means,
            "settings": vars(learner.config),
        }
    env, choice = run.task and run.task.id, folder.choice()
    if as_json:
        about: Any = {
            "run": str(path),
            "agent": run.name,
            "seeds": run.seeds,
            "env": env,
            "data": run.data,
        }
        about |= {"defaults": run.defaults} if run.defaults else {}
        about |= {"choice": choice} if choice else {}
        return print_json(about | {"stages": stages, "versions": run.versions})
    facts: list[tuple[str, Any]] = [
        ("Run", path),
        ("Agent", run.name),
        ("Seeds", " ".join(map(str, run.seeds))),
    ]
    facts += [("Data", run.data.get("name", "imported")), ("Environment", env or "not named")]
    for role in ("observation", "action"):
        space = getattr(run.learner.profile, f"{role}_space")
        names = ", ".join(name for field in space.fields for name in field.names)
        facts.append((f"{role.capitalize()}s", ": ".join(filter(None, [str(space), names]))))
    for stage, found in stages.items():
        settings = found.pop("settings")
        facts.append(
            (
                f"{stage.capitalize()} state",
                ", ".join(f"{k.replace('_', ' ')} {show(v)}" for k, v in found.items()),
            )
        )
        facts.append(
            (f"{stage.capitalize()} settings", " ".join(f"{k}={v}" for k, v in settings.items()))
        )
    if run.defaults:
        facts.append(("Acts with", " ".join(f"{k}={v}" for k, v in run.defaults.items())))
    print_facts(facts)
    if choice:
        if choice["candidates"]:
            print()
            print_estimates(choice["candidates"], "candidate")
        print_facts([("Chosen", f"{choice['chosen']}. {choice['reason']}")])
