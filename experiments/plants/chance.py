"""Tasks of a fixed length, in which much of a return is luck."""

import functools
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from experiments.plants.base import Plant, Rule, box

_SAFE, _WIN, _LOSS = 1.0, 5.0, -15.0


class Gamble(Plant):
    """Ten times, take 1 or an even bet on 5 against -15. The logger flips a coin."""

    observation_space, action_space = box(2), spaces.Discrete(2)
    length, ends = 10, True

    def begin(self) -> None:
        self.ticket = 0

    def observe(self) -> list[float]:
        return [self.t, self.ticket]

    def advance(self, action: Any) -> float:
        won = self.np_random.random() < 0.5
        return (_WIN if won else _LOSS) if action else _SAFE

    def logger(self, rng: np.random.Generator) -> Rule:
        return lambda _: rng.integers(2)

    def best(self, rng: np.random.Generator) -> Rule:
        return lambda _: 0


class LateGamble(Gamble):
    """The bet is won three times in five, so the likeliest next state pays. It does a step late."""

    def advance(self, action: Any) -> float:
        won, paid = self.np_random.random() < 0.6, (0.0, _SAFE, _WIN, _LOSS)[self.ticket]
        self.ticket = 0 if self.ticket else (2 if won else 3) if action else 1
        return paid


_SHELF, _CASE, _ORDERS = 30, 2, 9
_DEMANDS = np.arange(25)
_CHANCES = stats.nbinom.pmf(_DEMANDS, 4, 0.5) / stats.nbinom.cdf(_DEMANDS[-1], 4, 0.5)


def _trade(stock: Any, arriving: Any, cases: Any, demand: Any) -> tuple[Any, Any]:
    """Tomorrow's stock, and today's profit."""
    unsold = np.maximum(stock - demand, 0)
    costs = 2.0 * _CASE * cases + 4.0 * (cases > 0) + 0.4 * unsold
    return np.minimum(unsold + _CASE * arriving, _SHELF), 5.0 * (stock - unsold) - costs


@functools.cache
def _optimal_orders(days: int) -> np.ndarray:
    """[day, stock, cases arriving], by dynamic programming."""
    grid = np.ix_(np.arange(_SHELF + 1), np.arange(_ORDERS), np.arange(_ORDERS), _DEMANDS)
    stock, profit = _trade(*grid)
    value, orders = np.zeros((_SHELF + 1, _ORDERS)), []
    for _ in range(days):
        worth = (profit + value[stock, grid[2]]) @ _CHANCES
        value = worth.max(axis=-1)
        orders.append(worth.argmax(axis=-1))
    return np.array(orders[::-1])


class Inventory(Plant):
    """A month of lost-sales inventory. Each logged buyer has a reorder rule of any quality."""

    observation_space, action_space = box(2), spaces.Discrete(_ORDERS)
    length, ends, logged_steps = 30, True, 60_000

    def begin(self) -> None:
        self.stock, self.arriving = 8, 0

    def observe(self) -> list[float]:
        return [self.stock, _CASE * self.arriving]

    def advance(self, action: Any) -> float:
        demand = np.searchsorted(np.cumsum(_CHANCES), self.np_random.random())
        self.stock, profit = _trade(self.stock, self.arriving, int(action), demand)
        self.arriving = int(action)
        return float(profit)

    def logger(self, rng: np.random.Generator) -> Rule:
        reorder_at = rng.integers(2, 18)
        fill_to = reorder_at + rng.integers(2, 12)

        def order(seen: np.ndarray) -> int:
            if rng.random() < 0.2:
                return int(rng.integers(_ORDERS))
            short = int(fill_to - seen.sum()) // _CASE
            return min(short, _ORDERS - 1) if seen.sum() <= reorder_at else 0

        return order

    def best(self, rng: np.random.Generator) -> Rule:
        return lambda _: _optimal_orders(self.length)[self.t, self.stock, self.arriving]
