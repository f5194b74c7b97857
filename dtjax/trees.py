"""Trees of arrays, and classes that JAX can trace."""

import dataclasses
from typing import Any, dataclass_transform

import jax

type Key = jax.Array
type Tree = Any  # a pytree of arrays


def static(**options: Any) -> Any:
    """Marks a field of a `Pytree` as hashable structure: changing it compiles anew."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Subclasses are frozen dataclasses that JAX can trace. Not Flax's: exports run without it."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def take(tree: Tree, rows: Tree) -> Tree:
    return jax.tree.map(lambda array: array[rows], tree)
