"""The host's side of training one learner: it only logs, saves and listens for signals."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from dtjax.base import Helper
from dtjax.console import progress_bar
from dtjax.errors import DtjaxError
from dtjax.runs.checkpoints import Checkpoint, check_storable
from dtjax.runs.description import Run
from dtjax.runtime import hosts
from dtjax.training.engine import Engine
from dtjax.training.logs import Logs
from dtjax.training.state import Clock, TrainState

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


@dataclasses.dataclass
class Stage:
    """One learner of a run."""

    run: Run
    name: str
    engine: Engine
    logs: Logs
    progress: bool = True
    score: Callable[[Checkpoint], dict[str, Any]] | None = None  # evaluates during training

    @property
    def _total(self) -> int:
        return int(self.run.learners[self.name].config.steps)

    def train(self, helpers: Mapping[str, Helper], begun: Checkpoint | None) -> Checkpoint:
        """Continues from `begun`, and returns the last checkpoint."""
        total, monitoring = self._total, self.run.monitoring
        state, clock = self.engine.init(helpers), Clock()
        check_storable(state.params.trained)
        if begun:
            state, clock = state.continued(begun)
        state = self.engine.place(state)
        log_every = monitoring.log_every or max(_SHORTEST_LOG_PERIOD, total // _LOG_POINTS)
        periods = [log_every, *([monitoring.eval_every] if self.score else [])]
        stride, note, saved_at = 1, "", time.monotonic()
        title, shown = f"Training the {self.name}", self.progress and hosts.is_first()
        with (
            _deferred_signals() as caught,
            progress_bar(title, total, clock.step, shown) as advance,
        ):
            while clock.step < total:
                step, began, failure = clock.step, time.monotonic(), None
                stop = min(step + stride, total, *(step - step % n + n for n in periods))
                state = self.engine.advance(state, step, stop)
                self._check_finite(state, stop)
                count, took = stop - step, time.monotonic() - began
                clock = Clock(stop, clock.summed + count, clock.seconds + took)
                if stop == total or any(stop % n == 0 for n in periods):
                    metrics = {name: np.asarray(x) / clock.summed for name, x in state.sums.items()}
                    zeros = self.engine.place(jax.tree.map(np.zeros_like, metrics))
                    state, clock = state._replace(sums=zeros), clock._replace(summed=0)
                    note = f"loss {metrics['loss'].mean():.4g}"
                    try:
                        self._log(state, clock, metrics)
                    except BaseException as error:  # the user's callback or environment
                        failure = error
                advance(count, note)
                stride, due, signalled, failed = hosts.agreed(
                    int(np.clip(_SECONDS_PER_CALL * count / took, 1, 4 * stride)),
                    time.monotonic() - saved_at >= monitoring.checkpoint_seconds,
                    max(caught, default=0),
                    failure is not None,
                )
                if self.logs.folder and (due or signalled or failed or stop == total):
                    self.logs.folder.save(self.name, state.checkpoint(clock))
                    saved_at = time.monotonic()
                if signalled or failed:
                    raise failure or self._interrupted(stop, signalled or signal.SIGTERM)
        return state.checkpoint(clock)

    def _log(self, state: TrainState, clock: Clock, metrics: dict[str, Any]) -> None:
        held_out = self.engine.held_out_metrics(state)
        metrics = metrics | {f"held_out_{name}": value for name, value in held_out.items()}
        step, period = clock.step, self.run.monitoring.eval_every
        try:
            if self.score and (step % period == 0 or step == self._total):
                metrics |= self.score(Checkpoint(step, state.model()))
        finally:
            self.logs.write(self.name, step, round(clock.seconds, 3), metrics)

    def _interrupted(self, step: int, number: int) -> Interrupted:
        where = f"; continue with dtjax resume {self.logs.folder.path}" if self.logs.folder else ""
        return Interrupted(f"Stopped at step {step:,} of {self._total:,}{where}.", number)

    def _check_finite(self, state: TrainState, step: int) -> None:
        leaves = jax.device_get(jax.tree.leaves((state.average, state.sums)))
        if all(np.isfinite(leaf).all() for leaf in leaves):
            return
        saved = self.logs.folder.steps_done(self.name) if self.logs.folder else None
        kept = "" if saved is None else f" The checkpoint of step {saved:,} is kept."
        raise DtjaxError(
            f"Training diverged by step {step:,}, where the loss or a weight is no longer finite; "
            f"train again with a lower --learning-rate.{kept}"
        )
