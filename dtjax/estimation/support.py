"""How far imagined episodes leave the log, column by column."""

from typing import Any, NamedTuple

import numpy as np

from dtjax.data.scaling import extent
from dtjax.data.trajectories import Trajectories
from dtjax.estimation.episodes import Imagined

_UNSEEN = 1e-4  # the logger's chance of going as far as an action
# The shares of steps that may lack support. A model of the logger that reads the past expects it
# to repeat itself, and so is surprised by much that is harmless.
_ALLOWED, _ALLOWED_AFTER = 0.1, 0.35
_SLACK = 0.01  # of a logged range, by which it may be passed
_BINS = 24


class Departure(NamedTuple):
    """Of one column, in its own units. A discrete value counts as its position."""

    column: str
    role: str  # "action" or "observation"
    logged_mean: float
    mean: float
    # An action's mean distance from the logger's in the same state; for a discrete one, how often
    # they differ. An observation's mean distance from the logged range, when outside it.
    distance: float
    unsupported: float  # the share of steps


class Support(NamedTuple):
    departures: list[Departure]
    share: float  # of steps at which any column lacks it
    outside: float  # and of those at which an observation does
    doubt: str | None


def support(episodes: Imagined, data: Trajectories) -> Support:
    running, vectors = episodes.running, data.observations.vector
    actions = np.asarray(episodes.action)[running]
    states = np.asarray(episodes.state)[running][:, : vectors.shape[1]]
    typical, rarity, rarity_after = (np.asarray(each)[running] for each in episodes.habit)
    # The logger's model piles its tails up at a limit, and so finds nothing beyond one rare.
    unlogged = _beyond(actions, data.actions) > 0
    rare, rare_after = (rarity < _UNSEEN) | unlogged, rarity_after < _UNSEEN
    if rare_after.any(axis=1).mean() > _ALLOWED_AFTER:
        rare |= rare_after
    moved = np.where(data.action_space.choices, actions != typical, np.abs(actions - typical))
    beyond = _beyond(states, vectors)
    outside = beyond > 0
    mean_beyond = beyond.sum(axis=0) / np.maximum(outside.sum(axis=0), 1)
    departures = [
        *_departures("action", data, data.actions, actions, moved.mean(axis=0), rare),
        *_departures("observation", data, vectors, states, mean_beyond, outside),
    ]
    share = float(np.mean(rare.any(axis=1) | outside.any(axis=1)))
    worst = max(departures, key=lambda each: each.unsupported)
    doubt = _reason(worst, share, data) if share > _ALLOWED else None
    return Support(departures, share, float(outside.any(axis=1).mean()), doubt)


def action_counts(episodes: Imagined, data: Trajectories) -> list[dict[str, Any]]:
    """A histogram of each action column, as shares of the imagined and of the logged steps."""
    space, imagined = data.action_space, np.asarray(episodes.action)[episodes.running]
    found: list[dict[str, Any]] = []
    for at, (name, values) in enumerate(
        zip(space.column_names("action"), space.values, strict=True)
    ):
        both = {"imagined": imagined[:, at].astype(float), "logged": data.actions[:, at]}
        edges = np.histogram_bin_edges(np.hstack(list(map(extent, both.values()))), _BINS)
        edges = np.arange(len(values) + 1) - 0.5 if values else edges
        shares = {key: (np.histogram(x, edges)[0] / len(x)).tolist() for key, x in both.items()}
        labels = {"column": name, "values": list(map(str, values)), "edges": edges.tolist()}
        found.append(labels | shares)
    return found


def _beyond(values: np.ndarray, logged: np.ndarray) -> np.ndarray:
    low, high = extent(logged)
    excess = np.abs(values - np.clip(values, low, high))
    return np.asarray(excess * (excess > _SLACK * (high - low)))


def _departures(
    role: str,
    data: Trajectories,
    logged: np.ndarray,
    imagined: np.ndarray,
    distances: np.ndarray,
    unsupported: np.ndarray,
) -> list[Departure]:
    space = getattr(data, f"{role}_space")
    means = (each.mean(axis=0, dtype=float) + space.origin for each in (logged, imagined))
    figures = np.stack([*means, distances, unsupported.mean(axis=0)], axis=1).tolist()
    names = space.column_names(role)
    return [Departure(name, role, *row) for name, row in zip(names, figures, strict=True)]


def _reason(worst: Departure, share: float, data: Trajectories) -> str:
    actions = data.action_space
    if worst.role == "observation":
        how = f"lies {worst.distance:.3g} outside its logged range"
    elif actions.choices[actions.column_names("action").index(worst.column)]:
        how = f"differs from the logger's choice at {worst.distance:.0%} of steps"
    else:
        how = f"is on average {worst.distance:.3g} from the logger's"
    return f"The log shows nothing like {share:.0%} of its steps; above all, {worst.column} {how}."
