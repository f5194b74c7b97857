"""What makes a kind of agent, and how one is found by name. JAX is not imported."""

import dataclasses
import importlib
import math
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
_LARGE_LOG, _LEAST_SHARE = 1_000_000, 0.1
_HELPER_STEPS = 5  # for each update that the agent was told to make
_defined: dict[tuple[str, str], type[Algorithm]] = {}  # by module and name, the newest last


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
    - `full_steps`: the default number of updates for a large log.
    - `needs_rewards`: whether a log without them is refused.
    - `earlier`: the values of settings that were added since a run was stored.
    """

    learner: ClassVar[Any] = None
    policy: ClassVar[Any] = None
    policy_options: ClassVar[Any] = Options
    stage_options: ClassVar[Any] = Settings
    published: ClassVar[Mapping[str, Any] | None] = None  # the settings of `paper`
    full_steps: ClassVar[int] = 25_000
    needs_rewards: ClassVar[bool] = True
    earlier: ClassVar[Mapping[str, Any]] = {}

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

    def helpers(self, options: Any, profile: Any) -> dict[str, Algorithm]:
        """What to train first, by the name under which `Params.helpers` then holds it."""
        return {}

    def sized(self, rows: int, most: float = math.inf) -> Self:
        """With a number of updates. Too many for a log of `rows` steps would memorise its luck."""
        share = max(min(rows / _LARGE_LOG, 1) ** 0.5, _LEAST_SHARE)
        steps = min(int(round(share * self.full_steps, -2)) or self.full_steps, most)
        return self.replace(steps=self.steps or steps)

    def stages(self, options: Any, profile: Any, rows: int) -> dict[str, Algorithm]:
        """The helpers, then this. A short trial is short in all of them."""
        most = _HELPER_STEPS * self.steps if self.steps else math.inf
        helpers = self.helpers(options, profile).items()
        return {name: each.sized(rows, most) for name, each in helpers} | {MAIN: self.sized(rows)}

    def default_options(self, helpers: Mapping[str, Algorithm]) -> Options:
        return self.policy_options()

    def acting(self, helpers: Mapping[str, Algorithm], given: Mapping[str, Any]) -> Acting:
        """What the options given to `agent.policy` ask for. None stands for a default."""
        defaults = self.default_options(helpers)
        known = declared(type(defaults))
        given = {name: value for name, value in given.items() if value is not None}
        if unknown := [name for name in given if name not in known]:
            offer = f"it takes {', '.join(known)}" if known else "leave it out"
            raise DtjaxError(f"{type(self).__name__} takes no {unknown[0]}; {offer}.")
        return Acting(MAIN, tuple(helpers), defaults.replace(**given))


def _has(kind: type[Algorithm], part: str) -> bool:
    """Looks without importing what is deferred."""
    return any(vars(owner).get(part) for owner in kind.__mro__)


def acts(kind: type[Algorithm]) -> bool:
    """One without a policy can only be a helper."""
    return _has(kind, "learner") and _has(kind, "policy")


def _is_built_in(kind: type[Algorithm]) -> bool:
    return kind.__module__.startswith(f"{_BUILT_IN}.")


def _imported() -> list[type[Algorithm]]:
    """The built-in ones first, then the newest."""
    importlib.import_module(_BUILT_IN)
    kinds = [kind for kind in _defined.values() if _has(kind, "learner")]
    return [*filter(_is_built_in, kinds), *(k for k in reversed(kinds) if not _is_built_in(k))]


def known() -> list[type[Algorithm]]:
    """Every agent that is built in, imported, or installed as an entry point."""
    return list(filter(acts, _installed()))


def _installed() -> list[type[Algorithm]]:
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:  # one broken package must not stop the other agents
            warn(f"The installed agent {entry.name} failed to load ({first_line(error)}).")
    return _imported()


def find(name: str, module: str | None = None) -> type[Algorithm] | None:
    """By its class's name, in any letter case. `module` only decides among namesakes."""
    for listing in (_imported, _installed):
        if kinds := [kind for kind in listing() if kind.__name__.lower() == name.lower()]:
            return max(kinds, key=lambda kind: (kind.__name__ == name, kind.__module__ == module))
    return None


def check_trainable(config: Any, as_helper: bool = False) -> None:
    if not isinstance(config, Algorithm):
        offer = ", ".join(f"{kind.__name__}()" for kind in known() if _is_built_in(kind))
        raise DtjaxError(
            f"The config must be {offer} or another dtjax.Algorithm instance, not {config!r}."
        )
    kind = type(config)
    if not (_has(kind, "learner") if as_helper else acts(kind)):
        raise DtjaxError(f"{kind.__name__} must name its `learner` and its `policy` classes.")
    taken = [other.__name__.lower() for other in _imported() if _is_built_in(other)]
    if not _is_built_in(kind) and kind.__name__.lower() in taken:
        raise DtjaxError(
            f"A run of your {kind.__name__} would reopen as the built-in one; rename the class."
        )
