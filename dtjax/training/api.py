"""`dtjax.train` and `dtjax.resume`."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils

from dtjax.agents.agent import LEARNERS, Agent
from dtjax.agents.critic import QFunction
from dtjax.base import Tree
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError, require
from dtjax.evaluation.evaluate import evaluate
from dtjax.io.folders import check_unused
from dtjax.io.load import load, with_environment
from dtjax.io.runs import Run, open_run, restore
from dtjax.settings import AGENTS, DT, TT, Critic
from dtjax.training.engine import Engine
from dtjax.training.logs import Callback
from dtjax.training.loop import Stage
from dtjax.training.warm_start import inherit

PathLike = str | os.PathLike[str]
_MONITORING_SEED = 2**30  # periodic evaluation must not use up the seeds of the final one


def train(
    config: DT | TT,
    data: Any,
    out: PathLike | None = None,
    *,
    steps: int | None = None,
    seeds: Iterable[int] = (0,),
    env: str | None = None,
    critic: bool | Critic = False,
    start_from: PathLike | Agent | None = None,
    eval_every: int = 0,
    eval_episodes: int = 10,
    log_every: int = 0,
    checkpoint_seconds: float = 60,
    tensorboard: bool = False,
    stream: bool | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Agent:
    """Trains one model per seed.

    Args:
        config: `DT()`, `BC()` or `TT()`.
        data: Trajectories, or anything that `load` takes.
        out: A new run folder. Without one, nothing is saved.
        steps: Overrides the config's number of updates.
        env: The environment's id, where the data does not name it.
        critic: Train a critic first, to guide the agent. `True` gives it at most five times
            the agent's updates.
        start_from: A run or agent whose weights and scaling to begin with.
        eval_every: Steps between evaluations of `eval_episodes` episodes; 0 for none.
        log_every: Steps between rows of metrics; 0 for about fifty rows, at least 10 apart.
        stream: Keep the data on the host. By default, only if the device is too small.
        callback: Receives each row of metrics.
    """
    if type(config) not in AGENTS.values():
        raise DtjaxError(
            f"The config must be dtjax.DT(), dtjax.BC() or dtjax.TT(), not {config!r}."
        )
    seeds = tuple(map(int, seeds))
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        raise DtjaxError(
            f"Seeds must be distinct whole numbers from 0 to 2**32 - 1, not {list(seeds)}."
        )
    if min(eval_every, log_every, checkpoint_seconds) < 0 or eval_episodes < 1:
        raise DtjaxError("Intervals cannot be negative, and evaluation needs an episode.")
    if tensorboard:
        require("tensorboardX", "tensorboard")
    if out is not None:
        check_unused(Path(out), "choose another --out, or continue it with dtjax resume")
    data = data if isinstance(data, Trajectories) else load(data)
    data = data if env is None else with_environment(data, env)
    if eval_every and data.task is None:
        raise DtjaxError(f"{data.name} names no environment to evaluate in; pass --env.")
    length: dict[str, int] = {} if steps is None else {"steps": steps}
    config = config.replace(**length)
    if critic is True:  # a short trial should be short in both stages
        critic = Critic(steps=min(Critic.steps, 5 * config.steps))
    configs: dict[str, Any] = ({"critic": critic} if critic else {}) | {"agent": config}
    learners = {stage: LEARNERS[type(c)].fit(c, data) for stage, c in configs.items()}
    first_weights = None
    if start_from is not None:
        source = start_from if isinstance(start_from, Agent) else restore(start_from)
        learners["agent"], first_weights = inherit(source, learners["agent"], data, seeds)
    about = {
        "name": data.name,
        "steps": data.steps,
        "fingerprint": data.fingerprint(),
        "recipe": data.recipe,
    }
    options = {
        "eval_every": eval_every, "eval_episodes": eval_episodes, "log_every": log_every,
        "checkpoint_seconds": checkpoint_seconds, "tensorboard": tensorboard, "stream": stream,
    }  # fmt: skip
    run = Run(learners, seeds, data.returns, data.task, about, options)
    if out is not None:
        _wait_for_all()  # every process has now seen that the folder is new
        if jax.process_index() == 0:
            run = run.create(Path(out), first_weights)
    with _lock(run):
        return _train_stages(run, data, callback, progress, first_weights)


def resume(
    path: PathLike,
    data: Any = None,
    *,
    steps: int | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Agent:
    """Continues a run exactly. `steps` is a new total; `data` is for data that has moved."""
    run = open_run(path)
    if not run.data:
        raise DtjaxError(f"{path} was imported, not trained; fine-tune it with --start-from.")
    with _lock(run):
        data = run.load_data(data)
        agent = run.learners["agent"]
        if steps is not None and steps != agent.config.steps:
            if steps < (done := run.steps_done("agent") or 0):
                raise DtjaxError(f"{path} is already at step {done:,}; pass --steps above that.")
            longer = dataclasses.replace(agent, config=agent.config.replace(steps=steps))
            run = dataclasses.replace(run, learners=run.learners | {"agent": longer})
            if jax.process_index() == 0:
                run.write_description()
        return _train_stages(run, data, callback, progress)


def _lock(run: Run) -> Any:
    return run.locked() if run.folder and jax.process_index() == 0 else contextlib.nullcontext()


def _wait_for_all() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("dtjax")


def _train_stages(
    run: Run,
    data: Trajectories,
    callback: Callback | None,
    progress: bool,
    first_weights: Tree = None,
) -> Agent:
    weights: dict[str, Tree] = {}
    progress = progress and jax.process_index() == 0

    def score(current: Tree) -> dict[str, Any]:
        agent = run.agent(weights | {"agent": current})
        policies = [agent.policy(seed) for seed in run.seeds]
        episodes = run.options["eval_episodes"]
        result = evaluate(policies, run.task, episodes, seed=_MONITORING_SEED, progress=False)
        return {"return": result.returns.mean(axis=1)}

    for name, learner in run.learners.items():
        stage = Stage(
            run, name, Engine(learner, data, run.seeds, run.options["stream"]), callback, progress
        )
        if name == "critic":
            weights[name] = stage.train()
            continue
        guide = None
        if "critic" in weights and isinstance(learner.config, DT):
            critic = jax.tree.map(
                lambda leaf: leaf[None].repeat(len(run.seeds), 0), run.learners["critic"]
            )
            guide = QFunction(critic, weights["critic"])
        stage.score = score if run.options["eval_every"] else None
        weights[name] = stage.train(guide, first_weights)
    _wait_for_all()  # so that any process can read the last checkpoint
    return run.agent(weights)
