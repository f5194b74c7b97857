"""Evaluates an agent under several sets of policy options."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from dtjax.base import Planner
from dtjax.evaluation.actor import Actor
from dtjax.evaluation.evaluate import evaluate
from dtjax.evaluation.timing import decision_seconds
from dtjax.runs.agent import Agent
from dtjax.runtime.team import meanwhile


def sweep(
    agent: Agent, env: Any, settings: Sequence[Mapping[str, Any]], **options: Any
) -> Iterator[dict[str, Any]]:
    """One JSON-ready row per entry of `settings`, over all of the agent's training seeds.

    A planner's row also has the size of its search and the time of one decision.
    Neighbouring settings that differ only in traced values, as targets do, run as one batch.
    """
    seeds = len(agent.seeds)
    policies = [[agent.policy(seed, **given) for seed in agent.seeds] for given in settings]
    indices = range(len(settings))
    for _, alike in itertools.groupby(indices, lambda i: jax.tree.structure(policies[i][0])):
        group = list(alike)
        first = policies[group[0]][0]
        search = first.search if isinstance(first, Planner) else None
        actor = meanwhile(Actor(first).warm_up) if search else None
        result = evaluate([policy for index in group for policy in policies[index]], env, **options)
        for place, index in enumerate(group):
            row: dict[str, Any] = {"agent": agent.name, "options": dict(settings[index])}
            row |= {"seeds": list(agent.seeds), "step": agent.step}
            row |= {"first_episode_seed": options.get("seed", 0)}
            if search and actor:
                row |= {"beam_width": search.beam_width, "horizon": search.horizon}
                seconds = decision_seconds(actor.result(), first)
                row["ms_per_decision"] = 1e3 * float(np.median(seconds))
            yield row | result[place * seeds : (place + 1) * seeds].to_json()
