"""The Gymnasium environments in which episodes run at the same time."""

from collections.abc import Callable
from typing import Any, Self

from dtjax.envs.adapters import AsGymnasium


class Pool:
    """Makes environments as they are needed, and closes them at the end.

    A factory that returns the same environment again has no more, so fewer episodes run at once.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self.example = make()
        self._make, self._made, self._repeats = make, [self.example], False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        for env in [] if self._repeats else self._made:  # those that repeat are the caller's
            env.close()

    @property
    def thread_safe(self) -> bool:
        """MuJoCo keeps no global state; nothing is assumed about other simulators."""
        return type(getattr(self.example.unwrapped, "model", None)).__name__ == "MjModel"

    @property
    def has_time_limit(self) -> bool:
        timed = self.example.has_wrapper_attr("_max_episode_steps")
        return timed or isinstance(self.example.unwrapped, AsGymnasium)

    def take(self, most: int) -> list[Any]:
        """Distinct environments, of which there may be fewer."""
        while len(self._made) < most and not self._repeats:
            env = self._make()
            self._repeats = any(env.unwrapped is other.unwrapped for other in self._made)
            self._made += [] if self._repeats else [env]
        return self._made[:most]
