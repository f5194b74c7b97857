"""The settings of TT, and the options of its policy."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from dtjax.agents.advantage.settings import ADVANTAGE
from dtjax.agents.critic.settings import CRITIC, Guided, GuidedOptions
from dtjax.algorithm import MAIN, Acting, deferred
from dtjax.errors import DtjaxError
from dtjax.settings import PYTHON_ONLY, TUNABLE, Architecture, Count, Positive, Rate, Search

_SHORT = 2  # the horizon with advantages
_NEED_DEPTH = ("horizon", "score", "imitate", "replan_every")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TTOptions(Search, GuidedOptions):
    """How TT plans, and for what.

    Attributes:
        imitate: Act as the logger did, by ranking beams by their likelihood.
        goal: For a model trained with goals, unless the observations have a `desired_goal`.
        score: A function that rewrites each `Proposal`, after any critic.
    """

    imitate: bool = False
    goal: tuple[float, ...] | None = None
    score: Annotated[Callable[[Any], Any] | None, PYTHON_ONLY] = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TT(Architecture, Guided):
    """The Trajectory Transformer.

    Attributes:
        level: Whether the transformer runs once per step, or once per token as published.
        band: Steps that one attention layer sees.
        head_width: Of the step-level network's head.
        bins: For each continuous column.
        binning: How their edges are placed.
        discount: Of the value token; at 0.99, plans trade a later fall for speed.
        action_weight: Of action tokens in the loss.
        goals: Condition on a goal, learned by hindsight.
    """

    level: Literal["step", "token"] = "step"
    band: Count = 4
    head_width: Count = 256
    bins: Count = 100
    binning: Literal["quantile", "uniform"] = "quantile"
    discount: Rate = 0.997
    action_weight: Annotated[Positive, TUNABLE] = 5.0
    goals: bool = False
    heads: Count = 4
    width: Count = 128
    learning_rate: Positive = 3e-3

    full_steps = 16_000
    needs_rewards = False
    learner = deferred("dtjax.agents.tt.learner:TTLearner")
    policy = deferred("dtjax.agents.tt.policy:TTPolicy")
    policy_options: ClassVar[Any] = TTOptions
    published: ClassVar[dict[str, Any]] = {
        "level": "token", "layers": 4, "band": 3, "activation": "gelu", "dropout": 0.1,
        "discount": 0.99, "batch_size": 256, "learning_rate": 6e-4,
        "weight_decay": 0.1, "steps": 200_000, "averaging": 0.0, "advantage": False,
    }  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context < self.reach:
            raise DtjaxError(
                f"With {self.layers} layers and a band of {self.band}, the model sees "
                f"{self.reach} steps; raise context to that, so that training covers planning."
            )

    @property
    def reach(self) -> int:
        """How many steps can influence one output."""
        return self.layers * (self.band - 1) + 2  # a step also reads the reward before it

    @property
    def follows_advantage(self) -> bool:
        """A goal model imitates."""
        return self.advantage and not self.goals

    def acting(self, helpers: Mapping[str, Any], given: Mapping[str, Any]) -> Acting:
        """Advantages cover the far future, so only the caller's own aims need a long plan."""
        found = super().acting(helpers, given)
        has_fixed_pull = CRITIC in found.helpers and helpers[CRITIC].cloning
        judged = found.stage == MAIN and ADVANTAGE in found.helpers and not has_fixed_pull
        if not judged or any(given.get(name) for name in _NEED_DEPTH):
            return found
        return found._replace(options=found.options.replace(horizon=_SHORT))

    def default_options(self, helpers: Mapping[str, Any]) -> TTOptions:
        """For the token-level network, the published search.

        The discount is at most 0.99, or arriving a step sooner would gain less than the model errs.
        A critic brings its own, and ranks the beams of a goal model in place of their likelihood.
        """
        critic = helpers.get(CRITIC)
        discount = critic.discount if critic else min(self.discount, Search.discount)
        published = {"beam_width": 128, "cutoff": 0.6} if self.level == "token" else {}
        imitate = self.goals and not critic
        return self.policy_options(discount=discount, imitate=imitate, **published)
