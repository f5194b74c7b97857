"""Tables of the scores that `experiments.scores` records."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from dtjax.envs.catalog import as_task
from dtjax.evaluation.result import Result
from experiments.record import read
from experiments.scores import COMPARED, ENTRIES, LOCOMOTION, Entry
from experiments.tables.cells import Rows

# D4RL v2, normalised: DT and TT from the trajectory-transformer README, BC from CORL's.
PUBLISHED = {
    "hopper-medium": {"bc": 53.5, "dt": 67.6, "tt": 61.1},
    "walker2d-medium": {"bc": 63.2, "dt": 74.0, "tt": 79.0},
    "halfcheetah-medium": {"bc": 42.4, "dt": 42.6, "tt": 46.9},
    "hopper-medium-expert": {"bc": 52.3, "dt": 107.6, "tt": 110.0},
}
TITLES = {
    "bc": "BC", "top-bc": "Top-10% BC", "dt": "DT", "dt-critic": "DT with the critic", "tt": "TT",
    "tt-critic": "TT with the critic", "tt-goals": "TT with goals",
}  # fmt: skip


@dataclasses.dataclass
class Scored:
    """The recorded rows of one model and one set of options, one per training seed."""

    rows: list[dict[str, Any]]

    @staticmethod
    def of(data: str, model: str, options: str = "") -> Scored:
        found = read("scores")
        wanted = (e for e in ENTRIES if (e.data, e.model, e.options) == (data, model, options))
        return Scored([found[entry.key] for entry in wanted])

    def __str__(self) -> str:
        return str(self.result.score or self.result.mean)

    @property
    def result(self) -> Result:
        returns = np.array([row["returns"] for row in self.rows])
        env = self.rows[0]["env"]
        return Result(returns, returns, returns, env, "", as_task(env).reference)

    @property
    def minutes(self) -> str:
        seconds = [row["training_seconds"] for row in self.rows if row["training_seconds"]]
        return f"{np.mean(seconds) / 60:.1f}" if seconds else ""


def _name(data: str) -> str:
    return data + " replica" * Scored.of(data, "dt").rows[0]["replica"]


def locomotion() -> Rows:
    yield ["Data", "Seeds", *(TITLES[model] for model in COMPARED)]
    for data in LOCOMOTION:
        scored = [Scored.of(data, model) for model in COMPARED]
        yield [_name(data), len(scored[0].rows), *scored]
        yield ["*published*", "", *(PUBLISHED[data].get(model, "") for model in COMPARED)]


def training_minutes() -> Rows:
    yield ["Data", *(TITLES[model] for model in COMPARED)]
    for data in LOCOMOTION:
        yield [_name(data), *(Scored.of(data, model).minutes for model in COMPARED)]


def variants() -> Rows:
    yield ["Data", "DT", "DT, `--guidance 3`", "With the critic", "`--critic own`"]
    for data in LOCOMOTION:
        plain, guided = (Scored.of(data, "dt", options) for options in ("", "--guidance 3"))
        critic = Scored(Scored.of(data, "dt-critic").rows[:1])
        yield [_name(data), plain, guided, critic, Scored.of(data, "dt-critic", "--critic own")]


def delayed() -> Rows:
    yield ["Data", "DT", "DT, all reward on the last step"]
    for data in (entry.data for entry in ENTRIES if entry.model == "dt-delayed"):
        yield [_name(data), Scored(Scored.of(data, "dt").rows[:1]), Scored.of(data, "dt-delayed")]


def _listed(keep: Callable[[Entry], bool]) -> Rows:
    yield ["Data", "Model", "Training, min", "Episodes", "Mean return [95%]"]
    for entry in filter(keep, ENTRIES):
        scored = Scored.of(entry.data, entry.model, entry.options)
        name = TITLES[entry.model.removesuffix("-short")]
        name += f", `{entry.options}`" * entry.options.startswith("--critic")
        yield [entry.data, name, scored.minutes, entry.episodes, scored]


def mazes() -> Rows:
    return _listed(lambda entry: "maze" in entry.data)


def discrete() -> Rows:
    return _listed(lambda entry: entry.data.startswith(("key", "cart")))
