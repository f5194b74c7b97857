"""What a user needs to know about a data set before training on it."""

from typing import Any

import numpy as np

from dtjax.data.spaces import Space
from dtjax.data.trajectories import Trajectories
from dtjax.data.variation import ENOUGH, variation
from dtjax.data.wild import find_wild


def _names(space: Space) -> list[str]:
    return [name for field in space.fields for name in field.names]


def summarise(data: Trajectories) -> dict[str, Any]:
    returns, notes = data.returns, [*data.notes, *(each.note(data) for each in find_wild(data))]
    columns = (
        (data.observation_space.column_names("observation"), data.observations.vector),
        (data.action_space.column_names("action"), data.actions),
        *[(["reward"], data.rewards[:, None])] * data.has_rewards,
    )
    constant = [
        name
        for names, values in columns
        for name, same in zip(names, values.min(axis=0) == values.max(axis=0), strict=True)
        if same
    ]
    spread = np.ptp(returns) > 1e-9 * np.abs(returns).max()
    if data.has_rewards and not spread:
        notes.append("Every episode has the same return, so a target return cannot steer DT.")
    shares, names = variation(data), data.action_space.column_names("action")
    unexplained = {} if shares is None else dict(zip(names, shares.tolist(), strict=True))
    counts, edges = np.histogram(returns, 10) if spread else ([len(returns)], [returns[0]] * 2)
    return {
        "name": data.name,
        "episodes": data.episodes,
        "steps": data.steps,
        "observation_space": str(data.observation_space),
        "action_space": str(data.action_space),
        "observation_names": _names(data.observation_space),
        "action_names": _names(data.action_space),
        "has_rewards": data.has_rewards,
        "instructions": [] if data.instructions is None else np.unique(data.instructions).tolist(),
        "env": data.task and data.task.id,
        "length_min": int(data.lengths.min()),
        "length_mean": float(data.lengths.mean()),
        "length_max": int(data.lengths.max()),
        "terminated": int(data.terminated.sum()),
        "timed_out": int((~data.terminated).sum()),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "return_histogram": {"counts": list(map(int, counts)), "edges": list(map(float, edges))},
        "target_return": float(returns.max()),
        "constant_columns": constant,
        "variation": unexplained,
        "varied": max(unexplained.values()) >= ENOUGH if unexplained else None,
        "notes": notes,
    }
