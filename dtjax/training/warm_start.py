"""Begins training from another run's weights."""

import dataclasses

import numpy as np

from dtjax.algorithm import MAIN
from dtjax.base import Learner
from dtjax.data.joining import in_spaces
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError
from dtjax.runs.agent import Agent
from dtjax.runs.checkpoints import Checkpoint
from dtjax.settings import TUNABLE, Training, declared
from dtjax.trees import take


def numbered_like(source: Agent, data: Trajectories) -> Trajectories:
    """With the source's discrete values, but its own declared bounds, which may be wider."""
    known = source.learner.profile
    found = in_spaces(data, known.observation_space, known.action_space, "the run to start from")
    continuous = not any(known.action_space.choices + data.action_space.choices)
    return dataclasses.replace(found, action_space=data.action_space) if continuous else found


def inherit(source: Agent, learner: Learner, seeds: tuple[int, ...]) -> tuple[Learner, Checkpoint]:
    """A learner with the source's statistics, widened to the new data, and those weights."""
    old, new = source.config, learner.config
    if type(old) is not type(new):
        raise DtjaxError(
            f"A {type(new).__name__} cannot start from a {type(old).__name__}; train the same kind."
        )
    for name, (_, marks) in declared(type(old)).items():
        free = name in declared(Training) or TUNABLE in marks
        if not free and getattr(new, name) != getattr(old, name):
            raise DtjaxError(
                f"The run to start from has {name}={getattr(old, name)}, not {getattr(new, name)}; "
                "use its settings, as in restore(run).config.replace(steps=...)."
            )
    rewards = {name: getattr(learner.profile, name) for name in ("rewards_delayed", "has_rewards")}
    profile = dataclasses.replace(source.learner.profile, **rewards)
    # A seed continues from its namesake, or else from the source's first.
    rows = np.array([source.seeds.index(seed) if seed in source.seeds else 0 for seed in seeds])
    held = {k: v for k, v in source.checkpoints[MAIN].rest.items() if k.startswith("held")}
    first = Checkpoint(0, take(source.weights, rows), take(held, rows))
    return type(learner)(new, profile, learner.inherited(source.learner)), first
