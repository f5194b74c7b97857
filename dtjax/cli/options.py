"""Options that several commands share."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, dataclass_transform

import tyro

from dtjax.errors import DtjaxError

_Command = TypeVar("_Command")


@dataclass_transform(frozen_default=True, kw_only_default=True)
def options(command: type[_Command]) -> type[_Command]:
    return dataclasses.dataclass(frozen=True, kw_only=True)(command)


def parse(command: type[_Command], name: str, argv: Sequence[str]) -> _Command:
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes)
    return tyro.cli(command, args=list(argv), prog=f"dtjax {name}", config=config)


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

    columns: tuple[
        str, ...
    ] = ()  # ROLE=NAME[,NAME...], such as observation=x,y,joint_* reward=gain
    decimal: Literal[".", ","] | None = None  # a table's decimal mark, where that is ambiguous
    best: float | None = None  # keep this fraction of episodes, those with the highest returns
    delay_rewards: bool = False  # move each episode's return to its last step

    def load(self, sources: Sequence[str], env: str | None = None) -> Any:
        from dtjax.readers.load import load

        if bad := [entry for entry in self.columns if "=" not in entry]:
            raise DtjaxError(f"Write --columns as ROLE=NAME, such as reward=gain, not '{bad[0]}'.")
        columns = dict(entry.split("=", 1) for entry in self.columns) or None
        given: dict[str, Any] = vars(self) | {"columns": columns}
        return load(*sources, env=env, **given)
