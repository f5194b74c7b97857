"""A trained model with everything needed to act."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np

from dtjax.algorithm import MAIN
from dtjax.base import Helper, Learner, Params, TrainedPolicy
from dtjax.console import warn
from dtjax.data.noise import noise
from dtjax.data.trajectories import Task
from dtjax.data.windows import Split
from dtjax.errors import DtjaxError
from dtjax.folders import PathLike
from dtjax.runs.checkpoints import Checkpoint
from dtjax.runs.description import Run
from dtjax.runs.folder import Row, RunFolder, damaged, open_run
from dtjax.runtime.numerics import seeded
from dtjax.trees import Tree, take


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Agent:
    """What `train` and `restore` return: a run as it stood at one checkpoint of each stage."""

    run: Run
    checkpoints: dict[str, Checkpoint]
    metrics: Sequence[Row] = ()  # that training logged

    def __repr__(self) -> str:
        return f"Agent({self.name}, seeds={list(self.seeds)})"

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def learner(self) -> Any:
        """The `Learner`, of the class that its config names."""
        return self.run.learner

    @property
    def config(self) -> Any:
        """The `Algorithm` that was trained."""
        return self.run.learner.config

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.run.seeds

    @property
    def task(self) -> Task | None:
        """The data's environment, for `evaluate`."""
        return self.run.task

    @property
    def data_returns(self) -> np.ndarray:
        """Of the episodes that it was trained on."""
        return self.run.data_returns

    @property
    def weights(self) -> Tree:
        """With a leading axis over training seeds."""
        return self.checkpoints[MAIN].weights

    @property
    def step(self) -> int:
        """How many updates the weights have had."""
        return self.checkpoints[MAIN].step

    @overload
    def policy(self, seed: int, **options: Any) -> TrainedPolicy: ...

    @overload
    def policy(self, seed: None = None, **options: Any) -> TrainedPolicy | Any: ...

    def policy(self, seed: int | None = None, **options: Any) -> Any:
        """The `Policy` of one training seed or, if there are several and none is named, a list.

        Args:
            options: Fields of the algorithm's `policy_options`, as `dtjax eval --help` lists them.
        """
        if seed is not None and seed not in self.seeds:
            raise DtjaxError(f"This run has the seeds {list(self.seeds)}, and not {seed}.")
        given = {name: value for name, value in options.items() if value is not None}
        acting = self.config.acting(self.run.helpers, self.run.defaults | given)

        def build(index: int) -> Any:
            def stage(name: str) -> Helper:
                return Helper(self.run.learners[name], take(self.checkpoints[name].weights, index))

            learner, weights = stage(acting.stage)
            params = Params(weights, helpers={name: stage(name) for name in acting.helpers})
            policy = learner.config.policy.build(learner, params, acting.options, self.data_returns)
            return jax.device_put(policy)

        policies = [build(index) for index, own in enumerate(self.seeds) if seed in (None, own)]
        return policies[0] if len(policies) == 1 else policies

    def save(self, out: PathLike) -> Path:
        """Writes a new run folder, which restores and resumes as one that `train` wrote."""
        return RunFolder.create(out, self.run, self.checkpoints, self.metrics).path


def restore(path: PathLike) -> Agent:
    """The agent at a run's last checkpoint. Nothing but the folder is needed."""
    folder = open_run(path)
    found = {}
    for stage, learner in folder.run.learners.items():
        checkpoint = latest_checked(folder, stage)
        if checkpoint is None:
            raise DtjaxError(
                f"{folder.path} has no checkpoint of its {stage} yet; run dtjax resume on it."
            )
        if checkpoint.step < (total := learner.config.steps) and folder.run.data:
            warn(f"{folder.path} is unfinished, at step {checkpoint.step:,} of {total:,}.")
        found[stage] = checkpoint
    return Agent(folder.run, found, folder.metrics_up_to(found))


def latest_checked(folder: RunFolder, stage: str) -> Checkpoint | None:
    """Without a checksum, only the shapes can show that a folder's files do not belong together."""
    checkpoint = folder.latest(stage)
    if checkpoint and not folder.checksum:
        try:
            expected = _weight_shapes(folder.run.learners[stage], len(folder.run.seeds))
            if expected != jax.tree.map(np.shape, checkpoint.weights):
                raise ValueError("its settings do not match its weights")
        except Exception as error:  # tracing a network with unfit statistics raises any type
            raise damaged(folder.path, error) from error
    return checkpoint


def _weight_shapes(learner: Learner, seeds: int) -> Tree:
    data = noise(learner.profile.observation_space, learner.profile.action_space, 1, 2)
    split: Any = learner.steps(data), np.arange(data.steps)
    params = jax.eval_shape(type(learner).init, learner, seeded(0), Split(*split))
    return jax.tree.map(lambda leaf: (seeds, *leaf.shape), params.trained)
