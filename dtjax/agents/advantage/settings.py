"""The settings of the stage that learns advantages."""

import dataclasses

from dtjax.algorithm import Algorithm, deferred
from dtjax.settings import Count, NotNegative, Positive, Rate

ADVANTAGE = "advantage"  # the name of its stage


@dataclasses.dataclass(frozen=True, kw_only=True)
class Advantage(Algorithm):
    """How much better than usual each action does, and how much the logger varied.

    Attributes:
        width: Of the hidden layers.
        discount: Of rewards, where episodes end by themselves. Such ends are often far off.
        steady_discount: Where they do not. Looking further then adds more noise than foresight.
        backups: The lengths of the returns whose mean is the target, in logged steps.
        expectile: Over actions, of the value that those returns end in.
        target_rate: How far the target networks move at each update.
    """

    width: Count = 128
    discount: Rate = 0.997
    steady_discount: Rate = 0.99
    backups: tuple[int, ...] = (1, 3, 10)
    expectile: Rate = 0.7
    target_rate: Rate = 0.03
    batch_size: Count = 192
    learning_rate: Positive = 2e-3
    weight_decay: NotNegative = 0.1
    clip: Positive = 1e6  # in effect none, as it would couple the separate networks

    full_steps = 24_000
    learner = deferred("dtjax.agents.advantage.learner:AdvantageLearner")
