"""What makes a program compute the same on every device, and under any of JAX's settings."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from dtjax.trees import Key

GENERATOR = "threefry2x32"  # JAX's others draw differently under `vmap`, and on each device


def exactly[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """It computes in float32: not wider in JAX's 64-bit mode, and not narrower on a GPU or TPU.

    Only a `jax_default_matmul_precision` of the user's own lets products be rounded.
    """

    @functools.wraps(function)
    def exact(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        chosen = jax.config.values["jax_default_matmul_precision"]
        with jax.default_matmul_precision(chosen or "highest"), jax.enable_x64(False):
            return function(*arguments, **keywords)

    return exact


def seeded(seed: Any) -> Key:
    return jax.random.key(seed, impl=GENERATOR)
