"""Command-line options made from settings, so that each is declared once."""

import dataclasses
import functools
import itertools
import operator
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import docstring_parser

from dtjax import algorithm
from dtjax.cli.options import parse
from dtjax.settings import PYTHON_ONLY, SWEPT, Settings, declared


def _help(settings: type) -> dict[str, str | None]:
    """From the `Attributes` of its docstring and of those that it inherits."""
    parsed = (docstring_parser.parse(owner.__doc__ or "") for owner in reversed(settings.__mro__))
    return {each.arg_name: each.description for doc in parsed for each in doc.params}


def _field(name: str, kind: Any, default: Any, text: str | None) -> tuple[str, Any, Any]:
    text = " ".join((text or "").split())
    return name, kind, dataclasses.field(default=default, metadata={"help": text})


def _group(title: str, fields: Sequence[Any]) -> type:
    return dataclasses.make_dataclass("Options", fields, namespace={"__doc__": title}, frozen=True)


def flags_of(defaults: Settings) -> type:
    """A plain dataclass. Values are checked after parsing, as the parser would wrap the errors."""
    settings = type(defaults)
    texts = _help(settings)
    fields = [
        _field(name, kind, getattr(defaults, name), texts.get(name))
        for name, (kind, marks) in declared(settings).items()
        if PYTHON_ONLY not in marks
    ]
    return _group(docstring_parser.parse(settings.__doc__ or "").short_description or "", fields)


def parse_with(command: type, name: str, argv: Sequence[str], **groups: type) -> Any:
    """An object with the parsed `command`, and with each further group of options."""
    fields = [("command", command), *groups.items()]
    return parse(_group("", fields), name, argv)


def _alternatives(kind: Any) -> list[Any]:
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return [
        each for each in (typing.get_args(kind) if is_union else [kind]) if each is not type(None)
    ]


class PolicyFlags:
    """The policy options of all known agents, as a run is opened only after parsing."""

    def __init__(self) -> None:
        found: dict[str, list[tuple[type, Any]]] = {}
        self._swept = set()
        for agent in algorithm.known():
            for name, (kind, marks) in declared(agent.policy_options).items():
                if PYTHON_ONLY not in marks:
                    found.setdefault(name, []).append((agent, kind))
                    self._swept |= {name} if SWEPT in marks else set()
        fields = [self._field(name, uses) for name, uses in found.items()]
        self.group = _group("How the policy acts. What is left out keeps its default.", fields)

    def _field(self, name: str, uses: list[tuple[Any, Any]]) -> tuple[str, Any, Any]:
        options = uses[0][0].policy_options
        owners = ", ".join(agent.__name__ for agent, _ in uses)
        text = f"{owners}: {_help(options).get(name) or ''}"
        kind = functools.reduce(operator.or_, [k for _, own in uses for k in _alternatives(own)])
        if name in self._swept:
            return _field(name, types.GenericAlias(tuple, (kind, ...)), (), text)
        if kind is bool:
            return _field(name, kind, bool(getattr(options, name)), text)
        return _field(name, kind | None, None, text)

    def settings(self, parsed: Any) -> list[dict[str, Any]]:
        """Keywords for `Agent.policy`, one set per combination of the listed values."""
        given = {name: v for name, v in vars(parsed).items() if v != getattr(self.group, name)}
        return grid({name: v if name in self._swept else [v] for name, v in given.items()})


def grid(choices: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination of the options' values."""
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]
