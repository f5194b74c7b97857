"""Learns what follows a step, and what the logger would do, several times over.

Each member sees one half of the log. So it can be tested on the other, and the members differ by
about as much as a model of the whole log would differ from that of another log (half-sampling).
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dtjax.agents.advantage.moments import clock
from dtjax.agents.bases import BaseLearner
from dtjax.agents.world.columns import Column, softened
from dtjax.agents.world.network import Predictor
from dtjax.agents.world.settings import WorldEnsemble
from dtjax.base import Metrics, Params
from dtjax.data.scaling import moments
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.trees import Key, Tree, take

REWARD, STATE = 0, slice(1, None)  # among the columns of an outcome
_ROLES = ("action", "ending", "outcome")  # what a member's networks predict
_LAGS = (0, 1, 2, 4, 8, 16)  # earlier steps are averaged between these
_PAST = _LAGS[-1]
_STRETCH, _LEAST_STRETCHES = 200, 16  # of an unbroken log


class Recent(NamedTuple):
    """A step and those before it. A state is an observation, followed by any mask of actions."""

    states: Float[Array, "... past+1 S"]
    actions: Float[Array, "... past A"]
    timestep: Int[Array, "..."]

    @staticmethod
    def at(steps: Steps, rows: Tree) -> Recent:
        """Before an episode, its first step repeats."""
        timestep = steps.timestep[rows]
        window = rows[..., None] - timestep[..., None].clip(max=np.arange(_PAST, -1, -1))
        return Recent(steps.observation.vector[window], steps.action[window[..., :-1]], timestep)

    @property
    def state(self) -> Array:
        return self.states[..., -1, :]

    def then(self, action: Float[Array, "B A"], state: Float[Array, "B S"]) -> Recent:
        states = jnp.concatenate([self.states[:, 1:], state[:, None]], axis=1)
        actions = jnp.concatenate([self.actions[:, 1:], action[:, None]], axis=1)
        return Recent(states, actions, self.timestep + 1)


class Habit(NamedTuple):
    """An action beside the logger's, column by column."""

    typical: Float[Array, "... A"]  # of the logger in that state
    rarity: Float[Array, "... A"]  # how seldom it goes as far as this action there
    rarity_after: Float[Array, "... A"]  # and how seldom after those earlier steps


class Batch(NamedTuple):
    """With an axis over members after that over rows."""

    recent: Recent
    action: Float[Array, "B M A"]
    ended: Float[Array, "B M 1"]
    outcome: Float[Array, "B M P"]
    continues: Bool[Array, "B M"]  # or else the log lacks the next state


