"""Tables of the smaller experiments."""

from experiments.record import read
from experiments.tables.cells import Rows, mean_return, parts


def replicas() -> Rows:
    yield ["Set", "D4RL: episodes, return", "Replica", "Largest gap in a state mean"]
    for name, row in parts("replicas").items():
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
            mean_return(row) if row["return_mean_interval"] else f"{row['return_mean']:.1f}",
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
        [row["backend"], row["episodes"], mean_return(row)]
        for row in read("mjx").values()
        if "backend" in row
    )


def kills() -> Rows:
    row = read("checks")["kill and resume"]
    yield ["Kills", "Resumed from the middle", "During a save", "Ended bit-equal"]
    yield [
        len(row["trials"]),
        row["mid_run"],
        row["while_saving"],
        row["bit_equal"],
    ]


def two_modes() -> Rows:
    yield ["Actions of", "Left", "Into the obstacle", "Right"]
    for name, shares in read("checks")["two modes"]["shares"].items():
        yield [name, *(f"{share:.0%}" for share in shares)]
