"""Times decisions as a control loop meets them."""

import time

import numpy as np

from dtjax.base import Policy
from dtjax.evaluation.actor import Actor


def decision_seconds(
    actor: Actor, policy: Policy, budget: float = 0.5, batch: tuple[int, ...] = ()
) -> list[float]:
    """Times `Actor.act` for about `budget` seconds; at least three times, unless that is slow."""
    space = policy.observation_space
    observation = space.raw(np.zeros((*batch, space.columns), np.float32))
    end = time.perf_counter() + budget
    seconds: list[float] = []
    while (len(seconds) < 3 and sum(seconds) < 5) or time.perf_counter() < end:
        start = time.perf_counter()
        actor.act(observation)
        seconds.append(time.perf_counter() - start)
    return seconds
