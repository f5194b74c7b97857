"""What a report shows of each run or agent, with the evaluations that it lacked."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from dtjax.data.trajectories import Task
from dtjax.envs.catalog import EnvLike, as_task
from dtjax.folders import PathLike
from dtjax.runs.agent import Agent, restore
from dtjax.runs.description import Run
from dtjax.runs.folder import Row, RunFolder, open_run
from dtjax.runs.sweep import sweep


@dataclasses.dataclass(frozen=True)
class Subject:
    run: Run
    step: int
    metrics: Sequence[Row]
    evaluations: Sequence[Row]  # of that step, in one environment
    estimates: Mapping[str, Row] = dataclasses.field(default_factory=dict)  # by a name's ending
    choice: str | None = None  # what `train auto` kept, and why

    @property
    def rows(self) -> list[Row]:
        """The latest for each set of options, less the options that every policy needs."""
        example, found = self.run.learner.example_options(), {}
        for row in self.evaluations:
            varied = {
                k: v for k, v in row["options"].items() if k not in example or example[k] != v
            }
            if set(example) <= set(row["options"]):
                found[json.dumps(varied, sort_keys=True)] = row | {"options": varied}
        return list(found.values())

    @property
    def default(self) -> Row | None:
        return next((row for row in self.rows if not row["options"]), None)

    def missing(self) -> list[dict[str, Any]]:
        """The default options, and the learner's sweep unless half as many are already tried."""
        learner = self.run.learner
        suggested = learner.sweep(self.run.data_returns)
        names = {name for options in suggested for name in options}
        tried = [
            options
            for options in (row["options"] for row in self.rows)
            if options and all(k in names and not isinstance(v, str) for k, v in options.items())
        ]
        wanted: list[dict[str, Any]] = [] if self.default else [{}]
        wanted += suggested if len(tried) < len(suggested) // 2 else []
        return [learner.example_options() | options for options in wanted]


def subject_of(source: PathLike | Agent, env: EnvLike | None, **options: Any) -> Subject:
    """`options` are `evaluate`'s. Evaluations in a registered environment are kept in the run."""
    if isinstance(source, Agent):
        task = source.task if env is None else as_task(env, source.task)
        return _evaluated(source, task, [], options)
    folder = open_run(source)
    run, step, stored = folder.run, folder.steps_done() or 0, folder.records("evaluations")
    last = [row["env"] for row in stored if row["step"] == step][-1:]
    if env is not None:
        task = as_task(env, run.task)
    else:  # a stored name is never a module to import
        task = as_task(last[0].rpartition(":")[2], run.task) if last else run.task
    kept = task is not None and task.live is None

    def rows(step: int) -> list[Row]:
        return [
            row for row in stored if kept and task and (row["step"], row["env"]) == (step, task.id)
        ]

    judged = _estimates(folder, step)
    subject = Subject(run, step, folder.records("metrics"), rows(step), **judged)
    if not (task and options["episodes"] and subject.missing()):
        return subject
    agent = restore(source)  # training may have moved on since
    known = rows(agent.step)
    subject = _evaluated(agent, task, known, options)
    if kept:
        folder.store("evaluations", subject.evaluations[len(known) :])
    return dataclasses.replace(subject, **judged)


def _estimates(folder: RunFolder, step: int) -> dict[str, Any]:
    """The latest of that step for each set of options, and any candidates that it beat."""
    found = {
        "".join(f", {name} {value}" for name, value in row["options"].items()): row
        for row in folder.records("estimates")
        if row["step"] == step
    }
    if not (choice := folder.choice()):
        return {"estimates": found}
    found |= {
        f"/{name}": row for name, row in choice["candidates"].items() if name != choice["chosen"]
    }
    return {"estimates": found, "choice": f"the candidate {choice['chosen']}. {choice['reason']}"}


def _evaluated(
    agent: Agent, task: Task | None, known: list[Row], options: dict[str, Any]
) -> Subject:
    subject = Subject(agent.run, agent.step, agent.metrics, known)
    fresh = sweep(agent, task, subject.missing(), **options) if task and options["episodes"] else ()
    return dataclasses.replace(subject, evaluations=[*known, *fresh])
