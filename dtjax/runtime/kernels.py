"""Faster forms of plain operations, so that networks and losses read as their mathematics.

Each gains about a tenth or more over its plain form, on the benchmark that it names.
`experiments/shortcuts.py` holds those forms and times them, and a test holds the two equal.
"""

import math
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from dtjax.runtime import hardware
from dtjax.trees import Tree, take

_ONE_THREAD = 1 << 20  # multiplications; Eigen shares a larger product among its threads
_POLL_SECONDS = 5e-4
_UNROLLED = 32  # slots; more take too long to compile


def matmul(x: Array, kernel: Array) -> Array:
    """`x @ kernel` in float32. With the leading axes as one, DT's update is faster."""
    rows = x.reshape(math.prod(x.shape[:-1]), len(kernel))
    y = jnp.dot(rows, kernel, preferred_element_type=jnp.float32)
    return y.reshape(*x.shape[:-1], kernel.shape[1])


class Affine(NamedTuple):
    """A dense layer's weights, which the functions below cut up and combine."""

    kernel: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]
    precision: str = "float32"  # of the product

    def __call__(self, x: Array) -> Array:
        return matmul(x.astype(self.precision), self.kernel.astype(self.precision)) + self.bias

    def then(self, kernel: Array, bias: Array | float = 0.0) -> Affine:
        return self._replace(kernel=self.kernel @ kernel, bias=self.bias @ kernel + bias)


def feed_forward(
    x: Array, first: Affine, activation: Callable[[Array], Array], second: Affine
) -> Array:
    """`second(activation(first(x)))`, in slices of the hidden layer that one thread computes.

    Waking another costs more than a few small products, as in a paper-size DT's action.
    """
    hidden, total = len(first.bias), second.bias
    parts = math.ceil(x.size * hidden / _ONE_THREAD)
    size = math.ceil(hidden / parts) if hardware.on_cpu() and parts <= 4 else hidden
    for start in range(0, hidden, size):
        part = np.s_[start : start + size]
        units = activation(first._replace(kernel=first.kernel[:, part], bias=first.bias[part])(x))
        total += Affine(second.kernel[part], jnp.zeros(()), second.precision)(units)
    return total


def attention_layers(
    query: Affine, key: Affine, value: Affine, mix: Affine, heads: int
) -> tuple[Any, Any, Any, Any]:
    """The four again. With one head, as in DT, those of keys and values fold into the others.

    Softmax ignores the key's bias. The value's bias then escapes attention dropout.
    """
    if heads > 1:
        return query, key, value, mix
    return query.then(key.kernel.T), jnp.asarray, jnp.asarray, value.then(mix.kernel, mix.bias)


def by_query(attend: Callable[[Array, Array], Array], queries: Array, bias: Array) -> Array:
    """`attend(queries, bias)`, one at a time where they are few, as in the paper-size TT's plan."""
    if not 1 < queries.shape[-2] <= 4:
        return attend(queries, bias)
    parts = (np.s_[..., index : index + 1, :] for index in range(queries.shape[-2]))
    return jnp.concatenate([attend(queries[part], bias[part]) for part in parts], axis=-2)


