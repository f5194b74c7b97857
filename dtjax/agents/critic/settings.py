"""The critic's settings, and those that it adds to an agent that it guides."""

import dataclasses
import math
import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from dtjax.agents.advantage.settings import ADVANTAGE, Advantage
from dtjax.algorithm import Acting, Algorithm, Options, deferred
from dtjax.errors import DtjaxError
from dtjax.settings import POSITIVE, RATE, TUNABLE, Count, NotNegative, Positive, Rate, Settings

CRITIC = "critic"  # the name of its stage
_FIXED_PULL = 0.03


@dataclasses.dataclass(frozen=True, kw_only=True)
class Critic(Algorithm):
    """Q-functions with their own policy.

    Attributes:
        width: Of the hidden layers.
        discount: Of rewards; by default 0.99, or 0.997 where a goal is rarely reached.
        short_backup: Logged steps in a target of Q.
        caution: How closely the policy keeps to the logger, relative to how much that varied.
        cloning: A fixed pull towards logged actions, such as 0.03, in place of that.
        long_backup: With `cloning`, logged steps in a target of the supported Q.
        expectile: Of the supported Q.
        target_rate: How far the target networks move at each update.
    """

    width: Count = 256
    discount: Annotated[float | None, RATE] = None
    short_backup: Count = 3
    caution: Annotated[Positive, TUNABLE] = 0.9
    cloning: Annotated[float | None, POSITIVE] = None
    long_backup: Count = 10
    expectile: Rate = 0.9
    target_rate: Rate = 0.01
    batch_size: Count = 256
    learning_rate: Positive = 1e-3
    weight_decay: NotNegative = 0.0
    clip: Positive = 1e6  # in effect none, as it would couple the separate networks

    full_steps = 50_000
    policy = deferred("dtjax.agents.critic.policy:CriticPolicy")

    @property
    def learner(self) -> Any:
        name = "fixed_pull:FixedPullLearner" if self.cloning else "learner:CriticLearner"
        return pkgutil.resolve_name(f"dtjax.agents.critic.{name}")

    def helpers(self, options: Any, profile: Any) -> dict[str, Algorithm]:
        return {} if self.cloning else {ADVANTAGE: Advantage()}

    def suited(self, profile: Any) -> Self:
        """Far from a goal, a short discount would leave values smaller than their errors."""
        far = profile.seeks_goal and not self.cloning
        return self.replace(discount=self.discount or (0.997 if far else 0.99))

    def sized(self, rows: int, most: float = math.inf) -> Self:
        """A fixed pull needs all its updates to carry values far, whatever the log's size."""
        if self.cloning:
            return self.replace(steps=self.steps or min(self.full_steps, most))
        return super().sized(rows, most)

    def stages(self, options: Any, profile: Any, rows: int) -> dict[str, Algorithm]:
        return Algorithm.stages(self.suited(profile), options, profile, rows)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticStage(Settings):
    """Whether to train a critic first.

    Attributes:
        critic: First train a critic, to stitch episodes and beat the data. In Python, this may
            also be its settings.
        critic_steps: Its updates; by default at most five times the agent's.
    """

    critic: bool = False
    critic_steps: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuidedOptions(Options):
    """Options of an agent that may have a critic.

    Attributes:
        critic: "off" acts without the run's critic, and "own" with the critic's own policy.
    """

    critic: Literal["on", "off", "own"] | None = None

    def __post_init__(self) -> None:
        if self.critic in (True, False):
            object.__setattr__(self, "critic", "on" if self.critic else "off")
        super().__post_init__()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guided(Algorithm):
    """An agent that advantages and a critic can guide. It finds them with `Guide.of`.

    Attributes:
        advantage: First learn each action's advantage, and act by that instead of by returns,
            which hold luck. Without it, a critic has a fixed pull towards the log.
    """

    advantage: Annotated[bool, TUNABLE] = True

    stage_options = CriticStage
    policy_options = GuidedOptions
    earlier: ClassVar[dict[str, Any]] = {"advantage": False}

    @property
    def follows_advantage(self) -> bool:
        """Whether it does so without a critic too."""
        return self.advantage

    def helpers(self, options: CriticStage, profile: Any) -> dict[str, Algorithm]:
        learnable = profile.has_rewards and not profile.observation_space.has_images
        wanted = self.follows_advantage and learnable
        helpers: dict[str, Algorithm] = {ADVANTAGE: Advantage()} if wanted else {}
        critic: Any = options.critic
        if not critic and options.critic_steps is None:
            return helpers
        if not isinstance(critic, Critic):
            critic = Critic(cloning=None if self.advantage else _FIXED_PULL)
        if options.critic_steps is not None:
            critic = critic.replace(steps=options.critic_steps)
        critic = critic.suited(profile)
        return helpers | critic.helpers(None, profile) | {CRITIC: critic}

    def acting(self, helpers: Mapping[str, Algorithm], given: Mapping[str, Any]) -> Acting:
        use = GuidedOptions(critic=given.get("critic")).critic
        if use in ("on", "own") and CRITIC not in helpers:
            raise DtjaxError("This run has no critic; train it with --critic.")
        if use == "own":
            rest = {name: value for name, value in given.items() if name != "critic"}
            return (
                helpers[CRITIC]
                .acting(helpers[CRITIC].helpers(None, None), rest)
                ._replace(stage=CRITIC)
            )
        kept = {name: each for name, each in helpers.items() if (name, use) != (CRITIC, "off")}
        if CRITIC not in kept and not self.follows_advantage:
            kept.pop(ADVANTAGE, None)  # it was trained only for the critic
        return super().acting(kept, given)
