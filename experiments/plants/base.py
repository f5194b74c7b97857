"""What the plants share: Gymnasium's interface, and how they are logged."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

type Rule = Callable[[np.ndarray], Any]  # of one episode, so it may keep a state
_LOGGING_SEED = 2**31  # far from evaluation's


def box(size: int) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)


class Plant(gymnasium.Env[Any, Any]):
    length: int  # of an evaluated episode
    ends = False  # whether the task itself is over by then
    unbroken = False  # whether the log is one run
    logged_steps = 30_000
    evaluated_episodes = 300

    def begin(self) -> None:
        raise NotImplementedError

    def observe(self) -> list[float]:
        raise NotImplementedError

    def advance(self, action: Any) -> float:
        """Returns the reward."""
        raise NotImplementedError

    def logger(self, rng: np.random.Generator) -> Rule:
        raise NotImplementedError

    def best(self, rng: np.random.Generator) -> Rule:
        """The best rule known. It may read the clock, but nothing else that is hidden."""
        raise NotImplementedError

    def is_over(self) -> bool:
        return self.ends and self.t >= self.length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return np.array(self.observe(), np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = float(self.advance(action))
        self.t += 1
        over, seen = self.is_over(), np.array(self.observe(), np.float32)
        return seen, reward, over, not over and self.t >= self.length, {}

    def play(self, rule: Rule, seed: int) -> list[tuple[Any, ...]]:
        """One episode's rows."""
        (seen, _), rows, over = self.reset(seed=seed), [], False
        while not over:
            action = rule(seen)
            after, reward, terminated, truncated, _ = self.step(action)
            rows.append((seen, action, reward, terminated, truncated))
            seen, over = after, terminated or truncated
        return rows

    @classmethod
    def log(cls, steps: int | None = None) -> dict[str, np.ndarray]:
        plant, rng, rows = cls(), np.random.default_rng(0), []
        steps = steps or cls.logged_steps
        if cls.unbroken:
            plant.length = steps
        while len(rows) < steps:
            rows += plant.play(plant.logger(rng), _LOGGING_SEED + len(rows))
        names = "observations", "actions", "rewards", "terminals", "timeouts"
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

    @classmethod
    def returns(cls, rule: str, seeds: range) -> np.ndarray:
        """Of "logger" or "best"."""
        plant, rng = cls(), np.random.default_rng(1)
        episodes = (plant.play(getattr(plant, rule)(rng), seed) for seed in seeds)
        return np.array([sum(row[2] for row in rows) for rows in episodes])
