"""What makes a kind of agent, and how one is found by name. JAX is not imported."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Mapping
from importlib import metadata
from typing import Any, ClassVar, NamedTuple, Self

from dtjax.console import warn
from dtjax.errors import DtjaxError, first_line
from dtjax.settings import Settings, Training, declared

MAIN = "agent"  # the name of a run's last stage
ENTRY_POINTS = "dtjax.agents"
_BUILT_IN = "dtjax.agents"  # the package whose import defines them
_defined: dict[tuple[str, str], type["Algorithm"]] = {}  # by module and name, the newest last


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    """What `agent.policy` takes. Each field is also an option of `dtjax eval` and `export`."""


class Acting(NamedTuple):
    stage: str  # whose policy acts
    helpers: tuple[str, ...]  # the stages that it may use
    options: Options


class deferred:
    """A class attribute given as "module:name", and imported on first use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, *_: Any) -> Any:
        return pkgutil.resolve_name(self._name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm(Training):
    """The settings of one kind of agent, which name the classes that train it and act for it.

    Defining a subclass is enough for dtjax to train it and to open its runs. Its class attributes:

    - `learner`: a `Learner`, such as a subclass of `BaseLearner`.
    - `policy`: a subclass of `BasePolicy`.
    - `policy_options`: the `Options` that `agent.policy` takes.
    - `stage_options`: the `Settings` that `train` takes for `helpers`.
    """

    learner: ClassVar[Any] = None
    policy: ClassVar[Any] = None
    policy_options: ClassVar[Any] = Options
    stage_options: ClassVar[Any] = Settings
    published: ClassVar[Mapping[str, Any] | None] = None  # the settings of `paper`

    def __init_subclass__(cls) -> None:
        key = cls.__module__, cls.__name__
        _defined.pop(key, None)
        _defined[key] = cls

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes and settings."""
        if cls.published is None:
            raise DtjaxError(f"{cls.__name__} has no published settings; use its defaults.")
        return cls(**cls.published).replace(**changes)

    def helpers(self, options: Any) -> dict[str, "Algorithm"]:
        """What to train first, by the name under which `Params.helpers` then holds it."""
        return {}

    def default_options(self, helpers: Mapping[str, "Algorithm"]) -> Options:
        return self.policy_options()

    def acting(self, helpers: Mapping[str, "Algorithm"], given: Mapping[str, Any]) -> Acting:
        """What the options given to `agent.policy` ask for. None stands for a default."""
        defaults = self.default_options(helpers)
        known = declared(type(defaults))
        given = {name: value for name, value in given.items() if value is not None}
        if unknown := [name for name in given if name not in known]:
            offer = f"it takes {', '.join(known)}" if known else "leave it out"
            raise DtjaxError(f"{type(self).__name__} takes no {unknown[0]}; {offer}.")
        return Acting(MAIN, tuple(helpers), defaults.replace(**given))


def _is_complete(kind: type[Algorithm]) -> bool:
    """Looks without importing what is deferred."""
    owners = kind.__mro__
    return all(any(vars(owner).get(part) for owner in owners) for part in ("learner", "policy"))


def _is_built_in(kind: type[Algorithm]) -> bool:
    return kind.__module__.startswith(f"{_BUILT_IN}.")


def _imported() -> list[type[Algorithm]]:
    """The built-in ones first, then the newest."""
    importlib.import_module(_BUILT_IN)
    kinds = list(filter(_is_complete, _defined.values()))
    return [*filter(_is_built_in, kinds), *(k for k in reversed(kinds) if not _is_built_in(k))]


def known() -> list[type[Algorithm]]:
    """Every algorithm that is built in, imported, or installed as an entry point."""
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:  # one broken package must not stop the other agents
            warn(f"The installed agent {entry.name} failed to load ({first_line(error)}).")
    return _imported()


def find(name: str, module: str | None = None) -> type[Algorithm] | None:
    """By its class's name, in any letter case. `module` only decides among namesakes."""
    for listing in (_imported, known):
        if kinds := [kind for kind in listing() if kind.__name__.lower() == name.lower()]:
            return max(kinds, key=lambda kind: (kind.__name__ == name, kind.__module__ == module))
    return None


def check_trainable(config: Any) -> None:
    if not isinstance(config, Algorithm):
        offer = ", ".join(f"{kind.__name__}()" for kind in _imported() if _is_built_in(kind))
        raise DtjaxError(
            f"The config must be {offer} or another dtjax.Algorithm instance, not {config!r}."
        )
    kind = type(config)
    if not _is_complete(kind):
        raise DtjaxError(f"{kind.__name__} must name its `learner` and its `policy` classes.")
    taken = [other.__name__.lower() for other in _imported() if _is_built_in(other)]
    if not _is_built_in(kind) and kind.__name__.lower() in taken:
        raise DtjaxError(
            f"A run of your {kind.__name__} would reopen as the built-in one; rename the class."
        )
