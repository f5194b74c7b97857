"""Learns an action's expected advantage, and measures how far that can be believed.

A logged return G is skill plus luck. Regression averages the luck out:

    B(h) = mean of G given the moment h,    A(h, a) = mean of G - B(h) given the action too.

G ends, after a few logged steps, in V(h) = B(h) + an upper expectile of A(h, a) over the logged
actions: optimistic over actions and never over outcomes, as in IQL (Kostrikov et al., 2021).

Twins learn all this from separate halves of the log. Where they disagree is noise, and whether
each predicts the other's half is the evidence that actions matter at all.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from dtjax.agents.advantage.moments import Backup, Moment, MomentLearner
from dtjax.agents.advantage.settings import Advantage
from dtjax.agents.advantage.tilt import worth
from dtjax.base import Metrics, Params
from dtjax.data.returns import returns_to_go, values_after
from dtjax.data.scaling import moments
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.nn.layers import MLP
from dtjax.nn.losses import expectile_loss
from dtjax.trees import Key, Tree, take

_TWINS = ("first", "second")
_STRETCH = 256  # consecutive rows that go to one twin
_ADVANTAGE_UNIT = 0.2  # of the values' deviation
_MEASURED = ("agreement", "scatter", "size", "noise", "recalling", "reflex")
_MEASURING_RATE = 0.005
_MOST_EVIDENCE = 50_000  # rows: about as many as that running mean spans
_CLEAR_GAIN = 0.002  # in the logger's loss, unless half of that loss is less
_DOUBTFUL, _SURE = 3, 6  # standard errors


class Half(NamedTuple):
    """Rows of one twin's half of the log."""

    seen: Float[Array, "B F"]
    action: Float[Array, "B size"]
    mask: Bool[Array, "B K"] | None
    draws: Float[Array, "B size"]  # for another action that the logger might have taken
    earned: Float[Array, "B n"]  # by each backup, in deviations of the values
    weight: Float[Array, "B n"]
    arrival: Float[Array, "B n F"]
    usable: Bool[Array, " B"]


def _discount(config: Advantage, data: Trajectories) -> float:
    early_ends = np.sum(data.terminated & (data.lengths < data.lengths.max()))
    return config.discount if early_ends else config.steady_discount


def _returns(config: Advantage, data: Trajectories) -> np.ndarray:
    profile = Profile.of(data)
    if profile.hides_earnings:  # a real discount would favour ending an episode to be paid sooner
        return np.asarray(returns_to_go(data.rewards, data.is_last(), 1 - 0.1 / profile.longest))
    discount = _discount(config, data)
    return np.asarray(data.rewards + discount * values_after(data, discount))


