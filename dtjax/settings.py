"""Every setting, as plain frozen data. JAX is not imported, so the command line starts quickly."""

import dataclasses
import math
from typing import Any, ClassVar, Literal, Self

from dtjax.errors import DtjaxError

_FRACTIONS = {"averaging", "dropout", "held_out", "cutoff"}  # in [0, 1)
_RATES = {"discount", "expectile", "target_rate"}  # in (0, 1]
_MAY_BE_ZERO = {"weight_decay", "warmup", "top_k", "temperature", "critic_weight"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks its numbers, which are positive unless listed above."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            options = getattr(field.type, "__args__", ())
            if options and isinstance(options[0], str):
                fits, wanted = value in options, f"one of {', '.join(options)}"
            elif field.type not in (int, float):
                continue
            elif not isinstance(value, (int, field.type)) or not math.isfinite(value):
                fits = False
                wanted = "a whole number" if field.type is int else "a finite number"
            elif name in _FRACTIONS:
                fits, wanted = 0 <= value < 1, "at least 0 and below 1"
            elif name in _RATES:
                fits, wanted = 0 < value <= 1, "above 0 and at most 1"
            elif name in _MAY_BE_ZERO:
                fits, wanted = value >= 0, "at least 0"
            else:
                fits, wanted = value > 0, "above 0"
            if not fits:
                raise DtjaxError(f"The setting {name} must be {wanted}, not {value!r}.")

    def replace(self, **changes: Any) -> Self:
        known = [field.name for field in dataclasses.fields(self)]
        if unknown := set(changes) - set(known):
            raise DtjaxError(
                f"{type(self).__name__} has no setting {min(unknown)}; use {', '.join(known)}."
            )
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training(Settings):
    """AdamW with a linear warm-up, then a cosine decay to zero or a constant rate."""

    steps: int = 25_000
    batch_size: int = 32
    learning_rate: float = 2e-3
    warmup: int = 200  # steps; under the cosine schedule, at most a tenth of the run
    schedule: Literal["cosine", "constant"] = "cosine"
    averaging: float = 0.2  # the share of its steps that an unfinished run's model averages over
    weight_decay: float = 1e-2
    clip: float = 1.0  # the largest gradient norm
    held_out: float = 0.02  # the share of episodes kept for the held-out loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(Training):
    """A transformer, and how it is trained."""

    layers: int = 2
    heads: int = 1
    width: int = 64
    context: int = 10  # steps in a training window
    activation: Literal["relu", "gelu", "gelu_erf"] = "relu"
    dropout: float = 0.0
    precision: Literal["float32", "bfloat16"] = "float32"  # of matrix products

    _PAPER: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise DtjaxError(f"The width {self.width} must be a multiple of heads {self.heads}.")

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes and settings."""
        return cls(**cls._PAPER).replace(**changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DT(Architecture):
    """The Decision Transformer."""

    positions: Literal["relative", "table"] = "relative"  # "table": one embedding per timestep
    squash: bool = False  # tanh on continuous actions; otherwise they are clipped
    predict_return: bool = True  # also learn what return to ask for in each state
    expectile: float = 0.99  # of that prediction
    critic_weight: float = 1.0  # of the Q term in the action loss, when there is a critic

    _PAPER: ClassVar[dict[str, Any]] = {
        "layers": 3, "width": 128, "context": 20, "dropout": 0.1, "positions": "table",
        "squash": True, "predict_return": False, "steps": 100_000, "learning_rate": 1e-4,
        "warmup": 10_000, "schedule": "constant", "weight_decay": 1e-4, "clip": 0.25,
        "batch_size": 64, "averaging": 0.0,
    }  # fmt: skip

    @property
    def predicts_return(self) -> bool:
        return self.predict_return and not isinstance(self, BC)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BC(DT):
    """Behaviour cloning: the Decision Transformer without the return."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Settings):
    """How the Trajectory Transformer plans."""

    beam_width: int = 16
    horizon: int = 15
    children: int = 2  # actions drawn per beam and step
    discount: float = 0.99
    temperature: float = 1.0  # of actions; 0 takes the likeliest
    top_k: int = 0  # draw actions only from the k likeliest bins; 0 for all
    cutoff: float = 0.0  # never draw from the least likely bins that hold this much mass
    replan_every: int = 1  # steps of a plan that are executed before planning again

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replan_every > self.horizon:
            raise DtjaxError(
                f"A plan of horizon {self.horizon} cannot last {self.replan_every} steps; "
                "lower replan_every."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TT(Architecture):
    """The Trajectory Transformer."""

    level: Literal["step", "token"] = "step"  # the transformer runs once per step, or per token
    band: int = 4  # steps that one attention layer sees
    head_width: int = 256  # of the step-level network's head
    bins: int = 100
    binning: Literal["quantile", "uniform"] = "quantile"
    discount: float = 0.997  # of the value token; at 0.99, plans trade a later fall for speed
    action_weight: float = 5.0  # of action tokens in the loss
    goals: bool = False  # condition on a goal, learned by hindsight
    heads: int = 4
    width: int = 128
    learning_rate: float = 3e-3
    steps: int = 16_000

    _PAPER: ClassVar[dict[str, Any]] = {
        "level": "token", "layers": 4, "band": 3, "activation": "gelu", "dropout": 0.1,
        "discount": 0.99, "batch_size": 256, "learning_rate": 6e-4,
        "weight_decay": 0.1, "steps": 200_000, "averaging": 0.0,
    }  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context < self.reach:
            raise DtjaxError(
                f"With {self.layers} layers and a band of {self.band}, the model sees "
                f"{self.reach} steps; raise context to that, so that training covers planning."
            )

    @property
    def reach(self) -> int:
        """How many steps can influence one output."""
        return self.layers * (self.band - 1) + 2  # a step also reads the reward before it

    @property
    def search(self) -> Search:
        """The default search; for the token-level network, the published one.

        Its discount is at most 0.99, or arriving a step sooner would gain less than the model errs.
        """
        published = {"beam_width": 128, "cutoff": 0.6} if self.level == "token" else {}
        return Search(discount=min(self.discount, Search.discount)).replace(**published)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Critic(Training):
    """Q-functions with their own policy, trained before the agent that they guide."""

    width: int = 256
    discount: float = 0.99
    short_backup: int = 3  # logged steps in a target of the improved Q
    long_backup: int = 10  # and of the supported Q
    expectile: float = 0.9  # of the supported Q
    cloning: float = 0.03  # the pull of the policy towards logged actions
    target_rate: float = 0.01
    steps: int = 50_000
    batch_size: int = 256
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    clip: float = 1e6  # in effect none, as it would couple the separate networks


AGENTS: dict[str, type[DT] | type[TT]] = {"dt": DT, "bc": BC, "tt": TT}
