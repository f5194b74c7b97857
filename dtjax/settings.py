"""Settings as frozen, checked data. JAX is not imported, so the command line starts quickly."""

import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from dtjax.errors import DtjaxError


@dataclasses.dataclass(frozen=True)
class Range:
    """Annotates a numeric setting with the values that it may take."""

    wanted: str
    holds: Callable[[float], bool]


POSITIVE = Range("above 0", lambda value: value > 0)
RATE = Range("above 0 and at most 1", lambda value: 0 < value <= 1)
_NOT_NEGATIVE = Range("at least 0", lambda value: value >= 0)
Count = Annotated[int, POSITIVE]
Whole = Annotated[int, _NOT_NEGATIVE]
Positive = Annotated[float, POSITIVE]
NotNegative = Annotated[float, _NOT_NEGATIVE]
Fraction = Annotated[float, Range("at least 0 and below 1", lambda value: 0 <= value < 1)]
Rate = Annotated[float, RATE]

# Marks for `Annotated`.
TUNABLE = "may differ from the run that training starts from"
SWEPT = "the command line takes several values, and tries each"
PYTHON_ONLY = "the command line has no such option"


@functools.cache
def _hints(settings: Any) -> dict[str, Any]:
    return typing.get_type_hints(settings, include_extras=True)


def declared(settings: Any) -> dict[str, tuple[Any, tuple[Any, ...]]]:
    """Each field's type, and what it is annotated with."""
    hints, found = _hints(settings), {}
    for field in dataclasses.fields(settings):
        hint = hints[field.name]
        kind, *marks = typing.get_args(hint) if typing.get_origin(hint) is Annotated else [hint]
        found[field.name] = kind, tuple(marks)
    return found


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks each field against its annotation. A subclass that adds one is a dataclass too."""

    def __post_init__(self) -> None:
        own = vars(type(self))
        forgotten = "__dataclass_fields__" not in own and any(
            "ClassVar" not in str(hint) for hint in type(self).__annotations__.values()
        )
        if forgotten:
            raise DtjaxError(
                f"{type(self).__name__} declares settings; decorate it with "
                "@dataclasses.dataclass(frozen=True, kw_only=True)."
            )
        for name, (kind, marks) in declared(type(self)).items():
            value = _plain(getattr(self, name))
            if kind is int and isinstance(value, float) and value.is_integer():  # such as 1e5
                value = int(value)
            if wanted := _unmet(value, kind, marks):
                raise DtjaxError(f"The setting {name} must be {wanted}, not {value!r}.")
            object.__setattr__(self, name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values."""
        known = declared(type(self))
        if unknown := set(changes) - set(known):
            raise DtjaxError(
                f"{type(self).__name__} has no setting {min(unknown)}; use {', '.join(known)}."
            )
        return dataclasses.replace(self, **changes)


def _plain(value: Any) -> Any:
    """Python's numbers for NumPy's and tuples for lists, so that settings hash and store."""
    if isinstance(value, (list, tuple)):
        return tuple(map(_plain, value))
    return value.item() if getattr(value, "shape", None) == () else value


