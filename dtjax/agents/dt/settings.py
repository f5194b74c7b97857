"""The settings of DT and BC, and the options of their policies."""

import dataclasses
import math
from typing import Annotated, Any, ClassVar, Literal

from dtjax.agents.critic.settings import Guided, GuidedOptions
from dtjax.algorithm import deferred
from dtjax.errors import DtjaxError
from dtjax.settings import SWEPT, TUNABLE, Architecture, NotNegative, Rate


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCOptions(GuidedOptions):
    """How an action is taken from its distribution.

    Attributes:
        sample: Draw it, instead of taking the likeliest.
    """

    sample: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class DTOptions(BCOptions):
    """What DT asks for.

    Attributes:
        target_return: A number, "best" (the data's) or "predicted" (from each state). By default
            it asks for a high advantage instead, if it has learned advantages.
        guidance: How far to extend the effect of asking for more; by default not at all.
        imitate: Act as the logger did, unless asked for a return.
    """

    target_return: Annotated[float | Literal["best", "predicted"] | None, SWEPT] = None
    guidance: NotNegative = 0.0
    imitate: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        target = self.target_return
        is_number = isinstance(target, (int, float)) and math.isfinite(target)
        if not is_number and target not in (None, "best", "predicted"):
            raise DtjaxError(
                f"The target return must be a number, best or predicted, not {target}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DT(Architecture, Guided):
    """The Decision Transformer.

    Attributes:
        positions: "relative" has a bias per distance, and "table" an embedding per timestep.
        squash: Put a tanh on continuous actions; otherwise they are clipped.
        predict_return: Also learn what return to ask for in each state.
        expectile: Of that prediction.
        spread: Also learn how much continuous actions vary, and to act with no return given.
            Sampling and advantages need it.
        critic_weight: Of the Q term in the action loss, with a critic that has a fixed pull.
    """

    positions: Literal["relative", "table"] = "relative"
    squash: bool = False
    predict_return: bool = True
    expectile: Annotated[Rate, TUNABLE] = 0.99
    spread: bool = True
    critic_weight: Annotated[NotNegative, TUNABLE] = 1.0

    reads_return: ClassVar[bool] = True
    learner = deferred("dtjax.agents.dt.learner:DTLearner")
    policy = deferred("dtjax.agents.dt.policy:DTPolicy")
    policy_options: ClassVar[Any] = DTOptions
    published: ClassVar[dict[str, Any]] = {
        "layers": 3, "width": 128, "context": 20, "dropout": 0.1, "positions": "table",
        "squash": True, "predict_return": False, "steps": 100_000, "learning_rate": 1e-4,
        "warmup": 10_000, "schedule": "constant", "weight_decay": 1e-4, "clip": 0.25,
        "batch_size": 64, "averaging": 0.0, "advantage": False, "spread": False,
    }  # fmt: skip
    earlier: ClassVar[dict[str, Any]] = {"advantage": False, "spread": False}

    @property
    def follows_advantage(self) -> bool:
        return self.advantage and self.spread and self.reads_return

    @property
    def predicts_return(self) -> bool:
        return self.reads_return and self.predict_return


@dataclasses.dataclass(frozen=True, kw_only=True)
class BC(DT):
    """Behaviour cloning: the Decision Transformer without the return."""

    reads_return = False
    needs_rewards = False
    policy_options = BCOptions