class AdvantageLearner(MomentLearner):
    @classmethod
    def measure(cls, config: Advantage, data: Trajectories) -> dict[str, Tree]:
        mean, deviation = moments(_returns(config, data))
        found = {"value_mean": mean, "value_deviation": deviation, "rows": np.float32(data.steps)}
        return (
            super().measure(config, data)
            | found
            | {"discount": np.float32(_discount(config, data))}
        )

    def steps(self, data: Trajectories) -> Steps:
        """Where all is paid at the end, no state need show it, so whole returns are the targets."""
        outcome = _returns(self.config, data) if self.profile.hides_earnings else data.rewards
        return as_steps(data, outcome / self.statistics["value_deviation"])

    @property
    def row_size(self) -> int:
        return int(2 * self.config.width)

    def init(self, key: Key, data: Split) -> Params:
        half = self.sample(key, data, 1)[0]
        keys = iter(jax.random.split(key, 7))

        def weights(name: str, *inputs: Array) -> Tree:
            return self._network(name).init(next(keys), jnp.concatenate(inputs, -1))["params"]

        points = self.head.split(half.action)[0]
        twins = {
            twin: {
                "value": weights("value", half.seen),
                "advantage": weights("advantage", half.seen, points),
            }
            for twin in _TWINS
        }
        measured = dict.fromkeys(_MEASURED, jnp.zeros(()))
        names = ("logger", "spread") if self.head.points else ("logger",)
        trained = twins | {name: weights(name, half.seen) for name in names}
        trained |= {"reflex": weights("reflex", self.without_past(half.seen)), "measured": measured}
        return Params(trained, {twin: twins[twin]["value"] for twin in _TWINS})

    def sample(self, key: Key, data: Split, size: int) -> tuple[Half, ...]:
        count = len(data.allowed)
        stretch = max(min(_STRETCH, count // 16), 1)
        place_key, draw_key = jax.random.split(key)
        place = jax.random.randint(place_key, (size,), 0, max(count // 2, 1))
        first = place + place // stretch * stretch
        draws = jax.random.uniform(draw_key, (2, size, self.head.size))
        return tuple(
            self._half(data.steps, data.allowed[(first + twin * stretch) % count], draws[twin])
            for twin in range(2)
        )

    def loss(self, params: Params, batch: Tree, keys: Key | None) -> tuple[Array, Metrics]:
        parts = [self._half_loss(params, half, twin) for twin, half in enumerate(batch)]
        metrics = jax.tree.map(lambda first, second: (first + second) / 2, *parts)
        return metrics["value_loss"] + metrics["advantage_loss"] + metrics["logger_loss"], metrics

    def refresh(self, params: Params) -> Params:
        values = {twin: params.trained[twin]["value"] for twin in _TWINS}
        latest = {name: params.recent[name] for name in _MEASURED}
        measured = optax.incremental_update(latest, params.trained["measured"], _MEASURING_RATE)
        return params._replace(
            trained=params.trained | {"measured": measured},
            held=optax.incremental_update(values, params.held, self.config.target_rate),
        )

    @property
    def reads_clock(self) -> bool:
        return self.profile.deadline or self.profile.hides_earnings

    def logger(self, weights: Tree, seen: Array) -> tuple[Array, Array]:
        """Its outputs and its spread, as the action head takes them.

        It recalls the last step only if that fits clearly better, as it also learns to repeat it.
        """
        recalling, reflex = (weights["measured"][name] for name in ("recalling", "reflex"))
        recalls = reflex - recalling > jnp.minimum(recalling / 2, _CLEAR_GAIN)
        outputs = jnp.where(recalls, *self._loggers(weights, seen))
        if not self.head.points:
            return outputs, outputs[..., :0]
        return outputs, self.head.spread(self._apply(weights, "spread", seen))

    def table(self, weights: Tree, moment: Moment, points: Array) -> Array:
        """Advantages in real units, as a `tilt.Table` gives them."""
        seen = self.seen(moment)
        return self._unit * sum(self._table(weights[twin], seen, points) for twin in _TWINS) / 2

    def usual(self, weights: Tree, moment: Moment) -> Array:
        """The advantage that V already counts on."""
        both = sum(self._apply(weights[twin], "value", self.seen(moment)) for twin in _TWINS)
        return self._unit * jnp.asarray(both)[..., 1] / 2

    def tolerance(self, weights: Tree) -> Array:
        """The advantage that makes up for an action being e times less likely."""
        size, noise = (jnp.sqrt(weights["measured"][name]) for name in ("size", "noise"))
        return self._unit * (noise / 2 + size / 20 + 1e-9)

    def trust(self, weights: Tree) -> Array:
        """From 0, where the log does not show that actions matter, to 1."""
        return jnp.clip((self.evidence(weights) - _DOUBTFUL) / (_SURE - _DOUBTFUL), 0, 1)

    def evidence(self, weights: Tree) -> Array:
        """In standard errors."""
        measured, rows = weights["measured"], jnp.minimum(self.statistics["rows"], _MOST_EVIDENCE)
        return measured["agreement"] * jnp.sqrt(rows / (measured["scatter"] + 1e-30))

    @property
    def _unit(self) -> Array:
        return _ADVANTAGE_UNIT * self.statistics["value_deviation"]

    def _loggers(self, weights: Tree, seen: Array) -> tuple[Array, Array]:
        """With the last step, and without."""
        reflex = self._apply(weights, "reflex", self.without_past(seen))
        return self._apply(weights, "logger", seen), reflex

    def _half(self, steps: Steps, rows: Array, draws: Array) -> Half:
        config = self.config
        if self.profile.hides_earnings:
            whole = Backup(steps.outcome[rows], 0.0 * rows, rows, rows >= 0)
            backups = [whole]
        else:
            backups = [
                Backup.of(steps, rows, n, self.statistics["discount"], self.profile)
                for n in config.backups
            ]
        ahead = jax.tree.map(lambda *each: jnp.stack(each, axis=1), *backups)
        return Half(
            self.seen(Moment.at(steps, rows)),
            self.head.encode(steps.action[rows]),
            take(steps.mask, rows),
            draws,
            ahead.earned,
            ahead.weight,
            self.seen(Moment.at(steps, ahead.row)),
            ahead.usable[:, 0],
        )

    def _half_loss(self, params: Params, half: Half, twin: int) -> Metrics:
        head, fixed = self.head.within(half.mask), jax.lax.stop_gradient
        own, other = params.trained[_TWINS[twin]], fixed(params.trained[_TWINS[1 - twin]])

        def advantage(weights: Tree, action: Array) -> Array:
            return worth(head, self._table(weights, half.seen, head.split(action)[0]), action)

        mean = self.statistics["value_mean"] / self.statistics["value_deviation"]
        target = half.earned - mean
        if not self.profile.hides_earnings:
            onward = self._apply({"value": params.held[_TWINS[twin]]}, "value", half.arrival)
            target += half.weight * (mean + onward[..., 0] + _ADVANTAGE_UNIT * onward[..., 1])
        baseline, usual = jnp.unstack(self._apply(own, "value", half.seen), axis=-1)
        surprise = half.usable * (target.mean(axis=1) - baseline) / _ADVANTAGE_UNIT
        predicted = advantage(own, half.action)
        outputs, spread = self.logger(params.trained, half.seen)
        recalling, reflex = (
            head.misfit(each, half.action) for each in self._loggers(params.trained, half.seen)
        )
        losses = {
            "value_loss": surprise**2
            + expectile_loss(fixed(predicted) - usual, self.config.expectile),
            "advantage_loss": half.usable * (fixed(surprise) - predicted) ** 2,
            "logger_loss": recalling + reflex + head.spread_loss(outputs, spread, half.action),
        }
        instead = fixed(head.encode(head.sample(outputs, spread, half.draws)))
        ours = fixed(predicted) - advantage(fixed(own), instead)
        theirs = advantage(other, half.action) - advantage(other, instead)
        measured = {
            "recalling": recalling,
            "reflex": reflex,
            "agreement": surprise * theirs,
            "scatter": (surprise * theirs) ** 2,
            "size": (ours + theirs) ** 2 / 8,
            "noise": (ours - theirs) ** 2 / 8,
        }
        return jax.tree.map(jnp.mean, losses | measured)

    def _table(self, twin: Tree, seen: Array, points: Array) -> Array:
        seen = jnp.broadcast_to(seen, (*points.shape[:-1], seen.shape[-1]))
        return self._apply(twin, "advantage", jnp.concatenate([seen, 2 * points], axis=-1))

    def _apply(self, weights: Tree, name: str, inputs: Array) -> Any:
        return self._network(name).apply({"params": weights[name]}, inputs)

    def _network(self, name: str) -> MLP:
        head, width = self.head, self.config.width
        hidden, outputs = {
            "value": (width, 2),
            "advantage": (width, sum(head.choices) or 1),
            "logger": (width // 2, head.size),
            "reflex": (width, head.size),
            "spread": (width // 4, head.points),
        }[name]
        return MLP((max(hidden, 1),) * 2, outputs)
