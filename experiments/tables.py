"""Rewrites the tables and figures of the README and the docs from experiments/results.

python -m experiments.tables
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from dtjax.evaluation.statistics import Estimate
from experiments.record import read

ROOT = Path(__file__).parents[1]
Rows = Iterable[Sequence[Any]]
# D4RL v2, normalised: DT and TT from the trajectory-transformer README, BC from CORL's.
PUBLISHED = {
    "hopper-medium": {"bc": 53.5, "dt": 67.6, "tt": 61.1},
    "walker2d-medium": {"bc": 63.2, "dt": 74.0, "tt": 79.0},
    "halfcheetah-medium": {"bc": 42.4, "dt": 42.6, "tt": 46.9},
}
TITLES = {
    "bc": "BC", "top-bc": "Top-10% BC", "dt": "DT", "dt-delayed": "DT, rewards delayed",
    "dt-critic": "DT with the critic", "tt": "TT", "bc-short": "BC", "dt-short": "DT",
    "tt-short": "TT",
    "tt-critic": "TT with the critic", "tt-goals": "TT with goals",
}  # fmt: skip


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _estimate(row: dict[str, Any], unit: str = "score") -> Estimate:
    unit = unit if f"{unit}_mean" in row else "return"
    return Estimate(row[f"{unit}_mean"], *row[f"{unit}_mean_interval"])


def _scores(keep: Callable[[str, str], bool]) -> Iterable[tuple[str, str, str, dict[str, Any]]]:
    from experiments.scores import ENTRIES

    found = read("scores")
    for data, model, options in ENTRIES:
        row, extra = (
            found.get(f"{data}/{model} {options}"),
            re.sub(r"--(episodes|env) \S+", "", options).strip(),
        )
        if row and keep(data, extra):
            yield data, model, extra, row


def _score_rows(keep: Callable[[str, str], bool], published: bool = False) -> Rows:
    yield [
        "Data",
        "Model",
        "Training, min",
        "Episodes",
        *(["Score [95%]", "Published"] if published else ["Mean return [95%]"]),
    ]
    for data, model, extra, row in sorted(_scores(keep), key=lambda entry: entry[0]):
        minutes = f"{row['training_seconds'] / 60:.1f}" if row["training_seconds"] else ""
        name = TITLES[model] + (f", `{extra}`" if extra else "")
        cells = [data + " replica" * row["replica"], name, minutes, row["episodes"], _estimate(row)]
        yield cells + ([("" if extra else PUBLISHED[data].get(model, ""))] if published else [])


def peers(limit: int | None = None) -> Rows:
    yield ["Work", "Best peer, ms", "dtjax, ms", "Ratio"]
    for name, row in list(read("peers").items())[:limit]:
        yield [
            name,
            _number(row["peer_ms"]),
            _number(row["dtjax_ms"]),
            f"**{_number(row['ratio'])}x**",
        ]


def shapes() -> Rows:
    found, robots = read("shapes"), ("hopper", "ant", "humanoid")
    yield ["Work: ms, compile s, peak MB", "Hopper (11, 3)", "Ant (27, 8)", "Humanoid (348, 17)"]
    for name in sorted({key.split("/")[0] for key in found}):
        rows = [found.get(f"{name}/{robot}") for robot in robots]
        yield [
            name,
            *(
                f"**{_number(r['median_ms'])}**, {r['compile_s']:.1f}, {r['peak_mb']:.0f}"
                if r
                else ""
                for r in rows
            ),
        ]


def _entries(check: str) -> dict[str, Any]:
    return {k: v for k, v in read("checks")[check].items() if k not in ("device", "versions")}


def actor() -> Rows:
    yield [
        "Default policy",
        "Median, ms",
        "99th percentile, ms",
        "Compilations",
        "Memory growth, MB",
    ]
    for name, row in _entries("actor").items():
        yield [
            name,
            _number(row["median_ms"]),
            _number(row["p99_ms"]),
            row["compile_events"],
            f"{row['growth_mb']:.1f}",
        ]


def other() -> Rows:
    found = read("checks")
    yield ["Measurement", "Result"]
    for name, title in [
        ("load-1M", "1M Hopper steps from flat HDF5 to the device"),
        ("load-1M-gzip", "The same, gzipped as D4RL's files are"),
        ("load-10M", "10M steps"),
    ]:
        yield [
            title,
            "{seconds:.2f} s; peak {added_peak_mb:.0f} MB for {data_mb:.0f} MB of data".format(
                **found[name]
            ),
        ]
    yield [
        "1M steps from Minari to the device",
        "{seconds:.2f} s, {ratio:.2f} times Minari's own read".format(**found["load-minari"]),
    ]
    yield [
        "Peak memory after 100, 1,000 and 10,000 evaluation episodes",
        ", ".join(f"{mb:.0f}" for mb in _entries("evaluation-memory").values()) + " MB",
    ]
    yield [
        "A decision with the critic, in PointMaze",
        "{ratio:.2f} times one without".format(**found["critic-cost"]),
    ]
    yield [
        "`dtjax --help`; `dtjax demo`",
        "{help_seconds:.2f} s; {demo_seconds:.0f} s".format(**found["commands"]),
    ]


def replicas() -> Rows:
    yield ["Set", "D4RL: episodes, return", "Replica", "Largest gap in a state mean"]
    for name, row in _entries("replicas").items():
        both = (
            "{episodes:,.0f}, {return_mean:.0f} ± {return_std:.0f}".format(**row[who])
            for who in ("d4rl", "replica")
        )
        yield [name, *both, f"{row['state_mean_gap']:.3f} deviations"]


def demo() -> Rows:
    yield ["Policy", "Mean return [95%]"]
    for row in read("checks")["commands"]["demo"]:
        search = (
            ", beam {beam_width}, horizon {horizon}".format(**row["options"])
            if row["options"]
            else ""
        )
        yield [
            row["agent"].replace("data", "The data") + search,
            _estimate(row) if row["return_mean_interval"] else f"{row['return_mean']:.1f}",
        ]


def prediction() -> Rows:
    found, steps = read("checks")["prediction"], (1, 2, 5, 10, 20, 50)
    yield ["Steps ahead", *steps]
    for name, key in [("TT", "model"), ("Nothing changes", "baseline")]:
        yield [name, *(f"{found[key][step - 1]:.2f}" for step in steps)]


def mjx() -> Rows:
    yield ["Environment", "Median", "Largest", "Steps within 1e-3"]
    for name, row in read("mjx").items():
        if "median" in row:
            yield [
                f"`{name}`",
                f"{row['median']:.0e}",
                f"{row['largest']:.0e}",
                f"{row['share_within_1e-3']:.1%}",
            ]


def backends() -> Rows:
    yield ["Backend", "Episodes", "Mean return [95%]"]
    yield from (
        [row["backend"], row["episodes"], _estimate(row, "return")]
        for row in read("mjx").values()
        if "backend" in row
    )


def kills() -> Rows:
    row = read("checks")["kill and resume"]
    yield ["Kills", "Before the first checkpoint", "During a save", "Ended bit-equal"]
    yield [
        len(row["trials"]),
        row["before_first_checkpoint"],
        row["while_saving"],
        row["bit_equal"],
    ]


TABLES: dict[str, Callable[[], Rows]] = {
    **{
        f.__name__: f
        for f in (peers, shapes, actor, other, replicas, demo, prediction, mjx, backends, kills)
    },
    "headline-speed": lambda: peers(6),
    "headline-scores": lambda: _score_rows(
        lambda data, extra: data == "hopper-medium" and not extra, True
    ),
    "locomotion": lambda: _score_rows(
        lambda data, extra: data in PUBLISHED and not re.search("target|beam", extra), True
    ),
    "mazes": lambda: _score_rows(lambda data, _: "maze" in data),
    "discrete": lambda: _score_rows(lambda data, _: data.startswith(("key", "cart"))),
}


def with_tables(text: str) -> str:
    def render(match: re.Match[str]) -> str:
        head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in TABLES[match[1]]())
        rule = "|---" * (head.count(" | ") + 1) + "|"
        return "\n".join([f"<!-- table: {match[1]} -->", head, rule, *body, "<!-- end -->"])

    return re.sub(r"<!-- table: ([\w-]+) -->.*?<!-- end -->", render, text, flags=re.DOTALL)


def draw_figures() -> None:
    from dtjax.viz import results, style

    def rows(model: str, flag: str) -> list[dict[str, Any]]:
        return [
            r
            for d, m, extra, r in _scores(lambda *_: True)
            if (d, m) == ("hopper-medium", model) and flag in extra
        ]

    searches = {"TT on the hopper-medium replica": rows("tt", "")}
    style.save(results.planning_time(searches), ROOT / "docs/planning-time.png")
    targets = rows("dt", "--target-return")
    logged = read("checks")["replicas"]["hopper-medium"]["return_range"]
    style.save(
        results.target_response({"DT on the hopper-medium replica": (targets, logged)}),
        ROOT / "docs/target-return.png",
    )


if __name__ == "__main__":
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        page.write_text(with_tables(page.read_text()))
    draw_figures()
