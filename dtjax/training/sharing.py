"""How each batch is shared out: among devices, and on each into parts that it takes in turn."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from dtjax import hardware
from dtjax.base import Tree
from dtjax.data.windows import take
from dtjax.hardware import largest_divisor

_AXIS = "batch"
_CPU_PART = 1 << 16  # activations per layer; more spill out of a core's cache
_CPU_SHARE = 1 << 14  # fewer are not worth a core, which repeats the optimiser's work


@dataclasses.dataclass(frozen=True)
class Sharing:
    """Changes only the rounding of a mean over rows."""

    mesh: Mesh = dataclasses.field(default_factory=lambda: Mesh(jax.devices()[:1], (_AXIS,)))
    shares: int = 1  # devices that get rows; any others count for nothing
    parts: int = 1  # of each share

    @staticmethod
    def of(rows: int, row_size: int) -> "Sharing":
        worthwhile = min(hardware.divisible_cores(), rows * row_size // _CPU_SHARE)
        devices = hardware.cores_as_devices(largest_divisor(rows, worthwhile)) or jax.devices()
        shares = largest_divisor(rows, len(devices))
        budget = _CPU_PART if hardware.on_cpu() else hardware.device_memory() // 1024
        parts = rows // shares // largest_divisor(rows // shares, budget // row_size)
        return Sharing(Mesh(devices, (_AXIS,)), shares, parts)

    @property
    def _alone(self) -> bool:
        return self.mesh.size == 1

    @property
    def cores(self) -> int:
        """How many of this machine's cores are devices of their own."""
        return len(self.mesh.local_devices) if hardware.on_cpu() else 1

    def on_each_device(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Every device runs all of `function` on a copy of its inputs, except within `mean`."""
        if self._alone:
            return function
        copied = PartitionSpec()
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=copied, out_specs=copied, check_vma=False
        )

    def mean(self, function: Callable[[Tree], Tree], batch: Tree) -> Tree:
        """Of `function` over all parts of the batch. The devices meet once, at the end."""
        device: Any = 0 if self._alone else jax.lax.axis_index(_AXIS)

        def own_parts(rows: Array) -> Array:
            shape = self.shares, self.parts, len(rows) // self.shares // self.parts
            return rows.reshape(*shape, *rows.shape[1:])[device % self.shares]

        share = jax.tree.map(own_parts, batch)
        total, unravel = ravel_pytree(_summed(function, share, self.parts))
        total *= (device < self.shares) / (self.shares * self.parts)
        return unravel(total if self._alone else jax.lax.psum(total, _AXIS))


def _summed(function: Callable[[Tree], Tree], parts: Tree, count: int) -> Tree:
    if count == 1:
        return function(take(parts, 0))
    function = jax.jit(function)  # so that it is traced once for its shapes and its use
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, take(parts, 0)))
    total, _ = jax.lax.scan(
        lambda sums, part: (jax.tree.map(jnp.add, sums, function(part)), None), zeros, parts
    )
    return total
