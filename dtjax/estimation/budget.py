"""Fits the work of `train_auto` into a time budget."""

import time

from dtjax.agents.world.settings import WorldEnsemble
from dtjax.algorithm import MAIN
from dtjax.bench import measure
from dtjax.console import warn
from dtjax.data.trajectories import Trajectories
from dtjax.estimation.candidates import CLONES, candidates, only_a_clone
from dtjax.estimation.world import obstacle

_LEAST_SHARE = 0.1  # of the usual updates; with fewer, a clone may no longer be one
_UPDATES_PER_ESTIMATE = 1500  # of the clone, which take as long as imagining its episodes
_SPARE = 1.1  # for logging and checkpoints


def share(data: Trajectories, deadline: float) -> float:
    """Of the usual updates, so as to end by that `time.monotonic`. It times a few of each kind."""
    judged = not obstacle(data)
    tried = (candidates if judged else only_a_clone)(data, 1.0)
    configs = [each for candidate in tried.values() for each in candidate.stages.values()]
    configs = list(dict.fromkeys(configs + [WorldEnsemble().sized(data.steps)] * judged))
    by_kind = {type(each): each for each in reversed(configs)}
    timed = {kind: measure.training(each, data, 1, 0.2) for kind, each in by_kind.items()}
    training = sum(timed[type(each)]["median_ms"] / 1e3 * (each.steps or 0) for each in configs)
    clone = timed[type(tried[CLONES[0]].stages[MAIN])]
    estimate = clone["compile_s"] + _UPDATES_PER_ESTIMATE * clone["median_ms"] / 1e3
    fixed = judged * len(tried) * estimate + sum(row["compile_s"] for row in timed.values())
    found = (deadline - time.monotonic() - fixed) / (_SPARE * training)
    if found < _LEAST_SHARE:
        over = (_LEAST_SHARE - found) * _SPARE * training
        warn(f"Even the shortest sound training will overrun the budget by about {over:.0f} s.")
    return float(min(max(found, _LEAST_SHARE), 1))
