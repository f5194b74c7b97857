"""Tasks that no default was tuned on. Keep it so."""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from experiments.plants.base import Plant, Rule, box

_WORN = 7
_RUN, _SERVICE, _REPLACE = range(3)


def _outcomes(wear: int, action: int) -> list[tuple[float, int, float]]:
    """Each with its chance, the next wear and the reward."""
    if action != _RUN:
        return [(1, max(wear - 2, 0), -7.0) if action == _SERVICE else (1, 0, -14.0)]
    fails, made = 0.006 * wear**2, 10.0 - wear
    return [(fails, 0, -80.0), (0.4, min(wear + 1, _WORN), made), (0.6 - fails, wear, made)]


@functools.cache
def _optimal_care() -> np.ndarray:
    value = np.zeros(_WORN + 1)
    for _ in range(500):
        worth = [
            [sum(p * (r + value[after]) for p, after, r in _outcomes(wear, a)) for a in range(3)]
            for wear in range(_WORN + 1)
        ]
        value = np.max(worth, axis=1)
    return np.argmax(worth, axis=1)


class Workshop(Plant):
    """Run, service or replace a machine that rarely fails, at great cost. The log is one run."""

    observation_space, action_space = box(1), spaces.Discrete(3)
    length, unbroken, evaluated_episodes = 200, True, 100

    def begin(self) -> None:
        self.wear = 0

    def observe(self) -> list[float]:
        return [self.wear]

    def advance(self, action: Any) -> float:
        outcomes = _outcomes(self.wear, int(action))
        reached = np.cumsum([chance for chance, _, _ in outcomes])
        _, self.wear, reward = outcomes[np.searchsorted(reached[:-1], self.np_random.random())]
        return reward

    def logger(self, rng: np.random.Generator) -> Rule:
        return lambda seen: rng.choice(3, p=[0.9, 0.07, 0.03] if seen[0] < 5 else [0.6, 0.3, 0.1])

    def best(self, rng: np.random.Generator) -> Rule:
        return lambda seen: _optimal_care()[int(seen[0])]


class Battery(Plant):
    """Two days of trading on a noisy price: sell, rest or buy (-1, 0, 1), and how much."""

    observation_space = box(2)
    action_space = spaces.Box(np.float32([-1, 0]), np.float32([1, 1]))
    length, ends, logged_steps, evaluated_episodes = 48, True, 48_000, 200

    def begin(self) -> None:
        self.charge, self.swing = 2.0, self.np_random.normal(0, 2)

    def observe(self) -> list[float]:
        return [self.charge, 10 + self.swing]

    def advance(self, action: Any) -> float:
        moved = np.clip(round(action[0]) * action[1], -self.charge, 4 - self.charge)
        cost = moved * (10 + self.swing) + 0.5 * moved**2
        self.charge += moved
        self.swing = 0.7 * self.swing + self.np_random.normal(0, 1.5)
        return -cost

    def logger(self, rng: np.random.Generator) -> Rule:
        def trade(seen: np.ndarray) -> list[float]:
            eager = 0.15 * (10 - seen[1]) + rng.normal()
            return [math.copysign(abs(eager) > 0.5, eager) + 0, rng.uniform()]

        return trade

    def best(self, rng: np.random.Generator) -> Rule:
        """Tuned by hand: lean against the price, and sell out at the end."""

        def trade(seen: np.ndarray) -> list[float]:
            wanted = 0.5 * (10 - seen[1]) + 0.2 * (2 - seen[0])
            moved = np.clip(min(wanted, self.length - self.t - 1 - seen[0]), -1, 1)
            return [np.sign(moved), abs(moved)]

        return trade
