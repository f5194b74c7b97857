"""The critic: twin estimates of Q, and the policy that they value, all small MLPs.

    Q(h, a) = mean of [a few logged rewards + discount * min over twins of Q(h', policy(s'))]

That is TD3+BC (Fujimoto and Gu, 2021) with ReBRAC's layer norms. But the policy's pull towards the
log is not fixed: it leaves the logged actions by about as much as the logger itself varied, and
not at all without evidence that actions matter.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from dtjax.agents.advantage import tilt
from dtjax.agents.advantage.moments import Backup, Moment, MomentLearner
from dtjax.agents.advantage.settings import ADVANTAGE
from dtjax.agents.critic.settings import Critic
from dtjax.base import Metrics, Params
from dtjax.data.returns import returns_to_go
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.errors import DtjaxError
from dtjax.nn.layers import MLP
from dtjax.trees import Key, Tree, take

TWINS = ("improved", "twin")
# The largest logged value in network units. Near 1, Adam's jitter would drown the differences
# between actions.
LARGEST_VALUE = 100
_MEASURED, _MEASURING_RATE = ("size", "spread"), 0.01
_WAVES = (2, 4)  # radians per deviation


class Batch(NamedTuple):
    moment: Moment
    action: Float[Array, "B size"]  # encoded
    mask: Bool[Array, "B K"] | None
    backup: Backup  # in network units
    arrival: Moment
    arrival_mask: Bool[Array, "B K"] | None


class CriticLearner(MomentLearner):
    @classmethod
    def fit(cls, config: Critic, data: Trajectories) -> Self:
        return super().fit(config.suited(Profile.of(data)), data)

    @classmethod
    def measure(cls, config: Any, data: Trajectories) -> dict[str, Tree]:
        if data.observation_space.has_images:
            raise DtjaxError(f"{data.name} has images, which the critic does not take; omit it.")
        values = np.asarray(returns_to_go(data.rewards, data.is_last(), config.discount))
        scale = np.float32((np.abs(values).max() or 1) / LARGEST_VALUE)
        return super().measure(config, data) | {"value_scale": scale}

    def steps(self, data: Trajectories) -> Steps:
        return as_steps(data, data.rewards / self.statistics["value_scale"])

    @property
    def row_size(self) -> int:
        return int(self.config.width)

    def present(self, vector: Array, timestep: Array) -> Array:
        """On the way to a goal, also as waves. A smooth network lets value leak through walls."""
        state = super().present(vector, timestep)
        if self.config.cloning or not self.profile.seeks_goal:
            return state
        waves = (wave(rate * state) for rate in _WAVES for wave in (jnp.sin, jnp.cos))
        return jnp.concatenate([state, *waves], axis=-1)

    def init(self, key: Key, data: Split) -> Params:
        trained = self.first_weights(key, data, (*TWINS, "policy"))
        trained |= {"measured": dict.fromkeys(_MEASURED, jnp.ones(()))}
        return Params(trained, trained)

    def first_weights(self, key: Key, data: Split, names: tuple[str, ...]) -> Tree:
        batch = self.batch(data.steps, data.allowed[:1])
        present = self.present(batch.moment.vector, batch.moment.timestep)
        paired = jnp.concatenate([self.seen(batch.moment), self.head.split(batch.action)[0]], -1)
        return {
            name: self.network(name).init(key, present if name == "policy" else paired)["params"]
            for name, key in zip(names, jax.random.split(key, len(names)), strict=True)
        }

    def sample(self, key: Key, data: Split, size: int) -> Tree:
        return self.batch(data.steps, data.draw(key, size, 1)[:, 0])

    def batch(self, steps: Steps, rows: Array, most: int | None = None) -> Batch:
        config = self.config
        backup = Backup.of(steps, rows, most or config.short_backup, config.discount, self.profile)
        return Batch(
            Moment.at(steps, rows),
            self.head.encode(steps.action[rows]),
            take(steps.mask, rows),
            backup,
            Moment.at(steps, backup.row),
            take(steps.mask, backup.row),
        )

    def loss(self, params: Params, batch: Tree, keys: Key | None) -> tuple[Array, Metrics]:
        q_loss, (policy_loss, measured) = (
            self.q_loss(params, batch, keys),
            self._policy_loss(params, batch),
        )
        return q_loss + policy_loss, {"q_loss": q_loss, "policy_loss": policy_loss, **measured}

    def q_loss(self, params: Params, batch: Batch, keys: Key | None) -> Array:
        head, backup = self.head.within(batch.arrival_mask), batch.backup
        action = head.expected(self.outputs(params.held, batch.arrival))
        if keys is not None and head.points:  # so that a narrow peak of Q is worth little
            noise = jax.vmap(lambda key: jax.random.normal(key, (head.points,)))(keys)
            points = jnp.clip(head.split(action)[0] + jnp.clip(0.2 * noise, -0.5, 0.5), -1, 1)
            action = action.at[:, : head.points].set(points)
        onward = jnp.minimum(*(self.q(params.held, name, batch.arrival, action) for name in TWINS))
        target = backup.earned + backup.weight * onward
        errors = [target - self.q(params.trained, n, batch.moment, batch.action) for n in TWINS]
        return (backup.usable * jnp.square(jnp.stack(errors))).sum(axis=0).mean()

    def refresh(self, params: Params) -> Params:
        latest = {name: params.recent[name] for name in _MEASURED}
        measured = optax.incremental_update(latest, params.trained["measured"], _MEASURING_RATE)
        held = optax.incremental_update(params.trained, params.held, self.config.target_rate)
        return params._replace(trained=params.trained | {"measured": measured}, held=held)

    def q(self, weights: Tree, name: str, moment: Moment, action: Array) -> Array:
        """In network units."""
        table = self._table(weights, name, moment, self.head.split(action)[0])
        return tilt.worth(self.head, table, action)

    def outputs(self, weights: Tree, moment: Moment) -> Array:
        """Of the policy, which sees only the present."""
        state = self.present(moment.vector, moment.timestep)
        return self.head.bounded(self.network("policy").apply({"params": weights["policy"]}, state))

    def table(self, weights: Tree, moment: Moment, points: Array) -> Array:
        """Q in real units, as a `tilt.Table` gives it."""
        tables = [self._table(weights, name, moment, points) for name in TWINS]
        return self.statistics["value_scale"] * (tables[0] + tables[1]) / 2

    def usual(self, weights: Tree, moment: Moment) -> Array:
        """The worth of its own action."""
        own = self.head.expected(self.outputs(weights, moment))
        return tilt.worth(self.head, self.table(weights, moment, self.head.split(own)[0]), own)

    def size(self, weights: Tree) -> Array:
        """The typical difference that the logger's choice makes, in real units."""
        return self.statistics["value_scale"] * weights["measured"]["size"]

    def network(self, name: str) -> Any:
        size = self.head.size if name == "policy" else sum(self.head.choices) or 1
        return MLP((self.config.width,) * 2, size, name != "policy")

    def _policy_loss(self, params: Params, batch: Batch) -> tuple[Array, Metrics]:
        """Its aim is the logged action moved up Q, and the logger's odds tilted by Q."""
        head, fixed = self.head.within(batch.mask), jax.lax.stop_gradient(params.trained)
        learner, weights = params.helpers[ADVANTAGE]
        logged, spread = learner.logger(weights, learner.seen(batch.moment))
        outputs, typical = self.outputs(params.trained, batch.moment), fixed["measured"]
        own = jax.lax.stop_gradient(head.expected(outputs))

        def worth(points: Array) -> tuple[Array, Array]:
            table = self._table(fixed, "improved", batch.moment, points)
            return tilt.worth(head, table, own).sum(), table

        slope, table = jax.grad(worth, has_aux=True)(head.split(own)[0])
        slope, table = typical["spread"] * slope, table[..., : sum(head.choices)]
        gain = learner.trust(weights) / (self.config.caution * typical["size"] + 1e-9)
        points = head.split(batch.action)[0] + gain * typical["spread"] * slope
        logits = tilt.prior(head, logged) + tilt.CHOICE_GAIN * gain * table
        loss = head.misfit(outputs, head.expected(jnp.concatenate([points, logits], axis=-1)))

        variance, chances = jnp.square(slope).sum(axis=-1), head.split(head.expected(logged))[1]
        for worths, odds in zip(head.per_column(table), head.per_column(chances), strict=True):
            variance += jnp.sum(
                odds * (worths - jnp.sum(odds * worths, -1, keepdims=True)) ** 2, -1
            )
        mean_spread = spread.mean(axis=0).sum() / max(head.points, 1)
        return loss.mean(), {"size": jnp.sqrt(variance).mean(), "spread": mean_spread}

    def _table(self, weights: Tree, name: str, moment: Moment, points: Array) -> Any:
        seen = self.seen(moment)
        seen = jnp.broadcast_to(seen, (*points.shape[:-1], seen.shape[-1]))
        return self.network(name).apply(
            {"params": weights[name]}, jnp.concatenate([seen, points], -1)
        )
