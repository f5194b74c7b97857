"""Places a learner and its data on the devices, and runs many updates per compiled call."""

import functools
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array

from dtjax import hardware
from dtjax.base import Metrics, Params, Tree
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Split, held_out_episodes, take
from dtjax.training.sharing import Sharing
from dtjax.training.update import TrainState, Update

_STREAMED_BYTES = 64 << 20  # of batches per transfer
_HELD_OUT_BATCHES = 4
BRIEF_STEPS = 5000  # the first updates use a program that compiles sooner


def _on_each_device(function: Any) -> Any:
    @functools.wraps(function)
    def shared(update: Update, *arguments: Tree) -> Tree:
        return update.sharing.on_each_device(functools.partial(function, update))(*arguments)

    return shared


@_on_each_device
def _resident(
    update: Update, learner: Any, state: TrainState, data: Split, seeds: Array, span: Array
) -> TrainState:
    def step(index: Array, state: TrainState) -> TrainState:
        batch = update.sample(learner, data, seeds, index)
        return update.apply(learner, state, batch, seeds, index, span[2])

    return jax.lax.fori_loop(span[0], span[1], step, state)


@_on_each_device
def _streamed(
    update: Update, learner: Any, state: TrainState, batches: Tree, seeds: Array, span: Array
) -> TrainState:
    def step(index: Array, state: TrainState) -> TrainState:
        return update.apply(learner, state, take(batches, index - span[0]), seeds, index, span[2])

    return jax.lax.fori_loop(span[0], span[1], step, state)


def _sample_many(update: Update, learner: Any, data: Split, seeds: Array, steps: Array) -> Tree:
    return jax.lax.map(lambda step: update.sample(learner, data, seeds, step), steps)


@_on_each_device
def _measure_many(update: Update, learner: Any, params: Params, batches: Tree) -> Metrics:
    metrics = jax.lax.map(lambda batch: update.measure(learner, params, batch), batches)
    return jax.tree.map(lambda values: values.mean(axis=0), metrics)


@functools.cache
def _compiled(
    function: Any, kind: hardware.Kind, per_core: bool = False, donate: tuple[int, ...] = ()
) -> Any:
    return hardware.jit(function, kind, per_core, static_argnums=0, donate_argnums=donate)


class Engine:
    """Data that fills over half of a device stays on the host, and its batches are streamed."""

    def __init__(
        self, learner: Any, data: Trajectories, seeds: tuple[int, ...], stream: bool | None = None
    ) -> None:
        settings = learner.config
        self.sharing = sharing = Sharing.of(settings.batch_size, learner.row_size)
        # The step count is traced, so that runs of different lengths share a compiled program.
        self._total = settings.steps
        self._tuning: Future[Any] | None = None
        learner = type(learner)(settings.replace(steps=1), learner.profile, learner.statistics)
        self._update = Update(learner.config, sharing)
        self._everywhere = NamedSharding(sharing.mesh, PartitionSpec())
        steps = learner.steps(data)
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(steps))
        if stream is None:
            stream = not hardware.on_cpu() and size > hardware.device_memory() // 2
        self.streams = stream
        host = functools.partial(jax.device_put, device=jax.local_devices(backend="cpu")[0])
        to_sampler = host if stream else self._place_unchanging
        held = np.isin(
            np.arange(data.episodes), held_out_episodes(data.episodes, settings.held_out)
        )
        held, steps = np.repeat(held, data.lengths), to_sampler(steps)
        self._data, held_out = (
            Split(steps, to_sampler(np.flatnonzero(rows).astype(np.int32)))
            for rows in (~held, held)
        )
        self._learner, self._seeds = self.place((learner, np.array(seeds, np.uint32)))
        self._sampler = to_sampler((learner, np.array(seeds, np.uint32)))
        self._held_out = None
        if held.any():
            self._held_out = self._batches(held_out, 0, _HELD_OUT_BATCHES, "once")
        self._batch = jax.eval_shape(self._update.sample, learner, self._data, self._seeds, 0)
        batch_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self._batch))
        self._per_transfer = int(np.clip(_STREAMED_BYTES // batch_bytes, 1, 64))

    def place(self, tree: Tree) -> Tree:
        """A copy on every device of every process."""
        if jax.process_count() == 1:
            return jax.device_put(tree, self._everywhere)
        return jax.tree.map(
            lambda leaf: jax.make_array_from_process_local_data(self._everywhere, np.asarray(leaf)),
            tree,
        )

    def _place_unchanging(self, tree: Tree) -> Tree:
        """Cores read one copy, provided that it lies in memory as JAX would have put it."""
        if self.sharing.cores > 1:
            tree = jax.tree.map(np.asarray, jax.device_put(tree))
        return self.place(tree)

    def init(self, held: Tree = None) -> TrainState:
        """A fresh state on the host. `held` replaces the learner's own held weights."""
        learner, seeds = self._sampler
        initialise = _compiled(Update.first_params, "once")
        params = jax.device_get(initialise(self._update, learner, self._data, seeds))
        params = params if held is None else params._replace(held=held)
        metrics = jax.eval_shape(Update(learner.config).measure, self._learner, params, self._batch)
        return self._update.first_state(params, metrics)

    def advance(self, state: TrainState, start: int, stop: int) -> TrainState:
        """Applies the updates numbered from `start` up to `stop`. It consumes `state`."""
        while start < stop:
            brief = start < BRIEF_STEPS
            last, source = min(stop, BRIEF_STEPS) if brief else stop, self._data
            if self.streams:
                last = min(last, start + self._per_transfer)
                source = self._batches(source, start, self._per_transfer, "large")
            if self._tuning and not brief:
                self._tuning.result()
            span = self.place(np.array([start, last, self._total], np.int32))
            run = self._program("brief" if brief else "large")
            state = run(self._update, self._learner, state, source, self._seeds, span)
            if brief and self._total > BRIEF_STEPS and hardware.cores() > 1 and not self._tuning:
                self._tuning = hardware.meanwhile(self.trace(state, source).lower().compile)
            start = last
        return state

    def trace(self, state: TrainState, source: Tree = None) -> Any:
        """The program of all but the first updates, as JAX traced it."""
        source, span = source or self._data, self.place(np.zeros(3, np.int32))
        arguments = self._learner, state, source, self._seeds, span
        return self._program("large").trace(self._update, *arguments)

    def _program(self, kind: hardware.Kind) -> Any:
        function = _streamed if self.streams else _resident
        return _compiled(function, kind, self.sharing.cores > 1, (2,))

    def held_out_metrics(self, state: TrainState) -> dict[str, np.ndarray]:
        if self._held_out is None:
            return {}
        params = state.params._replace(trained=self.place(state.model()))
        measure = _compiled(_measure_many, "once", self.sharing.cores > 1)
        return dict(jax.device_get(measure(self._update, self._learner, params, self._held_out)))

    def _batches(self, data: Split, first: int, count: int, kind: hardware.Kind) -> Tree:
        learner, seeds = self._sampler
        steps = np.arange(first, first + count, dtype=np.int32)
        batches = _compiled(_sample_many, kind)(self._update, learner, data, seeds, steps)
        return self.place(batches) if self.streams else batches
