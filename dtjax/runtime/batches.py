"""How a team works through a training batch: a share each, in parts that fit a cache."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from dtjax.runtime import hardware
from dtjax.runtime.team import Team, largest_divisor
from dtjax.trees import Tree, take

_CPU_PART = 1 << 16  # activations per layer; more spill out of a core's cache
_CPU_SHARE = 1 << 14  # fewer are not worth a core, which repeats the optimiser's work
_BYTES = 8192  # of an accelerator's memory per activation: six times what the largest preset needs


@dataclasses.dataclass(frozen=True)
class Sharing:
    """Changes only the rounding of a mean over rows."""

    team: Team = dataclasses.field(default_factory=Team)
    shares: int = 1  # members that get rows; any others count for nothing
    parts: int = 1  # of each share

    @staticmethod
    def of(rows: int, row_size: int, seeds: int = 1) -> Sharing:
        team = Team.of(rows * row_size // _CPU_SHARE, rows=rows, all_hosts=True)
        shares = largest_divisor(rows, team.size)
        budget = _CPU_PART if hardware.on_cpu() else hardware.device_memory() // _BYTES // seeds
        parts = rows // shares // largest_divisor(rows // shares, budget // row_size)
        return Sharing(team, shares, parts)

    def mean(self, function: Callable[[Tree], Tree], batch: Tree) -> Tree:
        """Of `function` over all parts of the batch. The members meet once, at the end."""
        member = self.team.member()

        def own_parts(rows: Array) -> Array:
            shape = self.shares, self.parts, len(rows) // self.shares // self.parts
            return rows.reshape(*shape, *rows.shape[1:])[member % self.shares]

        total, unravel = ravel_pytree(_summed(function, jax.tree.map(own_parts, batch), self.parts))
        total *= (member < self.shares) / (self.shares * self.parts)
        return unravel(self.team.total(total))


def _summed(function: Callable[[Tree], Tree], parts: Tree, count: int) -> Tree:
    if count == 1:
        return function(take(parts, 0))
    function = jax.jit(function)  # so that it is traced once for its shapes and its use
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, take(parts, 0)))
    total, _ = jax.lax.scan(
        lambda sums, part: (jax.tree.map(jnp.add, sums, function(part)), None), zeros, parts
    )
    return total
