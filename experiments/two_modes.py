"""Whether a model keeps two ways of acting apart, where their mean is the one wrong action.

python -m experiments.two_modes

A walker passes an obstacle by steering about -1 or +1, equally often and for the same reward.
"""

from typing import Any

import numpy as np

import dtjax
from experiments import record

STEPS, TRIED, UPDATES = 20_000, 500, 1000


def _shares(actions: Any) -> list[float]:
    """Left of the obstacle, into it, and right of it."""
    return (np.histogram(actions, [-np.inf, -0.5, 0.5, np.inf])[0] / np.size(actions)).tolist()


def measure() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    actions = rng.choice([-1.0, 1.0], (STEPS, 1)) + 0.1 * rng.normal(size=(STEPS, 1))
    data = dtjax.load(
        {
            "observations": rng.normal(size=(STEPS, 2)),
            "actions": actions,
            "rewards": np.ones(STEPS),
            "timeouts": np.arange(STEPS) % 20 == 19,
        }
    )
    found, unseen = {"The data": _shares(actions)}, rng.normal(size=(TRIED, 2))
    no_search = {"beam_width": 1, "horizon": 1, "children": 1}
    for name, config, options in [("DT", dtjax.DT(), {}), ("TT", dtjax.TT(), no_search)]:
        policy = dtjax.train(config, data, steps=UPDATES).policy(**options)
        found[name] = _shares(dtjax.Actor(policy, TRIED).act(unseen))
    return {"shares": found, "updates": UPDATES, "tried": TRIED}


if __name__ == "__main__":
    record.write("checks", "two modes", measure())
