"""Times alternatives in turns, so that a machine's drifting speed affects them alike."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Timer = Callable[[], float]  # seconds per unit of work


def repeated(work: Callable[[], Any], seconds: float = 0.08) -> Timer:
    def timer() -> float:
        clock = [time.perf_counter()]
        while clock[-1] < clock[0] + seconds:
            work()
            clock.append(time.perf_counter())
        return float(np.median(np.diff(clock)))

    return timer


def in_turns(timers: Sequence[Timer], turns: int) -> np.ndarray:
    """[timers, turns], after one turn to warm up. The order reverses each time."""
    orders = [1 if turn % 2 else -1 for turn in range(1 + turns)]
    return np.transpose([[timer() for timer in timers[::order]][::order] for order in orders][1:])
