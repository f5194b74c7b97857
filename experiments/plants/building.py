"""A heated and cooled room in 15-minute steps, logged for a year. Its wall's warmth is hidden."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from experiments.plants.base import Plant, Rule, box

_DAY = 96


class Building(Plant):
    """A valve from 0 to 100, and a fan that is on or off. A PI controller holds 22 °C."""

    observation_space = box(10)
    action_space = spaces.Box(np.float32([0, 0]), np.float32([100, 1]))
    length, unbroken, logged_steps, evaluated_episodes = 7 * _DAY, True, 365 * _DAY, 26
    dither = 0.0  # how far operators move the setpoint

    def begin(self) -> None:
        self.first_day = 14 * (self.np_random_seed % 26)
        self.room, self.wall, self.co2, self.clouds = 22.0, 21.5, 450.0, 0.0
        self.weather = self.np_random.normal(0, 3)

    def observe(self) -> list[float]:
        self.hour, day = self.t % _DAY / 4, self.first_day + self.t / _DAY
        season = 12 - 13 * math.cos(math.tau * (day - 15) / 365)
        angle = math.tau * self.hour / 24
        self.outside = season + self.weather + 4 * math.cos(angle - math.tau * 15 / 24)
        self.sun = max(0, -math.cos(angle)) / (1 + math.exp(-self.clouds))
        self.occupied, self.price = 8 <= self.hour < 18, 0.4 if 16 <= self.hour < 21 else 0.15
        self.heats, self.cools = season < 15, season > 18
        sensed = self.room + self.np_random.normal(0, 0.03)
        return [
            *(sensed, self.co2, self.outside, self.sun, self.occupied, self.price),
            *(math.sin(angle), math.cos(angle), self.heats, self.cools),
        ]

    def advance(self, action: Any) -> float:
        heat, fan = (14 * self.heats - 10 * self.cools) * float(action[0]) / 100, action[1] > 0.5
        bill = self.price * (0.6 * abs(heat) + 0.4 * fan) / 4
        discomfort = max(0, 20.5 - self.room, self.room - 24) / 2 + max(0, self.co2 - 1000) / 500
        from_wall = 0.6 * (self.wall - self.room)
        from_outside = (0.3 if fan else 0.2) * (self.outside - self.room) + 1.5 * self.sun
        self.wall += (0.03 * (self.outside - self.wall) - from_wall) / 32
        self.room += (heat + from_wall + from_outside + self.occupied) / 8
        self.co2 += 70 * self.occupied - (0.22 if fan else 0.02) * (self.co2 - 420)
        self.weather = 0.996 * self.weather + self.np_random.normal(0, 0.27)
        self.clouds = 0.98 * self.clouds + self.np_random.normal(0, 0.3)
        return -(bill + self.occupied * discomfort)

    def logger(self, rng: np.random.Generator) -> Rule:
        integral, fan, setpoint = 20.0, False, 22.0

        def control(seen: np.ndarray) -> list[float]:
            nonlocal integral, fan, setpoint
            if self.t % 16 == 0:
                setpoint = 22 + self.dither * rng.uniform(-1, 1)
            direction = self.heats - self.cools
            error = direction * (setpoint - float(seen[0]))
            integral = min(max(integral + 4 * error, 0), 100)
            fan = seen[1] > 900 or (fan and seen[1] >= 600)
            valve = min(max(30 * error + integral + rng.normal(0, 0.3), 0), 100)
            return [round(abs(direction) * valve, 1), float(fan)]

        return control

    def best(self, rng: np.random.Generator) -> Rule:
        """Off at night, and near the edge of comfort by day."""

        def control(seen: np.ndarray) -> list[float]:
            error = self.heats * (21.2 - seen[0]) + self.cools * (seen[0] - 23.4)
            valve = min(max(90 * error, 0), 100) * (6.4 <= self.hour < 17.6)
            return [valve, self.occupied and seen[1] > 930]

        return control


class DitheredBuilding(Building):
    dither = 3.0
