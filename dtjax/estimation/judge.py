"""From imagined episodes to a gain, its interval and a verdict."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from dtjax.agents.world.learner import Recent, WorldLearner
from dtjax.data.trajectories import Trajectories
from dtjax.data.variation import ENOUGH, variation
from dtjax.data.wild import tamed
from dtjax.errors import DtjaxError
from dtjax.estimation.episodes import Imagined, Logger, Starts, imagined
from dtjax.estimation.result import Backtest, Verdict, Worth
from dtjax.estimation.support import action_counts, support
from dtjax.runs.agent import Agent
from dtjax.trees import Tree, take

_STEPS = 24_000  # that a member imagines for a policy
_BATCH, _FEWEST, _MOST = 24, 4, 384  # episodes of a member
_FIRST_SEED = 2**29  # far from those of evaluations
# A model of a controller with a hidden setpoint wanders off, though the process is modelled well.
# So an unbroken log is backtested in pieces of this many steps.
_BACKTEST_STEPS = 16
_FAILED = 0.25  # a backtest's error, as a share of the logged return or else of its deviation
_SHARED_ERROR = 0.15  # of a gain: the members have one design, and so make some errors alike
# The model stops at the edge of the log, where the process may run away. So a step outside it may
# cost this many times the range of the logged rewards.
_RUNAWAY = 5
_DEVIATIONS, _TAIL = 2.0, 0.1


class _Trial(NamedTuple):
    """Where episodes begin, and what the log earned from there."""

    starts: Starts
    logged: np.ndarray  # [members, episodes]


class Judge:
    """Compares policies with the log that `world` was trained on."""

    def __init__(
        self, world: Agent, data: Trajectories, seed: int = 0, episodes: int | None = None
    ) -> None:
        self._learner: WorldLearner = world.learner
        self._weights, self._data, self._seed = take(world.weights, 0), tamed(data), seed
        self._unbroken = self._learner.profile.continuing
        self._firsts = np.asarray(self._learner.statistics["firsts"])
        self._lengths = np.diff(self._firsts, append=data.steps)
        self._paid = np.append(0, np.cumsum(data.rewards, dtype=float))
        self._returns = self._earned(self._firsts, self._lengths)
        self._logged = float(self._paid[-1] / (data.steps if self._unbroken else data.episodes))
        self._episodes = episodes and max(-(-episodes // self._learner.members), 2)
        self._logged_error = self._returns.std(ddof=1) / np.sqrt(len(self._returns))
        self._trial = self._held_out()

    @functools.cached_property
    def backtest(self) -> Backtest:
        trial = self._held_out(_BACKTEST_STEPS) if self._unbroken else self._trial
        shares = variation(self._data)
        logger = Logger(np.bool(shares is None or shares.max() >= ENOUGH))
        returns = self._imagined_returns(self._run(trial, logger), trial)
        return Backtest(self._logged, float(self._steadied(returns, trial).mean()))

    def worth(self, policies: Sequence[Any]) -> Worth:
        """Of one policy, or of a run's training seeds, each of which the interval then covers."""
        runs = [self._run(self._trial, policy) for policy in policies]
        returns = np.stack([self._imagined_returns(each, self._trial) for each in runs])
        episodes = jax.tree.map(lambda *each: np.concatenate(each), *runs)
        found, error = support(episodes, self._data), self.backtest.error
        steadied = [self._steadied(each, self._trial) for each in returns]
        # The backtest's error is the process model's, which a policy shares, or the logger's.
        gains = np.mean(steadied, axis=(1, 2)) - self._logged - error / 2
        deviations = [_deviation(each) for each in steadied]
        by_luck = (1 - self._slope(returns.mean(axis=0), self._trial)) * self._logged_error
        spread = _DEVIATIONS * np.hypot(deviations, by_luck)
        margins = np.hypot(spread, _SHARED_ERROR * gains) + abs(error) / 2
        low, high = np.min(gains - margins), np.max(gains + margins)
        if found.doubt:  # a step without support may pay anything that a logged one did
            steps = 1 if self._unbroken else episodes.running.sum(axis=-1).mean()
            usual, rewards = episodes.reward[episodes.running].mean(), self._data.rewards
            low -= found.share * steps * max(usual - rewards.min(), 0)
            low -= found.outside * steps * _RUNAWAY * np.ptp(rewards)
            high += found.share * steps * max(rewards.max() - usual, 0)
        return Worth(
            float(gains.mean()),
            float(low),
            float(high),
            *_verdict(low, high, self._doubt() or found.doubt),
            per="step" if self._unbroken else "episode",
            logged=self._logged,
            tail=_tail(returns),
            logged_tail=_tail(self._returns),
            backtest=self.backtest,
            unsupported=found.share,
            departures=found.departures,
            actions=action_counts(episodes, self._data),
        )

    def _doubt(self) -> str | None:
        """That holds for every policy."""
        if self._learner.cannot_place_rewards:
            return "Episodes are paid only at their end, so the model cannot tell what earned it."
        if abs(self.backtest.error) > _FAILED * max(abs(self._logged), self._returns.std()):
            return (
                f"The model fails its backtest: it gives the logger {self.backtest.imagined:.4g}, "
                f"where the log has {self._logged:.4g}."
            )
        return None

    def _divisor(self, steps: Tree) -> Tree:
        """Of a sum of rewards, which in an unbroken log is taken per step."""
        return steps if self._unbroken else np.ones_like(steps)

    def _earned(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.asarray((self._paid[rows + steps] - self._paid[rows]) / self._divisor(steps))

    @property
    def _limits(self) -> np.ndarray:
        """An episode may last as long as the logged one was allowed to, as far as that is known."""
        profile, terminated = self._learner.profile, self._data.terminated
        if self._unbroken:
            return self._lengths
        # If every episode took its time and was paid, arriving a step later should not forfeit all.
        is_patient = profile.paid_at_end and terminated.all() and not profile.deadline
        return np.where(terminated, profile.longest * (1 + is_patient), self._lengths)

    def _held_out(self, most: int | None = None) -> _Trial:
        """Spread evenly over the log. With `most`, so many steps from anywhere in a stretch."""
        lengths, rng, chosen = self._lengths, np.random.default_rng(self._seed), []
        limits = self._limits.clip(max=most)
        count = self._episodes or _affordable(int(limits.max()))
        for own in np.asarray(self._learner.statistics["halves"]):
            others = np.flatnonzero(~own)
            ends = np.cumsum(self._divisor(lengths[others]))
            places = (np.arange(count) + rng.random()) / count * ends[-1]
            chosen.append(others[np.searchsorted(ends, places)])
        picks = np.array(chosen)
        steps = np.minimum(lengths, limits)[picks]
        rows = self._firsts[picks] + rng.integers(lengths[picks] - steps + 1)
        seeds = _FIRST_SEED + rng.integers(_FIRST_SEED, size=picks.shape, dtype=np.uint32)
        recent = Recent.at(self._learner.steps(self._data), rows)
        starts: Tree = recent, limits[picks].astype(np.int32), seeds
        return _Trial(Starts(*starts), self._earned(rows, steps))

    def _run(self, trial: _Trial, policy: Any) -> Imagined:
        found = imagined(self._learner, self._weights, trial.starts, policy)
        if not np.isfinite(np.asarray(found.action)[found.running]).all():
            raise DtjaxError("The policy chose NaN or infinity as an action; check its code.")
        return found

    def _imagined_returns(self, episodes: Imagined, trial: _Trial) -> np.ndarray:
        return np.asarray(episodes.reward.sum(-1, dtype=float) / self._divisor(trial.starts.limit))

    def _steadied(self, returns: np.ndarray, trial: _Trial) -> np.ndarray:
        """Less what is due to easy or hard starts, as their logged returns show it."""
        return np.asarray(returns - self._slope(returns, trial) * (trial.logged - self._logged))

    @staticmethod
    def _slope(returns: np.ndarray, trial: _Trial) -> float:
        luck = trial.logged - trial.logged.mean()
        return float(np.clip(np.sum(luck * returns) / max(np.sum(luck**2), 1e-30), 0, 1))


def _affordable(steps: int) -> int:
    """Episodes of that length for each member: whole batches, unless they are very long."""
    count = min(max(_STEPS // steps, _FEWEST), _MOST)
    return count // _BATCH * _BATCH or count


def _deviation(returns: np.ndarray) -> float:
    """Of the mean of [members, episodes]. Luck averages out, but the members' errors need not."""
    luck = returns.var(axis=1, ddof=1).mean() / returns.shape[1]
    model = max(returns.mean(axis=1).var(ddof=1) - luck, 0)
    return float(np.sqrt(model + luck / len(returns)))


def _tail(returns: np.ndarray) -> float:
    return float(np.sort(returns, axis=None)[: max(int(_TAIL * returns.size), 1)].mean())


def _verdict(low: float, high: float, doubt: str | None) -> tuple[Verdict, str]:
    if doubt:
        return "unsure", doubt
    if low > 0:
        return "better", "The log supports its steps, and the whole interval is a gain."
    if high < 0:
        return "worse", "The log supports its steps, and the whole interval is a loss."
    return "unsure", "The interval holds both a gain and a loss."