def _unmet(value: Any, kind: Any, marks: tuple[Any, ...]) -> str | None:
    """What a value should be, if it is not."""
    options = typing.get_args(kind)
    if typing.get_origin(kind) in (typing.Union, types.UnionType) and options[1:] == (type(None),):
        return None if value is None else _unmet(value, options[0], marks)
    if typing.get_origin(kind) is Literal and value not in options:
        return f"one of {', '.join(map(str, options))}"
    if kind is int and not isinstance(value, int):
        return "a whole number"
    if kind is float and not (isinstance(value, numbers.Real) and math.isfinite(value)):
        return "a finite number"
    return next((m.wanted for m in marks if isinstance(m, Range) and not m.holds(value)), None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training(Settings):
    """AdamW with a linear warm-up, then a cosine decay to zero or a constant rate.

    Attributes:
        steps: The number of updates; by default fewer for a smaller log.
        batch_size: Windows per update.
        learning_rate: The largest that the schedule reaches.
        warmup: In steps; under the cosine schedule, at most a tenth of the run.
        schedule: Of the learning rate, after the warm-up.
        averaging: The share of its steps that an unfinished run's model averages over.
        weight_decay: Of the weights whose name contains "kernel".
        clip: The largest gradient norm.
        held_out: The share of episodes kept for the held-out loss.
    """

    steps: Annotated[int | None, POSITIVE] = None
    batch_size: Count = 32
    learning_rate: Positive = 2e-3
    warmup: Whole = 200
    schedule: Literal["cosine", "constant"] = "cosine"
    averaging: Fraction = 0.2
    weight_decay: NotNegative = 1e-2
    clip: Positive = 1.0
    held_out: Fraction = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(Settings):
    """A transformer.

    Attributes:
        layers: Transformer blocks.
        heads: Of attention.
        width: Of each token.
        context: Steps in a training window.
        activation: Of the feed-forward layers.
        dropout: Its rate, in training.
        precision: Of the large matrix products.
    """

    layers: Count = 2
    heads: Count = 1
    width: Count = 64
    context: Count = 10
    activation: Literal["relu", "gelu", "gelu_erf"] = "relu"
    dropout: Annotated[Fraction, TUNABLE] = 0.0
    precision: Annotated[Literal["float32", "bfloat16"], TUNABLE] = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise DtjaxError(f"The width {self.width} must be a multiple of heads {self.heads}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Monitoring(Settings):
    """How a run is watched and saved. None of this changes what it learns.

    Attributes:
        eval_every: Steps between evaluations in the environment; 0 for none.
        eval_episodes: In each of those.
        log_every: Steps between rows of metrics; 0 for about fifty rows, at least 10 apart.
        checkpoint_seconds: Between checkpoints.
        tensorboard: Also write the metrics for TensorBoard.
        stream: Keep the data on the host; by default only if the device is too small.
    """

    eval_every: Whole = 0
    eval_episodes: Count = 10
    log_every: Whole = 0
    checkpoint_seconds: Annotated[float | int, _NOT_NEGATIVE] = 60  # may be infinite
    tensorboard: bool = False
    stream: bool | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Episodes(Settings):
    """Which episodes an evaluation runs, and how.

    Attributes:
        episodes: For each policy.
        seed: Of the first episode; the others count on from it.
        backend: "jax" runs everything as one XLA program, and "gymnasium" steps from Python.
        batch_size: The most episodes that run at once. It changes no result.
        max_steps: Cuts episodes off. By default only an environment without a time limit is cut,
            at five times the longest logged episode and no sooner than step 1,000.
    """

    episodes: Count = 100
    seed: Whole = 0
    backend: Literal["auto", "jax", "gymnasium"] = "auto"
    batch_size: Annotated[int | None, POSITIVE] = None
    max_steps: Annotated[int | None, POSITIVE] = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Settings):
    """How to plan.

    Attributes:
        beam_width: Futures kept.
        horizon: Steps ahead.
        children: Actions drawn per beam and step.
        discount: Of rewards within the horizon.
        temperature: Of actions; 0 takes the likeliest.
        top_k: Draw actions only from the k likeliest bins; 0 for all.
        cutoff: Never draw from the least likely bins that hold this much mass.
        replan_every: Steps of a plan that are executed before planning again.
    """

    beam_width: Annotated[Count, SWEPT] = 16
    horizon: Annotated[Count, SWEPT] = 15
    children: Count = 2
    discount: Rate = 0.99
    temperature: NotNegative = 1.0
    top_k: Whole = 0
    cutoff: Fraction = 0.0
    replan_every: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replan_every > self.horizon:
            raise DtjaxError(
                f"A plan of horizon {self.horizon} cannot last {self.replan_every} steps; "
                "lower replan_every."
            )
