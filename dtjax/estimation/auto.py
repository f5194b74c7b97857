"""`dtjax.train_auto`: from a log to the policy to ship."""

import dataclasses
import json
import math
import shutil
import time
from pathlib import Path
from typing import Any

from dtjax.agents.world.settings import WorldEnsemble
from dtjax.console import tell, warn
from dtjax.data.trajectories import Trajectories
from dtjax.data.wild import find_wild
from dtjax.errors import DtjaxError, first_line
from dtjax.estimation import budget
from dtjax.estimation.candidates import (
    CLONES,
    Candidate,
    actions_matter,
    candidates,
    choose,
    only_a_clone,
    shortened,
)
from dtjax.estimation.judge import Judge
from dtjax.estimation.world import obstacle, world_of
from dtjax.evaluation.step import episode_seeds
from dtjax.folders import (
    PLAN,
    PathLike,
    as_path,
    check_unused,
    is_choosing,
    new_folder,
    replace_text,
    writing,
)
from dtjax.readers.load import load, load_with
from dtjax.runs import sources
from dtjax.runs.agent import Agent, restore
from dtjax.runs.folder import CHOICE, Row, open_run
from dtjax.training.loop import Interrupted
from dtjax.training.sharing import train_once

_FORMAT = 1  # of the plan and the choice


@dataclasses.dataclass(frozen=True)
class _Plan:
    """What continuing needs to know."""

    data: dict[str, Any]
    env: str | None
    seed: int
    share: float  # of the usual updates
    models: str | None
    format: int = _FORMAT


def train_auto(
    data: Any,
    out: PathLike,
    *,
    minutes: float | None = None,
    seed: int = 0,
    models: PathLike | None = None,
    progress: bool = True,
) -> Agent:
    """Trains the candidates that suit a log, estimates them, and keeps the best that is sure.

    That is a clone of the logger if none is surely better. No environment is used.

    Args:
        data: Trajectories, or anything that `load` takes. None when continuing from files.
        out: A new folder, which becomes the chosen policy's run; or one to continue.
        minutes: A time budget. Every network then gets fewer updates, if need be.
        seed: Of the candidates' training.
        models: As for `estimate`.

    Returns:
        The chosen agent. `out/choice.json` says why, and `out/candidates` holds all of them.
    """
    began, out = time.monotonic(), as_path(out)
    if minutes is not None and not (minutes > 0 and math.isfinite(minutes)):
        raise DtjaxError(f"The time budget must be above 0 minutes, not {minutes}.")
    episode_seeds(seed, 1)
    if is_choosing(out):
        plan, data = _continued(out, data)
    else:
        check_unused(out)
        data = data if isinstance(data, Trajectories) else load(data)
        share = 1.0 if minutes is None else budget.share(data, began + 60 * minutes)
        kept = None if models is None else str(as_path(models).resolve())
        env = data.task.id if data.task and data.task.live is None else None
        plan = _Plan(sources.describe(data), env, seed, share, kept)
        with new_folder(out) as scratch:
            replace_text(scratch / PLAN, json.dumps(vars(plan), indent=1))
    tell(data.notes * progress)
    for cells in find_wild(data):
        warn(cells.note(data))
    try:
        choice = _choice(plan, data, out / "candidates", progress)
    except Interrupted as stop:
        raise Interrupted(f"Stopped; continue with dtjax resume {out}.", stop.number) from None
    chosen = out / "candidates" / choice["chosen"]
    with writing(out):
        shutil.copytree(chosen, out, ignore=shutil.ignore_patterns("run.json"), dirs_exist_ok=True)
        replace_text(out / CHOICE, json.dumps({"format": _FORMAT} | choice))
        replace_text(out / "run.json", (chosen / "run.json").read_text(encoding="utf-8"))
        (out / PLAN).unlink()
    agent = restore(out)
    return dataclasses.replace(agent, run=dataclasses.replace(agent.run, task=data.task))


def _continued(out: Path, data: Any) -> tuple[_Plan, Trajectories]:
    try:
        plan = _Plan(**json.loads((out / PLAN).read_bytes()))
        options, fingerprint = dict(plan.data["recipe"] or {}), plan.data["fingerprint"]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise DtjaxError(f"{out / PLAN} is damaged ({first_line(error)}); train anew.") from error
    if data is None and not options:
        raise DtjaxError("The run's data did not come from a file; pass it as data.")
    if not isinstance(data, Trajectories):
        files = options.pop("sources", None)
        data = load_with([files if data is None else data], options, plan.env if options else None)
    if data.fingerprint() != fingerprint:
        raise DtjaxError(f"{out} began on other data than {data.name}; choose another --out.")
    return plan, data


def _choice(plan: _Plan, data: Trajectories, folder: Path, progress: bool) -> Row:
    agents: dict[str, Agent] = {}

    def train(name: str, candidate: Candidate) -> None:
        tell([f"Candidate: {name}"] * progress)
        agents[name] = train_once(
            candidate.stages,
            data,
            folder / name,
            finished=agents.values(),
            start_from=agents.get(candidate.start_from or ""),
            defaults=candidate.defaults,
            seed=plan.seed,
            progress=progress,
        )

    if reason := obstacle(data):
        train(*only_a_clone(data, plan.share).popitem())
        why = f"It imitates the logger, as nothing can be estimated: {reason}"
        return {"chosen": CLONES[0], "reason": why, "candidates": {}}
    for name, candidate in candidates(data, plan.share).items():
        if not candidate.has_critic or actions_matter(agents):
            train(name, candidate)
    tell(["The world model, and each candidate in it"] * progress)
    world = shortened(WorldEnsemble().sized(data.steps), plan.share)
    judge, estimates = Judge(world_of(data, world, plan.models, progress), data), {}
    for name, agent in agents.items():
        run = open_run(folder / name)
        if not run.records("estimates"):
            about = {"step": agent.step, "options": {}, "data": data.name}
            run.store("estimates", [about | judge.worth([agent.policy()]).to_json()])
        estimates[name] = run.records("estimates")[0]
    chosen, why = choose(estimates)
    return {"chosen": chosen, "reason": why, "candidates": estimates}
