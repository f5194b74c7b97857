"""Options that several commands share."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, dataclass_transform

import tyro

from dtjax.errors import DtjaxError

_EXAMPLES = {
    "columns": "ROLE=NAME, such as reward=gain",
    "types": "NAME=TYPE, such as gear=discrete",
}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def options[Command](command: type[Command]) -> type[Command]:
    return dataclasses.dataclass(frozen=True, kw_only=True)(command)


def parse[Command](command: type[Command], name: str, argv: Sequence[str]) -> Command:
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes)
    words = list(argv)
    if "--reward" in words[:-1]:  # a formula may begin with a minus, as an option does
        at = words.index("--reward")
        words[at : at + 2] = [f"--reward={words[at + 1]}"]
    return tyro.cli(command, args=words, prog=f"dtjax {name}", config=config)


def keep_compiled_programs() -> None:
    from dtjax.runtime import compiler

    compiler.keep_compiled_programs()


@options
class Cluster:
    """Several hosts: run the same command on each, with its own process id."""

    coordinator: str | None = None  # host:port of process 0
    processes: int | None = None
    process_id: int | None = None

    def join(self) -> bool:
        """Returns whether this process is the one that prints."""
        from dtjax.runtime import hosts

        keep_compiled_programs()
        if self.coordinator is not None:
            hosts.join(self.coordinator, self.processes, self.process_id)
        return hosts.is_first()


@options
class Reading:
    """How the data is read."""

    columns: tuple[str, ...] = ()
    """ROLE=NAME[,NAME...], such as observation=x,y,joint_* time=when. ROLE= gives it none."""
    types: tuple[str, ...] = ()  # NAME=continuous or NAME=discrete
    reward: str | None = None  # a formula of columns, such as "price * sold - abs(level - 5)"
    decimal: Literal[".", ","] | None = None  # a table's decimal mark, where that is ambiguous
    best: float | None = None  # keep this fraction of episodes, those with the highest returns
    delay_rewards: bool = False  # move each episode's return to its last step

    def load(self, sources: Sequence[str], env: str | None = None) -> Any:
        from dtjax.readers.load import load

        pairs = {name: _pairs(name, getattr(self, name)) for name in _EXAMPLES}
        given: dict[str, Any] = vars(self) | pairs
        return load(*sources, env=env, **given)


def _pairs(option: str, entries: Sequence[str]) -> dict[str, str] | None:
    found: dict[str, str] = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals or name in found:
            raise DtjaxError(
                f"Write each of --{option} once, as {_EXAMPLES[option]}; not '{entry}'."
            )
        found[name] = value
    return found or None