def scramble(bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    bits = bits * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


def bernoulli(
    seeds: UInt32[Array, " B"], miss: float, shape: tuple[int, ...]
) -> Bool[Array, "B ..."]:
    """False with the chance `miss`. A hash of each index fuses into the paper-size DT's dropout."""
    index = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    seeds = jnp.expand_dims(seeds, range(1, 1 + len(shape)))
    return scramble(index + seeds) >= np.uint32(miss * 2**32)


def convolve(x: Float[Array, "B H W C"], layer: Affine, size: int, stride: int) -> Array:
    """Without padding, as a product of patches: in a scan, XLA's own gradient is slow on a CPU."""
    if size % stride == 0 and stride > 1:  # folding each stride into channels leaves few slices
        rows, columns = x.shape[1] // stride, x.shape[2] // stride
        x = x[:, : rows * stride, : columns * stride].reshape(len(x), rows, stride, columns, -1)
        x = x.swapaxes(2, 3).reshape(len(x), rows, columns, -1)
        size, stride = size // stride, 1
    rows, columns = (side - size + 1 for side in x.shape[1:3])
    offsets = [(i, j) for i in range(size) for j in range(size)]
    shifted = [x[:, i : i + rows : stride, j : j + columns : stride] for i, j in offsets]
    return layer(jnp.concatenate(shifted, axis=-1))


def argmax(values: Float[Array, "... V"]) -> Int[Array, "..."]:
    """Over the last axis, as two plain reductions: in TT's plan those vectorise, unlike XLA's."""
    count = values.shape[-1]
    best = values >= values.max(axis=-1, keepdims=True)
    first = jnp.max(jnp.where(best, np.arange(count, 0, -1, dtype=np.float32), 1), axis=-1)
    return count - first.astype(jnp.int32)


def cumsum(rows: Float[Array, "B V"]) -> Float[Array, "B V"]:
    """Over the last axis, as one product, for TT's plan."""
    return jnp.dot(rows, np.tri(rows.shape[-1], dtype=np.float32).T, precision="highest")


def mass_up_to(weight: Float[Array, "... V"]) -> Float[Array, "... V"]:
    """The sum of all weights no larger than each. For a plan with a cutoff, a sort is slower."""
    others, own = weight[..., None, :], weight[..., :, None]
    return jnp.sum(jnp.where(others <= own, others, 0), axis=-1)


def rank(weight: Float[Array, "... V"]) -> Int[Array, "... V"]:
    """0 for the largest, and the earlier of equals first. For a plan with a top k, likewise."""
    others, own = weight[..., None, :], weight[..., :, None]
    earlier = np.tri(weight.shape[-1], k=-1, dtype=bool)
    return jnp.sum((others > own) | ((others == own) & earlier), axis=-1)


def accumulate(total: Array, added: Array) -> Array:
    """The sum. A bound that changes no number makes jax 0.10 compile a long state's plan better."""
    return jnp.maximum(total + added, np.finfo("f").min)


def over_seeds(function: Callable[..., Tree], *stacked: Tree) -> Tree:
    """`vmap`, except that one seed keeps its plain matrix products in every update."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(*stacked)
    return jax.tree.map(lambda leaf: leaf[None], function(*take(stacked, 0)))


def scan_slots(step: Callable[[Tree, Tree], Tree], carry: Tree, slots: Tree) -> Tree:
    """`scan`. An accelerator runs it unrolled, which saves the launches that index each slot."""
    return jax.lax.scan(step, carry, slots, unroll=1 if hardware.on_cpu() else _UNROLLED)


def sums_from_end(added: Float[Array, " N"], carried: Float[Array, " N"]) -> Float[Array, " N"]:
    """`total[n] = added[n] + carried[n] * total[n + 1]`, for returns-to-go.

    An accelerator would launch kernels for every row, so it scans in parallel: each pass doubles
    the span of rows that a total covers.
    """

    def joined(added: Array, carried: Array, later: Array) -> Array:
        return added + jnp.where(carried == 0, 0, carried * later)

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return (joined(*row, later),) * 2

    def double(power: Array, spans: tuple[Array, Array]) -> tuple[Array, Array]:
        later = (
            x.at[jnp.arange(len(x)) + (1 << power)].get(mode="fill", fill_value=0) for x in spans
        )
        return joined(*spans, next(later)), spans[1] * next(later)

    if hardware.on_cpu() or not len(added):
        return jax.lax.scan(step, jnp.float32(0), (added, carried), reverse=True)[1]
    return jax.lax.fori_loop(0, len(added).bit_length(), double, (added, carried))[0]


def await_briefly(array: Any) -> None:
    """Polls for a result that is nearly due, as a blocking wait adds 20 µs to DT's action."""
    end = time.perf_counter() + _POLL_SECONDS
    while hasattr(os, "sched_yield") and not array.is_ready() and time.perf_counter() < end:
        os.sched_yield()
