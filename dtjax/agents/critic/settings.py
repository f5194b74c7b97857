"""The critic's settings, and those that it adds to an agent that it guides."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from dtjax.algorithm import Acting, Algorithm, Options, deferred
from dtjax.errors import DtjaxError
from dtjax.settings import Count, NotNegative, Positive, Rate, Settings

CRITIC = "critic"  # the name of its stage


@dataclasses.dataclass(frozen=True, kw_only=True)
class Critic(Algorithm):
    """Q-functions with their own policy.

    Attributes:
        width: Of the hidden layers.
        discount: Of rewards.
        short_backup: Logged steps in a target of the improved Q.
        long_backup: Logged steps in a target of the supported Q.
        expectile: Of the supported Q.
        cloning: The pull of the policy towards logged actions.
        target_rate: How far the target networks move at each update.
    """

    width: Count = 256
    discount: Rate = 0.99
    short_backup: Count = 3
    long_backup: Count = 10
    expectile: Rate = 0.9
    cloning: Positive = 0.03
    target_rate: Rate = 0.01
    steps: Count = 50_000
    batch_size: Count = 256
    learning_rate: Positive = 1e-3
    weight_decay: NotNegative = 0.0
    clip: Positive = 1e6  # in effect none, as it would couple the separate networks

    learner = deferred("dtjax.agents.critic.learner:CriticLearner")
    policy = deferred("dtjax.agents.critic.policy:CriticPolicy")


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
    """An agent that can have a critic, which it finds in `Params.helpers`."""

    stage_options = CriticStage
    policy_options = GuidedOptions

    def helpers(self, options: CriticStage) -> dict[str, Algorithm]:
        critic: Any = options.critic
        if not critic and options.critic_steps is None:
            return {}
        if not isinstance(critic, Critic):  # a short trial should be short in both stages
            critic = Critic(steps=min(Critic.steps, 5 * self.steps))
        if options.critic_steps is not None:
            critic = critic.replace(steps=options.critic_steps)
        return {CRITIC: critic}

    def acting(self, helpers: Mapping[str, Algorithm], given: Mapping[str, Any]) -> Acting:
        use = GuidedOptions(critic=given.get("critic")).critic
        if use in ("on", "own") and CRITIC not in helpers:
            raise DtjaxError("This run has no critic; train it with --critic.")
        if use == "own":
            rest = {name: value for name, value in given.items() if name != "critic"}
            return helpers[CRITIC].acting({}, rest)._replace(stage=CRITIC)
        kept = {name: each for name, each in helpers.items() if (name, use) != (CRITIC, "off")}
        return super().acting(kept, given)
