"""Training the Trajectory Transformer."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from dtjax.agents.learner import BaseLearner, Profile
from dtjax.base import Key, Metrics, Params, Tree, pytree
from dtjax.data.bins import Bins, smooth_features
from dtjax.data.returns import values_after
from dtjax.data.scaling import Scaling
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.errors import DtjaxError
from dtjax.nn.layers import Dropout
from dtjax.nn.step_level import StepLevel
from dtjax.nn.token_level import TokenLevel
from dtjax.nn.trajectory import Logits, Outcome, Window
from dtjax.settings import TT

_FEATURES = 15
MAX_COLUMNS, MAX_DISCRETE = 1024, 1024


class Batch(NamedTuple):
    window: Window
    value: Int[Array, "B T"]
    terminal: Bool[Array, "B T"]


class LogProbs(NamedTuple):
    """Of each step's tokens, summed over columns. A window's first state is given, so it has 0."""

    state: Float[Array, "B T"]
    action: Float[Array, "B T"]
    reward: Float[Array, "B T"]
    value: Float[Array, "B T"]
    ending: Float[Array, "B T"]


def state_columns(config: TT, space: Space) -> np.ndarray:
    """The observation columns that become tokens. A goal is a condition, not part of the state."""
    return np.setdiff1d(
        np.arange(space.columns), space.columns_of("desired_goal") if config.goals else ()
    )


@pytree
class TTLearner(BaseLearner):
    @staticmethod
    def fit(config: TT, data: Trajectories) -> "TTLearner":
        space = data.observation_space
        kept = state_columns(config, space).astype(int)
        choices = (*(space.choices[column] for column in kept), *data.action_space.choices, 0, 0)
        _check_fits(data, choices)
        columns = itertools.chain(
            (data.observations.vector[:, column] for column in kept),
            data.actions.T,
            [data.rewards, values_after(data, config.discount)],
        )
        bins = Bins.fit(columns, choices, config.bins, config.binning)
        features = smooth_features(bins, max(_FEATURES, *choices))
        statistics = vars(Scaling.fit(data)) | vars(bins) | {"features": features}
        return TTLearner(config, Profile.of(data), statistics)

    def steps(self, data: Trajectories) -> Steps:
        return as_steps(data, values_after(data, self.config.discount))

    @property
    def state_columns(self) -> np.ndarray:
        return state_columns(self.config, self.profile.observation_space).astype(int)

    @property
    def goal_columns(self) -> np.ndarray:
        """The observation columns that a goal describes: `achieved_goal`, or else all."""
        achieved = self.profile.observation_space.columns_of("achieved_goal")
        return np.array(achieved) if achieved else self.state_columns

    @property
    def bins(self) -> Bins:
        """Of the state, the action, the reward and the value, in that order."""
        return Bins(
            *(jnp.asarray(self.statistics[name]) for name in ("edges", "centres", "extent"))
        )

    @property
    def network(self) -> StepLevel | TokenLevel:
        sizes = len(self.state_columns), self.profile.action_space.columns
        build = StepLevel if self.config.level == "step" else TokenLevel
        return build(self.config, *sizes, jnp.asarray(self.statistics["features"]))

    @property
    def slots(self) -> int:
        return len(self.state_columns) + self.profile.action_space.columns + 1

    @property
    def row_size(self) -> int:
        config, slots = self.config, self.slots
        per_step = slots * (config.width if config.level == "token" else 16)
        return int(config.context * per_step)

    def fed_values(self, vector: Array, action: Array, reward: Array) -> Float[Array, "... P"]:
        return jnp.concatenate([vector[..., self.state_columns], action, reward[..., None]], -1)

    def tokens(self, vector: Array, action: Array, reward: Array) -> Int[Array, "... P"]:
        return self.bins[:-1].encode(self.fed_values(vector, action, reward))

    def scale_goal(self, goal: Float[Array, "... G"]) -> Array:
        columns = self.goal_columns
        return (goal - self.scaling.mean[columns]) / self.scaling.deviation[columns]

    def init(self, key: Key, data: Split) -> Params:
        return Params(self.network.init(key, self.sample(key, data, 1).window)["params"])

    def sample(self, key: Key, data: Split, size: int) -> Batch:
        window_key, goal_key = jax.random.split(key)
        rows = data.draw(window_key, size, self.config.context)
        steps, goal = data.take(rows), None
        if self.config.goals:
            # In hindsight, any later state of an episode was its goal. Nearer ones are drawn
            # more often, as they say more about the action. One episode's rows share a goal.
            ahead = jnp.minimum(steps.remaining, jnp.arange(self.config.context)[::-1])
            share = jax.random.uniform(goal_key, (size, 1)) ** 2
            later = rows + ahead + jnp.round(share * (steps.remaining - ahead)).astype(int)
            goal = data.steps.observation.vector[later][..., self.goal_columns]
        return self.batch(steps, goal)

    def batch(self, steps: Steps, goal: Array | None = None) -> Batch:
        tokens = self.tokens(steps.observation.vector, steps.action, steps.reward)
        window = Window(tokens, steps.timestep, None if goal is None else self.scale_goal(goal))
        return Batch(
            window, self.bins[-1:].encode(steps.outcome[..., None])[..., 0], steps.terminal
        )

    def only_used(self, logits: Array, slot: Array | np.ndarray | int) -> Array:
        """Rules out the bins that a column does not have."""
        return jnp.where(self.bins.used[slot], logits, -1e9)

    def only_used_outcome(self, outcome: Outcome) -> Outcome:
        reward = self.only_used(outcome.reward, -2)
        value = self.only_used(outcome.value, -1)
        return Outcome(reward, value, outcome.ending)

    def logits(self, params: Params, window: Window, keys: Key | None = None) -> Logits:
        """The training forward pass."""
        dropout = Dropout(self.config.dropout, keys)
        raw: Tree = self.network.apply({"params": params.trained}, window, dropout)
        slots = np.arange(len(raw.state) + len(raw.action))[:, None, None]
        return Logits(
            self.only_used(raw.state, slots[: len(raw.state)]),
            self.only_used(raw.action, slots[len(raw.state) :]),
            self.only_used_outcome(raw.outcome),
        )

    def log_probs(self, params: Params, batch: Batch, keys: Key | None = None) -> LogProbs:
        logits = self.logits(params, batch.window, keys)
        tokens, states = jnp.moveaxis(batch.window.tokens, -1, 0), len(logits.state)
        state = log_prob(logits.state, tokens[:states, :, 1:]).sum(axis=0)
        return LogProbs(
            jnp.where(batch.window.age > 0, jnp.pad(state, [(0, 0), (1, 0)]), 0),
            log_prob(logits.action, tokens[states:-1]).sum(axis=0),
            log_prob(logits.outcome.reward, tokens[-1]),
            log_prob(logits.outcome.value, batch.value),
            -optax.sigmoid_binary_cross_entropy(logits.outcome.ending, batch.terminal),
        )

    def loss(self, params: Params, batch: Batch, keys: Key | None) -> tuple[Array, Metrics]:
        parts = LogProbs(*(-part.mean() for part in self.log_probs(params, batch, keys)))
        total = sum(parts) + (self.config.action_weight - 1) * parts.action
        metrics = {f"{name}_loss": part for name, part in parts._asdict().items()}
        return total / (batch.window.tokens.shape[-1] + 2), metrics


def log_prob(logits: Float[Array, "... V"], token: Int[Array, "..."]) -> Float[Array, "..."]:
    chosen = jnp.where(token[..., None] == np.arange(logits.shape[-1]), logits, 0).sum(axis=-1)
    return chosen - jax.nn.logsumexp(logits, axis=-1)


def _check_fits(data: Trajectories, choices: tuple[int, ...]) -> None:
    if data.observation_space.has_images:
        raise DtjaxError(
            f"{data.name} has images, and TT would need a token for every pixel; train DT instead."
        )
    if len(choices) > MAX_COLUMNS or max(choices) > MAX_DISCRETE:
        raise DtjaxError(
            f"{data.name} has {len(choices):,} columns and up to {max(choices):,} discrete values, "
            f"above TT's limits of {MAX_COLUMNS:,} and {MAX_DISCRETE:,}; train DT instead."
        )
