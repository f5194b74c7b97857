"""Tables of time and memory."""

from typing import Any

from dtjax.evaluation.statistics import Estimate
from experiments.peers.time_to_score import WANTED_SCORE
from experiments.record import read
from experiments.tables.cells import Rows, number, parts


def peers(limit: int | None = None) -> Rows:
    found = read("peers")
    works, devices = map(dict.fromkeys, zip(*(key.split("/") for key in found), strict=True))
    yield ["Work: ratio (best peer's ms, dtjax's ms)", *devices]
    for work in list(works)[:limit]:
        rows = (found.get(f"{work}/{device}") for device in devices)
        yield [work, *(_ratio(row) if row else "" for row in rows)]


def _ratio(row: dict[str, Any]) -> str:
    return f"**{number(row['ratio'])}x** ({number(row['peer_ms'])}, {number(row['dtjax_ms'])})"


def headline_speed() -> Rows:
    return peers(6)


def shapes() -> Rows:
    found, robots = read("shapes"), ("hopper", "ant", "humanoid")
    yield ["Work: ms, compile s, peak MB", "Hopper (11, 3)", "Ant (27, 8)", "Humanoid (348, 17)"]
    for name in sorted({key.split("/")[0] for key in found}):
        rows = [found.get(f"{name}/{robot}") for robot in robots]
        yield [
            name,
            *(
                f"**{number(r['median_ms'])}**, {r['compile_s']:.1f}, {r['peak_mb']:.0f}"
                if r
                else ""
                for r in rows
            ),
        ]


def actor() -> Rows:
    yield [
        "Default policy",
        "Median, ms",
        "99th percentile, ms",
        "Compilations",
        "Memory growth, MB",
    ]
    for name, row in parts("actor").items():
        yield [
            name,
            number(row["median_ms"]),
            number(row["p99_ms"]),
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
        ", ".join(f"{mb:.0f}" for mb in parts("evaluation-memory").values()) + " MB",
    ]
    yield [
        "A decision with the critic, in PointMaze",
        "{ratio:.2f} times one without".format(**found["critic-cost"]),
    ]
    yield [
        "`dtjax --help`; `dtjax demo`",
        "{help_seconds:.2f} s; {demo_seconds:.0f} s".format(**found["commands"]),
    ]


def cold_start() -> Rows:
    found = read("cold-start")
    yield ["Work", "Tiny, s", "Large, s", "Large, peak MB"]
    for name in dict.fromkeys(key.split("/")[0] for key in found):
        tiny, large = found[f"{name}/tiny"], found[f"{name}/large"]
        seconds = (f"{row['seconds']:.1f}" for row in (tiny, large))
        yield [f"`{name}`", *seconds, number(large["peak_mb"])]


def time_to_score() -> Rows:
    curves = {name: row["points"] for name, row in read("time-to-score").items()}
    peer = _arrival(curves["d3rlpy"]) or curves["d3rlpy"][-1]
    yield ["DT", f"First point at {WANTED_SCORE} or more", "Ratio", "Last point"]
    for name, points in curves.items():
        first = _arrival(points)
        ratio = f"**{number(peer['seconds'] / first['seconds'])}x**" if first else ""
        yield [name, _told(first) if first else "none", ratio, _told(points[-1])]


def _arrival(points: list[dict[str, Any]]) -> dict[str, Any] | None:
    return next((point for point in points if point["score"][0] >= WANTED_SCORE), None)


def _told(point: dict[str, Any]) -> str:
    return (
        f"{number(point['seconds'])} s, {point['steps']:,.0f} updates: {Estimate(*point['score'])}"
    )


def shortcuts() -> Rows:
    yield ["Shortcut", "Benchmark", "Plain form's time over ours"]
    yield from (
        [name, row["work"], f"{row['ratio']:.2f}"] for name, row in read("shortcuts").items()
    )
