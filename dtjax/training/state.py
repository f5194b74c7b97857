"""What training carries from one update to the next, and how a checkpoint holds that."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from dtjax.base import Helper, Metrics, Params
from dtjax.runs.checkpoints import Checkpoint, flatten, stored_name
from dtjax.runs.description import Run
from dtjax.trees import Tree


def as_helpers(run: Run, done: Mapping[str, Checkpoint]) -> dict[str, Helper]:
    """The finished stages, with a leading axis over seeds."""

    def for_each_seed(leaf: Any) -> np.ndarray:
        return np.repeat(np.asarray(leaf)[None], len(run.seeds), axis=0)

    return {
        name: Helper(jax.tree.map(for_each_seed, run.learners[name]), found.weights)
        for name, found in done.items()
    }


class Clock(NamedTuple):
    step: int = 0
    summed: int = 0  # steps in the state's sums
    seconds: float = 0.0


class TrainState(NamedTuple):
    params: Params  # as the last update left them
    average: Float[Array, "seeds N"]  # of the recent trained weights, end to end
    optimiser: Tree
    sums: Metrics  # since they were last logged

    def model(self) -> Tree:
        """The averaged weights, on the host. These are what is scored and restored."""
        leaves, structure = jax.tree.flatten(self.params.trained)
        ends = np.cumsum([math.prod(leaf.shape[1:]) for leaf in leaves])
        parts = np.split(np.array(self.average), ends[:-1], axis=1)
        shaped = (part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True))
        return jax.tree.unflatten(structure, shaped)

    def checkpoint(self, clock: Clock) -> Checkpoint:
        """Helpers have checkpoints of their own."""
        times = {"clock": np.array([clock.summed, clock.seconds])}
        return Checkpoint(clock.step, self.model(), times | flatten(self._stored()))

    def continued(self, checkpoint: Checkpoint) -> tuple[TrainState, Clock]:
        """What the checkpoint lacks, as one that only starts a run does, stays as it is here."""
        arrays = flatten({"latest": checkpoint.weights}) | dict(checkpoint.rest)
        found = jax.tree.map_with_path(
            lambda path, fresh: arrays.get(stored_name(path), fresh), self._stored()
        )
        params = Params(found["latest"], found["held"], self.params.helpers, found["recent"])
        model = jax.tree.leaves(checkpoint.weights)
        average: Any = np.hstack([leaf.reshape(len(leaf), -1) for leaf in model])
        optimiser = jax.tree.unflatten(jax.tree.structure(self.optimiser), found["optimiser"])
        summed, seconds = arrays.get("clock", (0, 0.0))
        clock = Clock(checkpoint.step, int(summed), float(seconds))
        return TrainState(params, average, optimiser, found["sums"]), clock

    def _stored(self) -> dict[str, Tree]:
        return {
            "latest": self.params.trained,
            "held": self.params.held,
            "recent": self.params.recent,
            "optimiser": jax.tree.leaves(self.optimiser),
            "sums": self.sums,
        }
