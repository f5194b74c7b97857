"""What an estimate says."""

import dataclasses
from typing import Any, Literal, NamedTuple

from dtjax.estimation.support import Departure

Verdict = Literal["better", "worse", "unsure"]


class Backtest(NamedTuple):
    """The logger as the world model imagines it, from starts that the model never saw."""

    logged: float
    imagined: float

    @property
    def error(self) -> float:
        return self.imagined - self.logged


@dataclasses.dataclass(frozen=True)
class Worth:
    """A policy's expected return less the logger's, judged from the log alone.

    Attributes:
        gain: Per episode or, on an unbroken log, per step. So are all other returns.
        gain_low, gain_high: An interval for the gain, meant to hold it 19 times in 20.
        verdict: "better" or "worse" if the interval lies to one side of 0 and nothing casts doubt
            on the model; otherwise "unsure".
        reason: For the verdict, as a sentence.
        per: "episode" or "step".
        logged: The log's mean return.
        tail, logged_tail: The mean return of the worst tenth of the policy's imagined episodes,
            and of the logged ones.
        backtest: How well the model reproduces the logger.
        unsupported: The share of the policy's steps that are like nothing in the log.
        departures: The same for each action and observation column.
        actions: A histogram of each action column, beside the log's.
    """

    gain: float
    gain_low: float
    gain_high: float
    verdict: Verdict
    reason: str
    per: Literal["episode", "step"]
    logged: float
    tail: float
    logged_tail: float
    backtest: Backtest
    unsupported: float
    departures: list[Departure] = dataclasses.field(repr=False)
    actions: list[dict[str, Any]] = dataclasses.field(repr=False)

    def to_json(self) -> dict[str, Any]:
        departures = [each._asdict() for each in self.departures]
        return vars(self) | {"backtest": self.backtest._asdict(), "departures": departures}
