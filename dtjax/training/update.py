"""The training update: pure, and the same for every learner.

Every key derives from (seed, step), so a resumed run equals an unbroken one.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from dtjax.base import Learner, Metrics, Params
from dtjax.runtime import kernels
from dtjax.runtime.batches import Sharing
from dtjax.runtime.numerics import exactly, seeded
from dtjax.settings import Training
from dtjax.training.state import TrainState
from dtjax.trees import Key, Tree


def _decay(settings: Training, step: Array, total: Array) -> Array | float:
    return (1 + jnp.cos(jnp.pi * step / total)) / 2 if settings.schedule == "cosine" else 1.0


def learning_rate(settings: Training, step: Array, total: Array) -> Array:
    warmup = jnp.minimum(settings.warmup, total // 10)
    warmup = jnp.maximum(warmup if settings.schedule == "cosine" else settings.warmup, 1)
    warmed = jnp.minimum(1, (step + 1) / warmup)
    return settings.learning_rate * warmed * _decay(settings, step, total)


def _newest_share(settings: Training, step: Array, total: Array) -> Array:
    """Of the average. Weights jitter with the learning rate, so its span shrinks with that."""
    return 1 / (1 + settings.averaging * step * _decay(settings, step, total))


def _decaying(weights: Tree) -> Tree:
    """The weights that decay, with zeros for the rest."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf if "kernel" in str(path[-1]) else jnp.zeros_like(leaf), weights
    )


def _flat(tree: Tree) -> Array:
    return ravel_pytree(tree)[0]


def _keys(seed: Array, step: Array) -> Key:
    """For sampling, and for the loss."""
    return jax.random.split(jax.random.fold_in(seeded(seed), step))


@dataclasses.dataclass(frozen=True)
class Update:
    """Methods take and return arrays with a leading axis over seeds."""

    settings: Training
    sharing: Sharing = dataclasses.field(default_factory=Sharing)

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        """The direction of a step. The schedule scales it afterwards, where Adam cannot undo it."""
        return optax.chain(optax.clip_by_global_norm(self.settings.clip), optax.scale_by_adam())

    def direction(self, gradients: Tree, optimiser: Tree) -> Tree:
        """On one vector, Optax has a few kernels to compile instead of a few per array."""
        return self._optimiser.update(_flat(gradients), optimiser)

    def first_params(self, learner: Learner, data: Tree, seeds: Array) -> Params:
        def one(seed: Array) -> Params:
            key = jax.random.fold_in(seeded(seed), jnp.uint32(2**32 - 1))
            return learner.init(key, data)

        return jax.lax.map(one, seeds)

    def first_state(self, params: Params, metrics: Metrics) -> TrainState:
        """The rest begins at zero, which the host writes without compiling."""
        flat = jax.eval_shape(jax.vmap(_flat), params.trained)
        shapes = flat, jax.eval_shape(jax.vmap(self._optimiser.init), flat), metrics
        average, optimiser, sums = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        recent = jax.tree.map(np.copy, sums)
        return TrainState(params._replace(recent=recent), average, optimiser, sums)

    @exactly
    def sample(self, learner: Learner, data: Tree, seeds: Array, step: Array) -> Tree:
        size = self.settings.batch_size
        return kernels.over_seeds(
            lambda seed: learner.sample(_keys(seed, step)[0], data, size), seeds
        )

    @exactly
    def measure(self, learner: Learner, params: Params, batch: Tree) -> Metrics:
        """The loss and its parts, without dropout."""

        def one(params: Params, batch: Tree) -> Metrics:
            return self.sharing.mean(lambda rows: _named(*learner.loss(params, rows, None)), batch)

        return kernels.over_seeds(one, params, batch)

    def apply(
        self,
        learner: Learner,
        state: TrainState,
        batch: Tree,
        seeds: Array,
        step: Array,
        total: Array,
    ) -> TrainState:
        def one(state: TrainState, batch: Tree, seed: Array) -> TrainState:
            def gradient(part: tuple[Tree, Key]) -> Tree:
                (loss, metrics), gradients = jax.value_and_grad(
                    lambda trained: learner.loss(state.params._replace(trained=trained), *part),
                    has_aux=True,
                )(state.params.trained)
                return gradients, _named(loss, metrics)

            keys = jax.random.split(_keys(seed, step)[1], self.settings.batch_size)
            gradients, metrics = self.sharing.mean(gradient, (batch, keys))
            weights, unravel = ravel_pytree(state.params.trained)
            direction, optimiser = self.direction(gradients, state.optimiser)
            direction += self.settings.weight_decay * _flat(_decaying(state.params.trained))
            weights -= learning_rate(self.settings, step, total) * direction
            params = state.params._replace(trained=unravel(weights), recent=metrics)
            refreshed = learner.refresh(params)
            if refreshed.trained is not params.trained:
                weights = _flat(refreshed.trained)
            params = params._replace(trained=refreshed.trained, held=refreshed.held)
            share = _newest_share(self.settings, step, total)
            average = optax.incremental_update(weights, state.average, share)
            sums = jax.tree.map(jnp.add, state.sums, metrics)
            return TrainState(params, average, optimiser, sums)

        return kernels.over_seeds(one, state, batch, seeds)


def _named(loss: Array, metrics: Metrics) -> Metrics:
    return {"loss": loss, **metrics}
