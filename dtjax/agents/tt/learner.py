"""Training the Trajectory Transformer."""

import itertools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from dtjax.agents.bases import BaseLearner
from dtjax.agents.tt.network import REWARD, VALUE, Logits, Outcome, Window
from dtjax.agents.tt.settings import TT
from dtjax.agents.tt.step_level import StepLevel
from dtjax.agents.tt.token_level import TokenLevel
from dtjax.base import Metrics, Params
from dtjax.data.bins import Bins, smooth_features
from dtjax.data.returns import values_after
from dtjax.data.scaling import with_margin
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import Split, Steps, as_steps
from dtjax.errors import DtjaxError
from dtjax.nn.conditions import Goal
from dtjax.nn.layers import Dropout
from dtjax.trees import Key, Tree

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


def _state_columns(config: TT, space: Space) -> np.ndarray:
    """The observation columns that become tokens."""
    return Goal.state_columns(space) if config.goals else np.arange(space.columns)


class TTLearner(BaseLearner):
    """Slots are numbered through the state, the action, the reward and the value."""

    @classmethod
    def measure(cls, config: TT, data: Trajectories) -> dict[str, Tree]:
        space, vectors = data.observation_space, data.observations.vector
        kept = _state_columns(config, space)
        choices = (*(space.choices[column] for column in kept), *data.action_space.choices, 0, 0)
        _check_fits(data, choices)
        columns = itertools.chain(
            (vectors[:, column] for column in kept),
            data.actions.T,
            [data.rewards, values_after(data, config.discount)],
        )
        bins = Bins.fit(columns, choices, config.bins, config.binning)
        found = vars(bins) | {"features": smooth_features(bins, max(_FEATURES, *choices))}
        best_ending = vectors[data.ends[data.returns.argmax()] - 1]
        return found | {"best_ending": best_ending} if config.goals else found

    def steps(self, data: Trajectories) -> Steps:
        return as_steps(data, values_after(data, self.config.discount))

    def inherited(self, source: Self) -> dict[str, Tree]:
        """A column that outgrows its old bins gets the new data's."""
        old, new = source.statistics, self.statistics
        low, high = with_margin(*old["extent"].T)
        outgrown = (new["extent"][:, 0] < low) | (new["extent"][:, 1] > high)
        found = super().inherited(source)
        for name in (*vars(self.bins), "features"):
            found[name] = np.where(outgrown, new[name].T, old[name].T).T
        return found

    @property
    def state_columns(self) -> np.ndarray:
        return _state_columns(self.config, self.profile.observation_space)

    @property
    def state_slots(self) -> slice:
        return slice(0, len(self.state_columns))

    @property
    def action_slots(self) -> slice:
        return slice(len(self.state_columns), self.slots - 1)

    @property
    def goal(self) -> Goal | None:
        return Goal(self.profile.observation_space, self.scaling) if self.config.goals else None

    @property
    def bins(self) -> Bins:
        return jax.tree.map(jnp.asarray, self.stored(Bins))

    @property
    def window(self) -> int:
        return int(self.config.context)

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
        return self.bins[:VALUE].encode(self.fed_values(vector, action, reward))

    def init(self, key: Key, data: Split) -> Params:
        return Params(self.network.init(key, self.sample(key, data, 1).window)["params"])

    def sample(self, key: Key, data: Split, size: int) -> Batch:
        window_key, goal_key = jax.random.split(key)
        rows = data.draw(window_key, size, self.config.context)
        goal = self.goal.label(goal_key, data, rows) if self.goal else None
        return self.batch(data.take(rows), goal)

    def batch(self, steps: Steps, goal: Tree = None) -> Batch:
        tokens = self.tokens(steps.observation.vector, steps.action, steps.reward)
        window = Window(tokens, steps.timestep, self.goal.scale(goal) if self.goal else None)
        return Batch(
            window, self.bins[VALUE:].encode(steps.outcome[..., None])[..., 0], steps.terminal
        )

    def only_used(self, logits: Array, slot: Array | np.ndarray | int) -> Array:
        """Rules out the bins that a column does not have."""
        return jnp.where(self.bins.used[slot], logits, -1e9)

    def only_used_outcome(self, outcome: Outcome) -> Outcome:
        reward = self.only_used(outcome.reward, REWARD)
        value = self.only_used(outcome.value, VALUE)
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

    def example_options(self) -> dict[str, Any]:
        """As a goal, where the best logged episode ended; in a format 1 run, the mean state."""
        if not self.goal or self.goal.is_observed:
            return {}
        state = np.asarray(self.statistics.get("best_ending", self.scaling.mean))
        return {"goal": state[self.goal.columns].tolist()}

    def sweep(self, returns: np.ndarray) -> list[dict[str, Any]]:
        return [
            {"beam_width": 1, "horizon": 1, "children": 1},
            {"beam_width": 8, "horizon": 2},
            {"beam_width": 16, "horizon": 5},
        ]


def log_prob(logits: Float[Array, "... V"], token: Int[Array, "..."]) -> Float[Array, "..."]:
    return -optax.softmax_cross_entropy_with_integer_labels(logits, token)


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
