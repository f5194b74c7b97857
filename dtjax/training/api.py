"""`dtjax.train` and `dtjax.resume`."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from dtjax.algorithm import MAIN, Algorithm, check_trainable
from dtjax.console import tell, warn
from dtjax.data.joining import conform
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.data.wild import find_wild, tamed
from dtjax.data.windows import held_out
from dtjax.envs.catalog import EnvLike
from dtjax.errors import DtjaxError, require
from dtjax.evaluation.evaluate import evaluate
from dtjax.folders import PathLike, as_path, check_unused
from dtjax.readers.load import load, with_environment
from dtjax.runs import sources
from dtjax.runs.agent import Agent, latest_checked, restore
from dtjax.runs.checkpoints import Checkpoint
from dtjax.runs.description import Run
from dtjax.runs.folder import RunFolder, open_run
from dtjax.runtime import hosts
from dtjax.settings import Monitoring, Settings, Training, declared
from dtjax.training.engine import Engine
from dtjax.training.logs import Callback, Logs
from dtjax.training.loop import Stage
from dtjax.training.state import as_helpers
from dtjax.training.warm_start import inherit, numbered_like

_MONITORING_SEED = 2**30  # periodic evaluation must not use up the seeds of the final one


def train(
    config: Algorithm,
    data: Any,
    out: PathLike | None = None,
    *,
    steps: int | None = None,
    seeds: Iterable[int] = (0,),
    env: EnvLike | None = None,
    validation: Any = None,
    start_from: PathLike | Agent | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    **options: Any,
) -> Agent:
    """Trains one model per seed.

    Args:
        config: The settings of a built-in agent, or of your own.
        data: Trajectories, or anything that `load` takes.
        out: A new run folder. Without one, nothing is saved until `agent.save`.
        steps: Overrides the config's number of updates.
        env: The data's environment, where the data does not name it. A run folder keeps an id,
            but not an instance or a factory.
        validation: Data for the held-out loss. Nothing is then held out of `data`.
        start_from: A run or agent whose weights and scaling to begin with.
        callback: Receives each row of metrics. If it raises, the run is saved and stops.
        options: The settings of `Monitoring`, such as `eval_every`, and the config's
            `stage_options`, which ask for helpers to be trained first.
    """
    check_trainable(config)
    seeds = tuple(map(int, seeds))
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        raise DtjaxError(
            f"Seeds must be distinct whole numbers from 0 to 2**32 - 1, not {list(seeds)}."
        )
    config = config if steps is None else config.replace(steps=steps)
    monitoring, stage_options = _distribute(options, Monitoring, config.stage_options)
    if monitoring.tensorboard:
        require("tensorboardX", "tensorboard")
    if out is not None:
        check_unused(as_path(out), "choose another --out, or continue it with dtjax resume")
    data = data if isinstance(data, Trajectories) else load(data)
    data = data if env is None else with_environment(data, env)
    if progress and hosts.is_first():
        tell(data.notes)
    if monitoring.eval_every and data.task is None:
        raise DtjaxError(f"{data.name} names no environment to evaluate in; pass --env.")
    source = (
        start_from if start_from is None or isinstance(start_from, Agent) else restore(start_from)
    )
    if source:
        data = numbered_like(source, data)
    configs = config.stages(stage_options, Profile.of(data), data.steps)
    for each in reversed(configs.values()):
        check_trainable(each, as_helper=True)
        if each.needs_rewards:
            data.need_rewards(type(each).__name__, ", or imitate it with BC or TT")
    about_validation = None
    if validation is not None:
        validation = conform(sources.load_like(data.recipe, validation), data)
        if progress and hosts.is_first():
            tell(f"Validation: {note}" for note in validation.notes if note not in data.notes)
        about_validation, validation = sources.describe(validation), tamed(validation)
        configs = {stage: each.replace(held_out=0.0) for stage, each in configs.items()}
    elif config.held_out > Training.held_out and not held_out(data, config.held_out).size:
        warn(f"A share of {config.held_out:g} holds out none of {data.episodes} episodes.")
    wild = list(find_wild(data))
    for cells in wild:
        warn(cells.note(data))
    about, data = sources.describe(data), tamed(data, wild)
    learners = {stage: each.learner.fit(each, data) for stage, each in configs.items()}
    begun: dict[str, Checkpoint] = {}
    if source:
        learners[MAIN], begun[MAIN] = inherit(source, learners[MAIN], seeds)
    run = Run(learners, seeds, data.returns, data.task, about, about_validation, monitoring)
    folder = None
    if out is not None:
        hosts.wait_for_all()  # every process has now seen that the folder is new
        folder = RunFolder.create(out, run, begun) if hosts.is_first() else None
    with folder.locked() if folder else contextlib.nullcontext():
        logs = Logs(run, folder, [], callback)
        return _train_stages(run, data, validation, begun, logs, progress)


def resume(
    path: PathLike,
    data: Any = None,
    *,
    steps: int | None = None,
    env: EnvLike | None = None,
    validation: Any = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Agent:
    """Continues a run exactly.

    Args:
        data, validation: The run's own, where they have moved or did not come from files.
        steps: A new total.
        env: For periodic evaluation, where the run was given an instance or a factory.
    """
    folder, writes = open_run(path), hosts.is_first()
    if not folder.run.data:
        raise DtjaxError(f"{path} was imported, not trained; fine-tune it with --start-from.")
    if validation is not None and not folder.run.validation:
        raise DtjaxError(f"{path} began without a validation set; leave it out.")
    with folder.locked() if writes else contextlib.nullcontext():
        run = folder.run
        data = sources.reload(run, data)
        if progress and writes:
            tell(data.notes)
        if run.validation:
            validation = sources.reload(run, validation, "validation")
        task = run.task or data.task
        if env is not None:
            task = with_environment(dataclasses.replace(data, task=task), env).task
        if run.monitoring.eval_every and task is None:
            raise DtjaxError(f"{path} is evaluated in an environment without an id; pass --env.")
        latest = {stage: latest_checked(folder, stage) for stage in run.learners}
        begun = {stage: checkpoint for stage, checkpoint in latest.items() if checkpoint}
        if steps is not None and steps != run.learner.config.steps:
            total = run.learner.config.replace(steps=steps).steps
            if total < (done := folder.steps_done() or 0):
                raise DtjaxError(f"{path} is already at step {done:,}; pass --steps above that.")
            folder = folder.extended(total, writes)
        run = dataclasses.replace(folder.run, task=task)
        logs = Logs(run, folder if writes else None, folder.metrics_up_to(begun), callback)
        return _train_stages(run, data, validation, begun, logs, progress)


def _distribute(options: Mapping[str, Any], *kinds: type[Settings]) -> list[Any]:
    known = [name for kind in kinds for name in declared(kind)]
    if unknown := [name for name in options if name not in known]:
        raise DtjaxError(f"train takes no {unknown[0]} here; its options are {', '.join(known)}.")
    return [kind(**{k: v for k, v in options.items() if k in declared(kind)}) for kind in kinds]


def _train_stages(
    run: Run,
    data: Trajectories,
    validation: Trajectories | None,
    begun: Mapping[str, Checkpoint],
    logs: Logs,
    progress: bool,
) -> Agent:
    done: dict[str, Checkpoint] = {}

    def score(current: Checkpoint) -> dict[str, Any]:
        agent, options = Agent(run, done | {MAIN: current}), run.learner.example_options()
        policies = [agent.policy(seed, **options) for seed in run.seeds]
        episodes = run.monitoring.eval_episodes
        result = evaluate(policies, run.task, episodes, seed=_MONITORING_SEED, progress=False)
        return {"return": result.returns.mean(axis=1)}

    with contextlib.closing(logs):
        for name, learner in run.learners.items():
            if name in begun and begun[name].step >= learner.config.steps:
                done[name] = begun[name]
                continue
            engine = Engine(learner, data, run.seeds, run.monitoring.stream, validation)
            scores = name == MAIN and run.monitoring.eval_every
            stage = Stage(run, name, engine, logs, progress, score if scores else None)
            done[name] = stage.train(as_helpers(run, done), begun.get(name))
    hosts.wait_for_all()  # so that any process can read the last checkpoint
    return Agent(run, done, logs.rows)
