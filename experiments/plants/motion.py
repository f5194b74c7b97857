"""Tasks with one continuous action."""

from typing import Any

import numpy as np
from gymnasium import spaces

from experiments.plants.base import Plant, Rule, box


class Tank(Plant):
    """Keep a level at 5 against a wandering draw. The log is one run of a slack, noisy operator."""

    observation_space, action_space = box(2), spaces.Box(0, 2, (1,), np.float32)
    length, unbroken, evaluated_episodes = 200, True, 50

    def begin(self) -> None:
        self.level, self.draw = self.np_random.uniform(3, 6), 1.0

    def observe(self) -> list[float]:
        return [self.level, self.draw]

    def advance(self, action: Any) -> float:
        pumped, (leak, gust) = float(action[0]), self.np_random.normal(size=2)
        cost = (self.level - 5) ** 2 + 0.3 * pumped**2
        self.level = np.clip(self.level + 0.5 * (pumped - self.draw) + 0.15 * leak, 0, 10)
        self.draw += 0.1 * (1 - self.draw) + 0.1 * gust
        return -cost

    def logger(self, rng: np.random.Generator) -> Rule:
        return lambda seen: np.clip([1 + 0.25 * (4.3 - seen[0]) + rng.normal(0, 0.35)], 0, 2)

    def best(self, rng: np.random.Generator) -> Rule:
        return lambda seen: np.clip([seen[1] + 1.2 * (5 - seen[0])], 0, 2)


class IdleStart(Plant):
    """The action is the next position. The logger waits for a while, then glides to 1."""

    observation_space, action_space = box(1), spaces.Box(0, 1, (1,), np.float32)
    length, logged_steps, evaluated_episodes = 200, 2800, 4

    def begin(self) -> None:
        self.position = 0.0

    def observe(self) -> list[float]:
        return [self.position]

    def advance(self, action: Any) -> float:
        self.position = float(action[0])
        return float(self.is_over())

    def is_over(self) -> bool:
        return self.position > 0.98

    def logger(self, rng: np.random.Generator) -> Rule:
        wait = rng.integers(40, 60)
        return lambda _: np.clip([(self.t + 1 - wait) / 40], 0, 1)

    best = logger


class Cart(Plant):
    """Park a cart whose speed is hidden. The logger damps it badly, from its last two positions."""

    observation_space, action_space = box(1), spaces.Box(-1, 1, (1,), np.float32)
    length, evaluated_episodes = 60, 100

    def begin(self) -> None:
        self.position, self.speed = self.np_random.uniform(-2, 2), 0.0

    def observe(self) -> list[float]:
        return [self.position]

    def advance(self, action: Any) -> float:
        cost = abs(self.position)
        self.speed += 0.1 * float(action[0]) + self.np_random.normal(0, 0.01)
        self.position += self.speed
        return -cost

    def _steering(self, spring: float, damper: float, noise: Any) -> Rule:
        seen_before: list[float] = []

        def push(seen: np.ndarray) -> np.ndarray:
            seen_before.append(seen[0])
            speed = seen[0] - seen_before[-2:][0]
            return np.clip([noise() - spring * seen[0] - damper * speed], -1, 1)

        return push

    def logger(self, rng: np.random.Generator) -> Rule:
        return self._steering(0.4, 0.5, lambda: rng.normal(0, 0.4))

    def best(self, rng: np.random.Generator) -> Rule:
        return self._steering(4, 10, float)
