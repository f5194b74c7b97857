"""What a user needs to know about a data set before training on it."""

from typing import Any

import numpy as np

from dtjax.data.trajectories import Trajectories
from dtjax.data.wild import find_wild


def summarise(data: Trajectories) -> dict[str, Any]:
    returns, notes = data.returns, [*data.notes, *(each.note(data) for each in find_wild(data))]
    columns = (
        (data.observation_space.column_names("observation"), data.observations.vector),
        (data.action_space.column_names("action"), data.actions),
        (["reward"], data.rewards[:, None]),
    )
    constant = [
        name
        for names, values in columns
        for name, same in zip(names, (values == values[0]).all(axis=0), strict=True)
        if same
    ]
    spread = np.ptp(returns) > 1e-9 * np.abs(returns).max()
    if not spread:
        notes.append("Every episode has the same return, so a target return cannot steer DT.")
    counts, edges = np.histogram(returns, 10) if spread else ([len(returns)], [returns[0]] * 2)
    return {
        "name": data.name,
        "episodes": data.episodes,
        "steps": data.steps,
        "observation_space": str(data.observation_space),
        "action_space": str(data.action_space),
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
        "notes": notes,
    }
