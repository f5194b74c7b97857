"""The episodes of an evaluation, and their summaries."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dtjax.evaluation.statistics import Estimate, estimate
from dtjax.evaluation.step import Outcomes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Arrays are [episodes] for one policy, and [policies, episodes] for a list."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    env: str
    backend: str
    reference: Sequence[float] | None = None  # the returns that score 0 and 100

    def __repr__(self) -> str:
        return f"Result({self.env}, {self.returns.size} episodes, mean return {self.mean})"

    def __getitem__(self, policies: Any) -> Result:
        arrays = {name: getattr(self, name)[policies] for name in Outcomes._fields}
        return dataclasses.replace(self, **arrays)

    @functools.cached_property
    def _estimates(self) -> tuple[Estimate, Estimate]:
        return estimate(self.returns)

    @property
    def mean(self) -> Estimate:
        return self._estimates[0]

    @property
    def interquartile_mean(self) -> Estimate:
        return self._estimates[1]

    @property
    def score(self) -> Estimate | None:
        """The normalised mean, where the environment has reference returns."""
        return self.normalise(self.mean)

    def normalise(self, returns: Estimate) -> Estimate | None:
        if self.reference is None:
            return None
        low, high = self.reference
        return Estimate(*(100 * (value - low) / (high - low) for value in returns))

    def to_json(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"env": self.env, "backend": self.backend}
        summary |= {"episodes": self.returns.shape[-1], "length_mean": float(self.lengths.mean())}
        for name, raw in (("mean", self.mean), ("iqm", self.interquartile_mean)):
            for unit, found in (("return", raw), ("score", self.normalise(raw))):
                if found is not None:
                    summary |= {f"{unit}_{name}": found.value, f"{unit}_{name}_interval": found[1:]}
        by_seed = np.atleast_2d(self.returns).tolist()
        return summary | {"returns": self.returns.ravel().tolist(), "returns_by_seed": by_seed}
