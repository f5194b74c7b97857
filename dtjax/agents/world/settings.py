"""The settings of the world model that `estimate` trains."""

import dataclasses
import math
from typing import Annotated, Self

from dtjax.algorithm import Algorithm, deferred
from dtjax.settings import POSITIVE, Count, NotNegative, Positive

_WIDEST, _NARROWEST, _LARGE_LOG = 192, 48, 1_000_000
_MOST_DECAY = 500  # summed over all updates; more would blur what a long log shows


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorldEnsemble(Algorithm):
    """Models of the process and of its logger, each learned from half of the log.

    Attributes:
        splits: Ways in which the log is halved. Each gives two members.
        width: Of the hidden layers; by default less for a smaller log.
    """

    splits: Count = 3
    width: Annotated[int | None, POSITIVE] = None
    batch_size: Count = 128
    learning_rate: Positive = 4e-3
    weight_decay: NotNegative = 0.1
    held_out: float = 0.0  # every member holds out a half

    full_steps = 24_000
    learner = deferred("dtjax.agents.world.learner:WorldLearner")

    def sized(self, rows: int, most: float = math.inf) -> Self:
        """Updates and width grow only slowly with the log, as an undertrained model drifts."""
        size = min(rows / _LARGE_LOG, 1)
        steps = self.steps or int(min(round(self.full_steps * size**0.3, -2), most))
        width = self.width or max(16 * round(_WIDEST * size ** (1 / 3) / 16), _NARROWEST)
        decay = min(self.weight_decay, _MOST_DECAY / steps)
        return self.replace(steps=steps, width=width, weight_decay=decay)
