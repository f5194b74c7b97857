"""Runs on one log that have stages in common train each of them once."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dtjax.algorithm import MAIN, Algorithm
from dtjax.data.trajectories import Trajectories
from dtjax.data.wild import tamed
from dtjax.folders import is_run
from dtjax.runs import sources
from dtjax.runs.agent import Agent, restore
from dtjax.runs.description import Run
from dtjax.runs.folder import RunFolder, open_run
from dtjax.training.api import resume
from dtjax.training.warm_start import inherit


def train_once(
    configs: Mapping[str, Algorithm],
    data: Trajectories,
    out: Path,
    *,
    finished: Iterable[Agent] = (),
    start_from: Agent | None = None,
    defaults: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Agent:
    """Begins, continues or only opens the run in `out`.

    Args:
        configs: By stage, each with its number of updates.
        finished: Of this data and seed. A stage of theirs with the same settings is taken over,
            so what it learned must not depend on helpers that differ.
        start_from: Whose weights the last stage begins with.
        defaults: Of the run's policy options.
    """
    if not is_run(out):
        sound = tamed(data)
        learners = {stage: each.learner.fit(each, sound) for stage, each in configs.items()}
        known = {
            learner.config: (agent, name)
            for agent in finished
            for name, learner in agent.run.learners.items()
        }
        taken = {stage: known[each] for stage, each in configs.items() if each in known}
        saved = {stage: agent.checkpoints[name] for stage, (agent, name) in taken.items()}
        metrics = [
            row | {"stage": stage}
            for stage, (agent, name) in taken.items()
            for row in agent.metrics
            if row["stage"] == name
        ]
        if start_from:
            learners[MAIN], saved[MAIN] = inherit(start_from, learners[MAIN], (seed,))
        about = sound.returns, data.task, sources.describe(data)
        run = Run(learners, (seed,), *about, defaults=dict(defaults or {}))
        RunFolder.create(out, run, saved, metrics)
    folder = open_run(out)
    if all(folder.steps_done(stage) == each.steps for stage, each in configs.items()):
        return restore(out)
    return resume(out, dataclasses.replace(data, notes=()), progress=progress)
