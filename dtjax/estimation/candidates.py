"""The policies that `train_auto` tries, and the rule that picks one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dtjax.agents.advantage.settings import ADVANTAGE
from dtjax.agents.critic.settings import CRITIC, CriticStage
from dtjax.agents.dt.settings import BC, DT
from dtjax.algorithm import MAIN, Algorithm
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.runs.agent import Agent
from dtjax.runs.folder import Row
from dtjax.trees import take

CLONES = ("clone", "sampled-clone")
_CLEARLY = 0.1  # of its interval: how much safer a clone must be to be worth its randomness
_BOLD_CAUTION, _BOLD_STEPS = 0.3, 0.25  # the latter as a share of the first critic's


class Candidate(NamedTuple):
    stages: dict[str, Algorithm]
    defaults: Mapping[str, Any] = {}  # of its policy's options
    start_from: str | None = None  # an earlier candidate
    has_critic: bool = False


def shortened[Config: Algorithm](config: Config, share: float) -> Config:
    return config.replace(steps=max(round(share * (config.steps or 0)), 1))


def only_a_clone(data: Trajectories, share: float) -> dict[str, Candidate]:
    """The likeliest of several choices can be far worse than the logger's mix of them."""
    stages: dict[str, Algorithm] = {MAIN: shortened(BC().sized(data.steps), share)}
    return {CLONES[0]: Candidate(stages, {"sample": data.action_space.discrete})}


def candidates(data: Trajectories, share: float) -> dict[str, Candidate]:
    """In the order of training, with that share of the usual updates. They have four networks.

    TT is not among them: it gains about what DT does, and is much slower to estimate.
    """
    sized = DT().stages(CriticStage(critic=True), Profile.of(data), data.steps)
    stages = {name: shortened(each, share) for name, each in sized.items()}
    advantage, critic, transformer = stages[ADVANTAGE], stages[CRITIC], {MAIN: stages[MAIN]}
    bold = shortened(critic.replace(caution=_BOLD_CAUTION), _BOLD_STEPS)
    return {
        CLONES[0]: Candidate(transformer, {"imitate": True}),
        CLONES[1]: Candidate(transformer, {"imitate": True, "sample": True}),
        "dt": Candidate({ADVANTAGE: advantage} | transformer),
        "critic": Candidate({ADVANTAGE: advantage, MAIN: critic}, has_critic=True),
        "dt-critic": Candidate(stages, has_critic=True),
        "bold-critic": Candidate(
            {ADVANTAGE: advantage, MAIN: bold}, start_from="critic", has_critic=True
        ),
    }


def actions_matter(trained: Mapping[str, Agent]) -> bool:
    """Without evidence that they do, a critic would only repeat the logger."""
    agent = trained["dt"]
    weights = take(agent.checkpoints[ADVANTAGE].weights, 0)
    learner: Any = agent.run.learners[ADVANTAGE]
    return bool(learner.trust(weights) > 0)


def choose(estimates: Mapping[str, Row]) -> tuple[str, str]:
    """A candidate, and why."""
    if better := [name for name, row in estimates.items() if row["verdict"] == "better"]:
        chosen = max(better, key=lambda name: estimates[name]["gain"])
        return chosen, "Of the candidates that are surely better than the log, it gains most."
    steady, sampled = (estimates[name] for name in CLONES)
    slack = _CLEARLY * (sampled["gain_high"] - sampled["gain_low"])
    chosen = CLONES[steady["gain_low"] < sampled["gain_low"] - slack]
    why = "No candidate is surely better than the log, so this one imitates the logger."
    if estimates[chosen]["verdict"] == "worse":
        why += " But it seems to do worse than the logger, so keep that if you can."
    return chosen, why
