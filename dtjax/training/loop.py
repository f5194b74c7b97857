"""The host's side of training one learner: it only logs, saves and listens for signals."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from dtjax.base import Params, Tree
from dtjax.console import progress_bar
from dtjax.errors import DtjaxError
from dtjax.io import checkpoints
from dtjax.io.runs import Run, flatten, unflatten
from dtjax.training.engine import Engine
from dtjax.training.logs import Callback, Logs
from dtjax.training.update import TrainState

_LOG_POINTS = 50
_SHORTEST_LOG_PERIOD = 10  # updates; the held-out loss costs about as much as three
_SECONDS_PER_CALL = 0.5  # between looks at signals and the clock


class Interrupted(KeyboardInterrupt):
    """Training was stopped by a signal, and saved first."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM instead of dying of them."""
    caught: list[int] = []
    numbers = (
        (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    before = {number: signal.signal(number, lambda n, _: caught.append(n)) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _agreed(*values: int) -> list[int]:
    """The largest of each value over all processes, which must act alike."""
    if jax.process_count() == 1:
        return list(values)
    return list(multihost_utils.process_allgather(np.array(values)).max(axis=0).tolist())


@dataclasses.dataclass
class Stage:
    """One learner of a run."""

    run: Run
    name: str
    engine: Engine
    callback: Callback | None = None
    progress: bool = True
    score: Callable[[Tree], dict[str, Any]] | None = None  # evaluates weights during training

    def train(self, held: Tree = None, first_weights: Tree = None) -> Tree:
        """Continues from the last checkpoint, and returns the final weights."""
        total, options = self.run.learners[self.name].config.steps, self.run.options
        state, step, summed, seconds = self._start(held, first_weights)
        log_every = options["log_every"] or max(_SHORTEST_LOG_PERIOD, total // _LOG_POINTS)
        periods = [log_every, *([options["eval_every"]] if self.score else [])]
        stride, note, saved_at = 1, "", time.monotonic()
        with (
            _deferred_signals() as caught,
            contextlib.closing(Logs(self.run, self.name, step, self.callback)) as logs,
            progress_bar(f"Training the {self.name}", total, step, self.progress) as advance,
        ):
            while step < total:
                stop = min(step + stride, total, *(step - step % n + n for n in periods))
                began = time.monotonic()
                state = self.engine.advance(state, step, stop)
                self._check_finite(state, stop)
                took = time.monotonic() - began
                count, step, seconds = stop - step, stop, seconds + took
                summed += count
                if step == total or any(step % n == 0 for n in periods):
                    metrics = self._metrics(state, summed, step, total)
                    logs.write(step, round(seconds, 3), metrics)
                    state = state._replace(
                        sums=self.engine.place({k: 0 * metrics[k] for k in state.sums})
                    )
                    summed, note = 0, f"loss {metrics['loss'].mean():.4g}"
                advance(count, note)
                due = time.monotonic() - saved_at >= options["checkpoint_seconds"]
                stride, due, signalled = _agreed(
                    int(np.clip(_SECONDS_PER_CALL * count / took, 1, 4 * stride)),
                    due,
                    max(caught, default=0),
                )
                if due or signalled or step == total:
                    self._save(state, step, summed, seconds)
                    saved_at = time.monotonic()
                if signalled:
                    where = (
                        f"; continue with dtjax resume {self.run.folder}" if self.run.folder else ""
                    )
                    raise Interrupted(f"Stopped at step {step:,} of {total:,}{where}.", signalled)
        return state.model()

    def _start(self, held: Tree, first_weights: Tree) -> tuple[TrainState, int, int, float]:
        """The state, its step, the number of steps in its sums, and the seconds spent."""
        state = self.engine.init(held)
        step = self.run.steps_done(self.name) if self.run.folder else None
        arrays = (
            {} if step is None else checkpoints.read(self.run.checkpoint_folder(self.name), step)
        )
        if step:
            leaves, structure = jax.tree.flatten(state.optimiser)
            optimiser = jax.tree.unflatten(
                structure, [arrays[f"optimiser-{i}"] for i in range(len(leaves))]
            )
            params = Params(unflatten(arrays, "latest"), held or unflatten(arrays, "held"))
            model = jax.tree.leaves(unflatten(arrays, "trained"))
            average: Any = np.hstack([leaf.reshape(len(leaf), -1) for leaf in model])
            state = TrainState(params, average, optimiser, unflatten(arrays, "sums"))
        elif given := unflatten(arrays, "trained") or first_weights:
            state = state._replace(params=state.params._replace(trained=given))
        summed, seconds = arrays.get("clock", (0, 0.0))
        return self.engine.place(state), step or 0, int(summed), float(seconds)

    def _save(self, state: TrainState, step: int, summed: int, seconds: float) -> None:
        if self.run.folder is None or jax.process_index() != 0:
            return
        optimiser = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(state.optimiser))}
        parts = {"trained": state.model(), "latest": state.params.trained}
        parts |= {"optimiser": optimiser, "sums": state.sums}
        if isinstance(state.params.held, dict):  # a guiding critic has its own checkpoint
            parts["held"] = state.params.held
        arrays = {"clock": np.array([summed, seconds])}
        for prefix, tree in parts.items():
            arrays |= flatten(tree, prefix)
        checkpoints.save(self.run.checkpoint_folder(self.name), step, arrays)

    def _metrics(self, state: TrainState, summed: int, step: int, total: int) -> dict[str, Any]:
        metrics = {name: np.asarray(value) / summed for name, value in state.sums.items()}
        metrics |= {
            f"held_out_{name}": v for name, v in self.engine.held_out_metrics(state).items()
        }
        if self.score and (step % self.run.options["eval_every"] == 0 or step == total):
            metrics |= self.score(state.model())
        return metrics

    def _check_finite(self, state: TrainState, step: int) -> None:
        leaves = jax.device_get(jax.tree.leaves((state.average, state.sums)))
        if all(np.isfinite(leaf).all() for leaf in leaves):
            return
        saved = self.run.steps_done(self.name) if self.run.folder else None
        kept = "" if saved is None else f" The checkpoint of step {saved:,} is kept."
        raise DtjaxError(
            f"Training diverged by step {step:,}, where the loss or a weight is no longer finite; "
            f"train again with a lower --learning-rate.{kept}"
        )
