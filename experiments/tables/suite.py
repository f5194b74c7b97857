"""Tables of the scores that `experiments.suite` records."""

from collections.abc import Callable, Iterable

import numpy as np

from dtjax.envs.catalog import as_task
from dtjax.evaluation.statistics import Estimate, estimate
from experiments.record import read
from experiments.suite import BENCHMARKS, IMPROVABLE, SEEDS, STEADY
from experiments.tables.cells import Rows

HELD_OUT = ("workshop", "battery", "pointmaze-halls")
TITLES = {
    "bc": "BC", "dt": "DT", "tt": "TT", "critic": "The critic", "dt-critic": "DT with it",
    "tt-critic": "TT with it",
}  # fmt: skip
_IMPROVING = tuple(TITLES)[1:]


def _recorded(task: str, method: str) -> list[dict]:
    found = read("suite")
    keys = [f"{task}/{method}", *(f"{task}/{method}/{seed}" for seed in SEEDS)]
    return [found[key] for key in keys if key in found]


def _mean(task: str, method: str) -> Estimate:
    return estimate(np.array([row["returns"] for row in _recorded(task, method)]))[0]


def _between(found: Estimate, low: float, high: float) -> Estimate:
    return Estimate(*((value - low) / (high - low) for value in found))


def _gain(task: str, method: str) -> Estimate:
    return _between(_mean(task, method), _mean(task, "logger").value, _mean(task, "best").value)


def _score(task: str, method: str) -> Estimate:
    found, reference = _mean(task, method), as_task(_recorded(task, method)[0]["env"]).reference
    if task.startswith("hopper") and reference:
        return Estimate(*(100 * value for value in _between(found, *reference)))
    return found


def _rows(
    tasks: Iterable[str], methods: Iterable[str], cell: Callable[[str, str], Estimate]
) -> Rows:
    for task in tasks:
        counts = {method: len(_recorded(task, method)) for method in methods}
        if seeds := sorted({n for method, n in counts.items() if n and method != "logger"}):
            cells = (cell(task, method) if count else "" for method, count in counts.items())
            yield [task + " †" * (task in HELD_OUT), " to ".join(map(str, seeds)), *cells]


def steady() -> Rows:
    yield ["Mean return", "Seeds", "The log", *TITLES.values()]
    yield from _rows(STEADY, ["logger", *TITLES], _mean)


def gains() -> Rows:
    yield ["Gain", "Seeds", *(TITLES[method] for method in _IMPROVING)]
    yield from _rows(IMPROVABLE, _IMPROVING, _gain)


def benchmarks() -> Rows:
    yield ["Score", "Seeds", *(TITLES[method] for method in _IMPROVING)]
    yield from _rows(BENCHMARKS, _IMPROVING, _score)


def depth() -> Rows:
    methods = "tt", "tt-shallow", "tt-critic", "tt-critic-shallow"
    yield ["Gain or score", "Seeds", "TT", "At horizon 1", "With the critic", "At horizon 1"]
    for tasks, cell in [(IMPROVABLE, _gain), (BENCHMARKS, _score)]:
        compared = [task for task in tasks if any(_recorded(task, m) for m in methods[1::2])]
        yield from _rows(compared, methods, cell)
