"""Evaluates an agent under several sets of policy options, and times its decisions."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from dtjax import hardware
from dtjax.base import Policy
from dtjax.evaluation.actor import Actor
from dtjax.evaluation.evaluate import evaluate


def grid(**choices: Sequence[Any]) -> list[dict[str, Any]]:
    """Every combination of the options that have values."""
    given = {name: values for name, values in choices.items() if values}
    return [dict(zip(given, values, strict=True)) for values in itertools.product(*given.values())]


def sweep(
    agent: Any, env: Any, settings: Sequence[Mapping[str, Any]], **options: Any
) -> Iterator[dict[str, Any]]:
    """One JSON-ready row per entry of `settings`, over all of the agent's training seeds.

    A planner's row also has the size of its search and the time of one decision.
    Neighbouring settings that differ only in traced values, as targets do, run as one batch.
    """
    seeds = len(agent.seeds)
    variants = [
        (given, [agent.policy(seed, **given) for seed in agent.seeds]) for given in settings
    ]
    for _, same in itertools.groupby(variants, lambda variant: jax.tree.structure(variant[1][0])):
        group = list(same)
        first = group[0][1][0]
        search = getattr(first, "search", None)
        actor = hardware.meanwhile(Actor(first).warm_up) if search else None
        result = evaluate([policy for _, policies in group for policy in policies], env, **options)
        for index, (given, _) in enumerate(group):
            row = {"agent": agent.name, "options": dict(given), "seeds": list(agent.seeds)}
            row |= {"first_episode_seed": options.get("seed", 0)}
            if search and actor:
                row |= {"beam_width": search.beam_width, "horizon": search.horizon}
                seconds = decision_seconds(actor.result(), first)
                row["ms_per_decision"] = 1e3 * float(np.median(seconds))
            yield row | result[index * seeds : (index + 1) * seeds].to_json()


def decision_seconds(
    actor: Actor, policy: Policy, budget: float = 0.5, batch: tuple[int, ...] = ()
) -> list[float]:
    """Times `Actor.act` for about `budget` seconds; at least three times, unless that is slow."""
    space = policy.observation_space
    observation, end = space.assemble(space.zeros(batch)), time.perf_counter() + budget
    seconds: list[float] = []
    while (len(seconds) < 3 and sum(seconds) < 5) or time.perf_counter() < end:
        start = time.perf_counter()
        actor.act(observation)
        seconds.append(time.perf_counter() - start)
    return seconds
