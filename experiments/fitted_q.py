"""Fitted Q evaluation (Le et al., 2019), the usual estimate from a log, as a baseline.

One network has a head for each policy. It reads what dtjax's critic reads.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import dtjax
from dtjax.agents.advantage.moments import Backup, Moment
from dtjax.evaluation.step import Inputs, decide
from dtjax.nn.layers import MLP
from dtjax.runtime import compiler

_DISCOUNT, _TARGET_RATE = 0.99, 0.05
_MOST_ROWS, _PIECES, _BATCH = 100_000, 24, 256


def _replayed(policy: Any, steps: dtjax.Steps, rows: jax.Array) -> jax.Array:
    """What the policy would do at each of these consecutive rows, after the logged steps."""

    def one(memory: Any, row: jax.Array) -> tuple[Any, jax.Array]:
        seen = policy.observation_space.sent(steps.observation.vector[row])
        since = jnp.minimum(steps.timestep[row], row - rows[0])
        inputs = Inputs(seen, steps.reward[row - 1], jnp.uint32(row), since)
        action, memory, _ = decide(policy, memory, inputs)
        flat = policy.action_space.received(action, xp=jnp).vector
        return policy.amend(memory, steps.action[row]), flat

    return jax.lax.scan(one, policy.init(), rows)[1]


def values(policies: list[Any], data: dtjax.Trajectories) -> np.ndarray:
    """Each policy's discounted value where episodes begin, or anywhere in an unbroken log."""
    data = data.select(np.flatnonzero(data.ends <= max(_MOST_ROWS, data.ends[0])))
    critic = dtjax.CriticLearner.fit(dtjax.Critic(discount=_DISCOUNT), data)
    steps, profile = jax.device_put(critic.steps(data)), critic.profile
    pieces = np.minimum(np.arange(data.steps + -data.steps % _PIECES), data.steps - 1)
    replay = compiler.jit(jax.vmap(_replayed, (None, None, 0)), "small")
    chosen = [replay(policy, steps, pieces.reshape(_PIECES, -1)) for policy in policies]
    chosen = critic.head.encode(jnp.stack(chosen).reshape(len(policies), len(pieces), -1))
    rows = jnp.arange(data.steps)
    seen, logged = critic.seen(Moment.at(steps, rows)), critic.head.encode(steps.action)
    backups = Backup.of(steps, rows, 1, _DISCOUNT, profile)
    width, updates = (64, 8000) if data.steps < _MOST_ROWS * 0.9 else (128, 20_000)
    network = MLP((width, width), len(policies), normalise=True)
    optimiser = optax.adam(optax.cosine_decay_schedule(3e-3, updates))

    def worth(weights: Any, rows: jax.Array) -> jax.Array:
        """[rows, policies], each of that policy's own action."""
        inputs = jnp.concatenate([jnp.tile(seen[rows], (len(chosen), 1, 1)), chosen[:, rows]], -1)
        return jnp.einsum("pbp->bp", network.apply(weights, inputs))

    def update(state: Any, key: jax.Array) -> tuple[Any, None]:
        weights, held, moments = state
        rows = jax.random.randint(key, (_BATCH,), 0, data.steps)
        earned, weight, arrival, usable = (each[rows, None] for each in backups)
        target = earned + weight * worth(held, arrival[:, 0])

        def loss(weights: Any) -> jax.Array:
            found = network.apply(weights, jnp.concatenate([seen[rows], logged[rows]], -1))
            return jnp.mean(usable * (found - target) ** 2)

        step, moments = optimiser.update(jax.grad(loss)(weights), moments)
        weights = optax.apply_updates(weights, step)
        return (weights, optax.incremental_update(weights, held, _TARGET_RATE), moments), None

    first = network.init(jax.random.key(0), jnp.concatenate([seen[:1], logged[:1]], -1))
    keys = jax.random.split(jax.random.key(1), updates)
    weights = jax.lax.scan(update, (first, first, optimiser.init(first)), keys)[0][0]
    starts = rows[::20] if profile.continuing else jnp.asarray(data.ends - data.lengths)
    return np.asarray(worth(weights, starts).mean(axis=0) * critic.statistics["value_scale"])
