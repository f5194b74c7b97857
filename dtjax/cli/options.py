"""Options that several commands share."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform

import tyro

from dtjax.errors import DtjaxError

_Command = TypeVar("_Command")
_CACHE_BYTES = 1 << 30


@dataclass_transform(frozen_default=True, kw_only_default=True)
def options(command: type[_Command]) -> type[_Command]:
    return dataclasses.dataclass(frozen=True, kw_only=True)(command)


def parse(command: type[_Command], name: str, argv: Sequence[str]) -> _Command:
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes)
    return tyro.cli(command, args=list(argv), prog=f"dtjax {name}", config=config)


def keep_compiled_programs() -> None:
    """A second command then starts seconds sooner. JAX_ENABLE_COMPILATION_CACHE=0 opts out."""
    import jax

    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dtjax"
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and os.access(
        next(p for p in folder.parents if p.exists()), os.W_OK
    ):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@options
class Cluster:
    """Several hosts: run the same command on each, with its own process id."""

    coordinator: str | None = None  # host:port of process 0
    processes: int | None = None
    process_id: int | None = None

    def join(self) -> bool:
        """Returns whether this process is the one that prints."""
        import jax

        keep_compiled_programs()
        if self.coordinator is not None:
            try:
                jax.distributed.initialize(self.coordinator, self.processes, self.process_id)
            except (ValueError, TypeError) as error:
                raise DtjaxError(
                    "--coordinator also needs --processes, and a --process-id below it."
                ) from error
        return jax.process_index() == 0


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
        from dtjax.io.load import load

        if bad := [entry for entry in self.columns if "=" not in entry]:
            raise DtjaxError(f"Write --columns as ROLE=NAME, such as reward=gain, not '{bad[0]}'.")
        columns = dict(entry.split("=", 1) for entry in self.columns) or None
        given: dict[str, Any] = vars(self) | {"columns": columns}
        return load(*sources, env=env, **given)


Target = Annotated[float | Literal["best", "predicted"], tyro.conf.arg(metavar="R|best|predicted")]


@options
class Acting:
    """How the policy acts. What is left out keeps its default."""

    target_return: tuple[Target, ...] = ()  # DT: a number, best (the data's) or predicted
    guidance: float | None = None  # DT: how far to extend the effect of asking for more
    beam_width: tuple[int, ...] = ()  # TT
    horizon: tuple[int, ...] = ()  # TT
    children: int | None = None  # TT: actions drawn per beam and step
    discount: float | None = None  # TT
    temperature: float | None = None  # TT: of actions
    top_k: int | None = None  # TT: draw only from the k likeliest bins
    cutoff: float | None = None  # TT: the least likely share of action mass, never drawn
    replan_every: int | None = None  # TT: steps executed per plan
    imitate: bool = False  # TT: rank beams by likelihood
    goal: tuple[float, ...] = ()  # for a TT trained with --goals
    critic: Literal["off", "own"] | None = None  # act without the critic, or with its own policy

    def settings(self) -> list[dict[str, Any]]:
        """Keywords for `Agent.policy`, one set per combination of the listed values."""
        from dtjax.evaluation.sweep import grid

        swept = {name: getattr(self, name) for name in ("target_return", "beam_width", "horizon")}
        given = {
            name: [False if value == "off" else value]
            for name, value in vars(self).items()
            if name not in swept and value is not None and value is not False and value != ()
        }
        return grid(**swept, **given)