def stretches(data: Trajectories) -> np.ndarray:
    """The first rows of what is held out together: episodes, or pieces of an unbroken log."""
    if not Profile.of(data).continuing:
        return data.ends - data.lengths
    length = np.clip(data.steps // _LEAST_STRETCHES, 1, _STRETCH)
    return np.flatnonzero(data.timesteps() % length == 0)


def _states(data: Trajectories) -> np.ndarray:
    vector = data.observations.vector
    return vector if data.masks is None else np.hstack([vector, data.masks], dtype=np.float32)


def _halves(count: int, splits: int) -> np.ndarray:
    """[members, stretches]: what each learns from. Neighbours are parted, as seasons change."""
    pairs = np.random.default_rng(0).integers(2, size=(splits, -(-count // 2)), dtype=bool)
    first = np.stack([pairs, ~pairs], axis=-1).reshape(splits, -1)[:, :count]
    return np.stack([first, ~first], axis=1).reshape(-1, count)


class WorldLearner(BaseLearner):
    @classmethod
    def measure(cls, config: WorldEnsemble, data: Trajectories) -> dict[str, Tree]:
        states, moves = _states(data), np.flatnonzero(~data.is_last())
        choices = np.pad(data.observation_space.choices, (0, states.shape[1]))
        ended = as_steps(data, data.rewards).terminal.astype(np.float32)
        outcomes: Tree = [(data.rewards, None, None)]
        for column, count in zip(states.T, choices, strict=False):
            outcomes.append((column, np.diff(column)[moves], count or None))
        pairs = zip(data.actions.T, data.action_space.choices, strict=True)
        actions = ((column, None, count) for column, count in pairs)
        by_role: Tree = zip(_ROLES, (actions, [(ended, None, 2)], outcomes), strict=True)
        blocks = {role: Column.stacked(columns) for role, columns in by_role}
        found = {
            f"{role}_column_{k}": v for role in blocks for k, v in blocks[role]._asdict().items()
        }
        values = blocks["outcome"].values[STATE]
        owners, places = np.nonzero((values < np.inf) & (values[:, 2:3] < np.inf))
        firsts = stretches(data)
        lengths = np.diff(firsts, append=data.steps)
        halves = _halves(len(firsts), config.splits)
        return found | {
            "level": np.stack(moments(states)),
            "indicated": owners,
            "indicated_values": values[owners, places],
            "firsts": firsts,
            "halves": halves,
            "own_rows": np.cumsum(halves * lengths, axis=1),
        }

    def steps(self, data: Trajectories) -> Steps:
        steps = as_steps(data, data.rewards)
        return steps._replace(observation=steps.observation._replace(vector=_states(data)))

    @property
    def members(self) -> int:
        return 2 * int(self.config.splits)

    @property
    def row_size(self) -> int:
        return int(self.config.width)

    @property
    def cannot_place_rewards(self) -> bool:
        """They seem to be sums over more steps than the networks read."""
        is_listed = bool(self.columns("outcome").values[REWARD, 0] < np.inf)
        return self.profile.hides_earnings and self.profile.longest > _PAST and not is_listed

    def columns(self, role: str) -> Column:
        """Those that one network predicts, stacked."""
        return Column(*(self.statistics[f"{role}_column_{name}"] for name in Column._fields))

    def init(self, key: Key, data: Split) -> Params:
        batch = jax.tree.map(lambda leaf: leaf[:, 0], self.sample(key, data, 1))

        def member(key: Key) -> Tree:
            return {
                role: self._network(role).init(key, seen, self._features(role, *rest))["params"]
                for role, (seen, *rest) in self._problems(batch).items()
            }

        return Params(jax.vmap(member)(jax.random.split(key, self.members)))

    def sample(self, key: Key, data: Split, size: int) -> Batch:
        def own_rows(key: Key, ends: Array) -> Array:
            place = jax.random.randint(key, (size,), 0, ends[-1])
            stretch = jnp.searchsorted(ends, place, side="right")
            firsts = jnp.append(self.statistics["firsts"], len(data.steps.reward))
            return firsts[stretch + 1] - (ends[stretch] - place)

        keys, steps = jax.random.split(key, self.members), data.steps
        rows = jax.vmap(own_rows, out_axes=1)(keys, self.statistics["own_rows"])
        after = steps.observation.vector[jnp.minimum(rows + 1, len(steps.reward) - 1)]
        outcome = jnp.concatenate([steps.reward[rows, None], after], axis=-1)
        taken = steps.action[rows], 1.0 * steps.terminal[rows, None], outcome
        return Batch(Recent.at(steps, rows), *taken, steps.remaining[rows] > 0)

    def loss(self, params: Params, batch: Batch, keys: Key | None) -> tuple[Array, Metrics]:
        def member(weights: Tree, batch: Batch) -> Metrics:
            acted, ended, moved = (
                self._scored(weights, role, *given, Column.misfit)
                for role, given in self._problems(batch).items()
            )
            return {
                "logger_loss": acted.mean(),
                "ending_loss": ended.mean(),
                "reward_loss": moved[REWARD].mean(),
                "state_loss": jnp.sum(moved[STATE] * batch.continues, axis=0).mean(),
            }

        by_member = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), batch)
        metrics = jax.vmap(member)(params.trained, by_member)
        metrics = jax.tree.map(jnp.mean, metrics)
        return jnp.stack(list(metrics.values())).sum(), metrics

    def logger_action(self, weights: Tree, recent: Recent, varies: Array, uniform: Array) -> Array:
        """Here and below, `weights` are one member's, and `uniform` is [B, columns, 2].

        A logger that never `varies` is imitated from the present alone. From the past, the
        imitation would only learn to repeat its own errors.
        """
        seen = self._for_logger(recent, varies)
        return self._drawn(weights, "action", seen, 0 * uniform[..., 0], uniform)

    def habit(self, weights: Tree, recent: Recent, action: Array) -> Habit:
        def compared(column: Column, outputs: Array, value: Array, anchor: Array) -> Tree:
            return column.rarity(outputs, value, anchor), column.typical(outputs, anchor)

        def given(recalls: Array) -> Tree:
            seen = self._for_logger(recent, recalls)
            return self._scored(weights, "action", seen, action, 0 * action, compared)

        rarity, typical = jax.vmap(given)(jnp.arange(2))
        return Habit(typical[0].T, rarity[0].T, rarity[1].T)

    def outcome(self, weights: Tree, recent: Recent, action: Array, uniform: Array) -> Array:
        seen = self._for_process(recent, action)
        return self._drawn(weights, "outcome", seen, self._anchor(recent), uniform)

    def ends(
        self, weights: Tree, recent: Recent, action: Array, outcome: Array, uniform: Array
    ) -> Bool[Array, " B"]:
        seen = self._with_reward(self._for_process(recent, action), outcome)
        return self._drawn(weights, "ending", seen, 0 * uniform[..., 0], uniform)[:, 0] > 0

    def _with_reward(self, seen: Array, outcome: Array) -> Array:
        """An ending goes with its prize, or a goal could pay twice."""
        paid = take(self.columns("outcome"), REWARD).features(outcome[:, REWARD], 0 * seen[:, 0])
        return jnp.concatenate([seen, paid.T], axis=-1)

    def _anchor(self, recent: Recent) -> Array:
        """The next state is predicted as a change from this one."""
        return jnp.pad(recent.state, [(0, 0), (STATE.start, 0)])

    def _problems(self, batch: Batch) -> dict[str, tuple[Array, Array, Array]]:
        """What each network sees, what it is to predict, and the anchors of that.

        Every other row hides the past. A network then leans on it only for what the present does
        not show, which keeps it sound under a policy that moves unlike the logger.
        """
        recent, action = batch.recent, batch.action
        recalls = jnp.arange(len(action)) % 2
        seen = self._for_process(recent, action, recalls)
        return {
            "action": (self._for_logger(recent, recalls), action, 0 * action),
            "ending": (self._with_reward(seen, batch.outcome), batch.ended, 0 * batch.ended),
            "outcome": (seen, batch.outcome, self._anchor(recent)),
        }

    def _features(self, role: str, values: Array, anchors: Array) -> Array:
        return jax.vmap(Column.features)(self.columns(role), values.T, anchors.T)

    def _scored(
        self, weights: Tree, role: str, seen: Array, values: Array, anchors: Array, score: Any
    ) -> Tree:
        """Arrays of shape [columns, B]."""
        features = self._features(role, values, anchors)
        outputs = self._network(role).apply({"params": weights[role]}, seen, features)
        return jax.vmap(score)(self.columns(role), outputs, values.T, anchors.T)

    def _drawn(self, weights: Tree, role: str, seen: Array, anchors: Array, uniform: Array) -> Any:
        given = seen, self.columns(role), anchors.T, jnp.moveaxis(uniform, 0, -1)
        drawn: Any = self._network(role).apply({"params": weights[role]}, *given, method="draw")
        return drawn.T

    def _present(self, recent: Recent, with_clock: bool) -> Float[Array, "B F"]:
        known, state = self.statistics, recent.state
        parts = [
            (state - known["level"][0]) / known["level"][1],
            state[:, known["indicated"]] == known["indicated_values"],
            *[clock(recent.timestep, self.profile.longest)] * with_clock,
        ]
        return jnp.concatenate(parts, axis=-1)

    def _past(self, recent: Recent, recalls: Tree) -> Float[Array, "B F"]:
        """The mean change and action between each two lags."""
        unit, parts = self.columns("outcome").unit[STATE], []
        happened = np.arange(_PAST, 0, -1)[:, None] <= recent.timestep[:, None, None]
        actions = happened * jnp.concatenate([self.head.encode(recent.actions), happened], axis=-1)
        for late, early in itertools.pairwise(_PAST - np.array(_LAGS)):
            change = (recent.states[:, late] - recent.states[:, early]) / (unit * (late - early))
            parts += [softened(change), actions[:, early:late].mean(axis=1)]
        flagged = jnp.concatenate([jnp.ones((len(happened), 1)), *(part / 2 for part in parts)], -1)
        return jnp.asarray(recalls)[..., None] * flagged

    def _for_logger(self, recent: Recent, recalls: Tree) -> Array:
        present = self._present(recent, not self.profile.continuing)
        return jnp.concatenate([present, self._past(recent, recalls)], axis=-1)

    def _for_process(self, recent: Recent, action: Array, recalls: Tree = 1) -> Array:
        present = self._present(recent, self.profile.deadline or self.profile.hides_earnings)
        parts = present, self._past(recent, recalls), 2 * self.head.encode(action)
        return jnp.concatenate(parts, axis=-1)

    def _network(self, role: str) -> Predictor:
        width = self.config.width
        hidden = (width,) * 3 if role == "outcome" else (max(width // 2, min(width, 64)),) * 2
        return Predictor(hidden, self.columns(role).values.shape)
