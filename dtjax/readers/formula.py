"""A reward as a formula of columns. It can do arithmetic on them, and nothing else."""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import simpleeval

from dtjax.errors import DtjaxError, first_line

_LONGEST = 2000  # characters


def _test(function: Callable[..., Any]) -> Callable[..., Any]:
    """1 or 0; but what is asked of a blank is blank."""

    def test(*sides: Any) -> Any:
        given = [np.asarray(side) for side in sides]
        if all(side.dtype.kind == "U" for side in given):
            given = [np.strings.lower(side) for side in given]
        blank = (side == "" if side.dtype.kind == "U" else np.isnan(side) for side in given)
        return np.where(functools.reduce(np.logical_or, blank), np.nan, function(*given))

    return test


_OPERATORS: dict[Any, Any] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.float_power, ast.Mod: np.mod, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Lt: _test(np.less), ast.LtE: _test(np.less_equal), ast.Gt: _test(np.greater),
    ast.GtE: _test(np.greater_equal), ast.Eq: _test(np.equal), ast.NotEq: _test(np.not_equal),
    ast.BitAnd: _test(np.logical_and), ast.BitOr: _test(np.logical_or),
}  # fmt: skip


def _unary(function: Any) -> Callable[[Any], Any]:
    """NumPy would take a second argument as the place to write to."""
    return lambda x: function(x)


_FUNCTIONS: dict[str, Any] = {
    **{name: _unary(getattr(np, name)) for name in ("abs", "sqrt", "exp", "log", "sin", "cos")},
    "min": lambda *each: functools.reduce(np.minimum, each),
    "max": lambda *each: functools.reduce(np.maximum, each),
    "clip": lambda x, low, high: np.clip(x, low, high),
    "where": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
    "filled": lambda x, value: np.where(np.isnan(x), value, x),
}
_FUNCTIONS |= {"minimum": _FUNCTIONS["min"], "maximum": _FUNCTIONS["max"]}
_SYNTAX = (
    ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Name, ast.Constant,
    ast.Subscript, ast.Load, *_OPERATORS,
)  # fmt: skip


class Formula:
    def __init__(self, text: str) -> None:
        self.text = str(text).strip()
        try:
            if len(self.text) > _LONGEST:
                raise ValueError(f"it is over {_LONGEST:,} characters long")
            nodes = list(ast.walk(ast.parse(self.text, mode="eval")))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._wrong(first_line(error), "write a space in a name as _") from error
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        known = (*_FUNCTIONS, "next")
        if not all(isinstance(each, ast.Name) and each.id in known for each in called):
            raise self._wrong("it calls an unknown function", f"use {', '.join(known)}")
        chained = any(isinstance(node, ast.Compare) and len(node.ops) > 1 for node in nodes)
        if chained or not all(isinstance(node, _SYNTAX) for node in nodes):
            raise self._wrong("it is not arithmetic", "use + - * / ** %, and tests as (a < b) & c")
        variables = (node for node in nodes if isinstance(node, ast.Name) and node not in called)
        self._indexed = [ast.unparse(n.value) for n in nodes if isinstance(n, ast.Subscript)]
        self.names = tuple(dict.fromkeys(node.id for node in variables))

    def __call__(self, columns: Mapping[str, np.ndarray], last: np.ndarray) -> np.ndarray:
        """One number per row, or NaN. `last` flags the rows that have no next one."""

        def following(column: np.ndarray) -> np.ndarray:
            blank = "" if column.dtype.kind == "U" else np.nan
            return np.where(last, blank, np.roll(column, -1, axis=-1))

        # Transposed, so that obs[0] is a column.
        names = {name: column.T for name, column in columns.items()}
        evaluator = simpleeval.SimpleEval(_OPERATORS, _FUNCTIONS | {"next": following}, names)
        try:
            with np.errstate(all="ignore"):
                if any(np.ndim(names.get(name, 0)) < 2 for name in self._indexed):
                    raise ValueError("only an array of several columns takes an index")
                found = np.asarray(evaluator.eval(self.text), float)
                if found.shape not in ((), last.shape):
                    raise ValueError("it gives several numbers for a row")
                return np.array(np.broadcast_to(found, last.shape), np.float32)
        except Exception as error:  # NumPy and the evaluator raise many kinds
            remedy = 'pick from an array as obs[0], and compare words as mode == "heat"'
            raise self._wrong(first_line(error), remedy) from error

    def _wrong(self, problem: str, remedy: str) -> DtjaxError:
        return DtjaxError(f"The formula '{self.text[:80]}' cannot be used ({problem}); {remedy}.")
