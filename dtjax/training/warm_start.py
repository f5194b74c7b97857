"""Begins training from another run's weights."""

import dataclasses
from typing import Any

import jax
import numpy as np

from dtjax.agents.agent import Agent
from dtjax.base import Tree
from dtjax.data.trajectories import Trajectories
from dtjax.data.windows import take
from dtjax.errors import DtjaxError
from dtjax.settings import Training

_FREE = {*vars(Training()), "dropout", "precision", "action_weight", "expectile", "critic_weight"}


def inherit(
    source: Agent, learner: Any, data: Trajectories, seeds: tuple[int, ...]
) -> tuple[Any, Tree]:
    """A learner with the source's scaling and bins, which its weights assume, and those weights."""
    old, new = source.config, learner.config
    if type(old) is not type(new):
        raise DtjaxError(
            f"A {type(new).__name__} cannot start from a {type(old).__name__}; train the same kind."
        )
    for name, value in vars(old).items():
        if name not in _FREE and getattr(new, name) != value:
            raise DtjaxError(
                f"The run to start from has {name}={value}, not {getattr(new, name)}; "
                "use its settings, as in restore(run).config.replace(steps=...)."
            )
    profile = source.learner.profile
    for which in ("observation_space", "action_space"):
        before, now = getattr(profile, which), getattr(data, which)
        if str(before) != str(now):
            raise DtjaxError(
                f"{data.name} has the {which.replace('_', ' ')} {now}, but the run to start from "
                f"has {before}; use data from the same task."
            )
    # A seed continues from its namesake, or else from the source's first.
    rows = np.array([source.seeds.index(seed) if seed in source.seeds else 0 for seed in seeds])
    profile = dataclasses.replace(profile, rewards_delayed=data.rewards_delayed)
    inherited = dataclasses.replace(source.learner, config=new, profile=profile)
    return inherited, take(jax.device_get(source.weights), rows)
