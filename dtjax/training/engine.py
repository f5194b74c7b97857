"""Places a learner and its data on the devices, and runs many updates per compiled call."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from dtjax.base import Helper, Learner, Metrics, Params
from dtjax.data import windows
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Split
from dtjax.runtime import compiler, hardware
from dtjax.runtime.batches import Sharing
from dtjax.runtime.numerics import exactly
from dtjax.runtime.team import COPIED, to_host
from dtjax.training.state import TrainState
from dtjax.training.update import Update
from dtjax.trees import Tree, take

_STREAMED_BYTES = 64 << 20  # of batches per transfer
_HELD_OUT_BATCHES = 4


class _Span(NamedTuple):
    """The updates of one call."""

    start: Tree
    stop: Tree
    total: Tree  # of the run


def _on_each_device(function: Any) -> Any:
    @functools.wraps(function)
    def shared(update: Update, *arguments: Tree) -> Tree:
        return update.sharing.team.share(functools.partial(function, update), COPIED, COPIED)(
            *arguments
        )

    return shared


@_on_each_device
def _resident(
    update: Update, learner: Learner, state: TrainState, data: Split, seeds: Array, span: _Span
) -> TrainState:
    def step(index: Array, state: TrainState) -> TrainState:
        batch = update.sample(learner, data, seeds, index)
        return update.apply(learner, state, batch, seeds, index, span.total)

    return jax.lax.fori_loop(span.start, span.stop, step, state)


@_on_each_device
def _streamed(
    update: Update, learner: Learner, state: TrainState, batches: Tree, seeds: Array, span: _Span
) -> TrainState:
    def step(index: Array, state: TrainState) -> TrainState:
        return update.apply(
            learner, state, take(batches, index - span.start), seeds, index, span.total
        )

    return jax.lax.fori_loop(span.start, span.stop, step, state)


def _sample_many(update: Update, learner: Learner, data: Split, seeds: Array, steps: Array) -> Tree:
    return jax.lax.map(lambda step: update.sample(learner, data, seeds, step), steps)


@_on_each_device
def _measure_many(update: Update, learner: Learner, params: Params, batches: Tree) -> Metrics:
    metrics = jax.lax.map(lambda batch: update.measure(learner, params, batch), batches)
    return jax.tree.map(lambda values: values.mean(axis=0), metrics)


@functools.cache
def _compiled(
    function: Any, kind: compiler.Kind, cores_meet: bool = False, donate: tuple[int, ...] = ()
) -> Any:
    return compiler.jit(
        exactly(function), kind, cores_meet, static_argnums=0, donate_argnums=donate
    )


class Engine:
    """Data that fills over half of a device stays on the host, and its batches are streamed."""

    def __init__(
        self,
        learner: Learner,
        data: Trajectories,
        seeds: tuple[int, ...],
        stream: bool | None = None,
        validation: Trajectories | None = None,
    ) -> None:
        settings = learner.config
        sharing = Sharing.of(settings.batch_size, learner.row_size, len(seeds))
        # The step count is traced, so that runs of different lengths share a compiled program.
        self.team, self._total = sharing.team, settings.sized(data.steps).steps
        learner = type(learner)(settings.replace(steps=1), learner.profile, learner.statistics)
        self._update = Update(learner.config, sharing)
        steps = learner.steps(data)
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(steps))
        self.streams = hardware.must_stream(size) if stream is None else stream
        to_sampler = to_host if self.streams else self.team.place_unchanging

        def split(steps: Tree, rows: np.ndarray) -> Split:
            return Split(steps, to_sampler(np.flatnonzero(rows).astype(np.int32)))

        episodes = windows.held_out(data, settings.held_out)
        held = np.repeat(np.isin(np.arange(data.episodes), episodes), data.lengths)
        self._data = split(to_sampler(steps), ~held)
        held_out = split(self._data.steps, held)
        if validation is not None:
            held_out = split(to_sampler(learner.steps(validation)), np.ones(validation.steps, bool))
        self._learner, self._seeds = self.place((learner, np.array(seeds, np.uint32)))
        self._sampler = to_sampler((learner, np.array(seeds, np.uint32)))
        self._held_out = None
        if len(held_out.allowed):
            self._held_out = self._batches(held_out, 0, _HELD_OUT_BATCHES, "once")
        self._batch = jax.eval_shape(self._update.sample, learner, self._data, self._seeds, 0)
        batch_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self._batch))
        self._per_transfer = int(np.clip(_STREAMED_BYTES // batch_bytes, 1, 64))

    def place(self, tree: Tree) -> Tree:
        return self.team.place(tree)

    def first_params(self) -> Params:
        learner, seeds = self._sampler
        initialise = _compiled(Update.first_params, "once")
        return Params(*jax.device_get(initialise(self._update, learner, self._data, seeds)))

    def init(self, helpers: Mapping[str, Helper] | None = None) -> TrainState:
        """A fresh state on the host."""
        learner, params = (
            self._sampler[0],
            self.first_params()._replace(helpers=dict(helpers or {})),
        )
        metrics = jax.eval_shape(Update(learner.config).measure, self._learner, params, self._batch)
        return self._update.first_state(params, metrics)

    def advance(self, state: TrainState, start: int, stop: int) -> TrainState:
        """Applies the updates numbered from `start` up to `stop`. It consumes `state`."""
        while start < stop:
            last, source = stop, self._data
            if self.streams:
                last = min(last, start + self._per_transfer)
                source = self._batches(source, start, self._per_transfer, "large")
            span = self.place(_Span(*np.array([start, last, self._total], np.int32)))
            state = self._program()(self._update, self._learner, state, source, self._seeds, span)
            start = last
        return state

    def trace(self, state: TrainState) -> Any:
        """The program of the updates, as JAX traced it."""
        span = self.place(_Span(*np.zeros(3, np.int32)))
        arguments = self._learner, state, self._data, self._seeds, span
        return self._program().trace(self._update, *arguments)

    def _program(self) -> Any:
        function = _streamed if self.streams else _resident
        return _compiled(function, "large", self.team.cores > 1, (2,))

    def held_out_metrics(self, state: TrainState) -> dict[str, np.ndarray]:
        if self._held_out is None:
            return {}
        params = state.params._replace(trained=self.place(state.model()))
        measure = _compiled(_measure_many, "once", self.team.cores > 1)
        return dict(jax.device_get(measure(self._update, self._learner, params, self._held_out)))

    def _batches(self, data: Split, first: int, count: int, kind: compiler.Kind) -> Tree:
        learner, seeds = self._sampler
        steps = np.arange(first, first + count, dtype=np.int32)
        batches = _compiled(_sample_many, kind)(self._update, learner, data, seeds, steps)
        return self.place(batches) if self.streams else batches
