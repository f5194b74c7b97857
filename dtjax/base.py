"""The protocols that carry everything, and the records that pass between them.

Axis letters, used in every shape: N logged steps, B batch rows or beams, T steps of a window,
C children of a beam, H horizon, S state columns, A action columns, V bins, D model width.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

from jaxtyping import Array, Bool, Float

from dtjax.data.scaling import Scaling
from dtjax.data.spaces import Space
from dtjax.data.trajectories import Profile, Trajectories
from dtjax.data.windows import Split, Steps
from dtjax.settings import Search
from dtjax.trees import Key, Tree

Metrics = dict[str, Array]


class Helper(NamedTuple):
    """A stage that was trained earlier in the same run."""

    learner: Any
    weights: Tree


class Params(NamedTuple):
    """What a loss or a policy reads besides its data. Only `trained` takes a gradient."""

    trained: Tree  # nested dicts of arrays
    held: Tree = None  # the same, moved by `Learner.refresh`: target networks
    helpers: Mapping[str, Helper] = {}
    recent: Mapping[str, Array] = {}  # the last update's metrics: 0 before it, empty elsewhere


class Learner(Protocol):
    """What training and run folders need. A pytree whose leaves are its statistics."""

    def __init__(self, config: Any, profile: Profile, statistics: dict[str, Tree]) -> None: ...

    @classmethod
    def fit(cls, config: Any, data: Trajectories) -> Self:
        """Measures what it must know of the data, or refuses it."""

    @property
    def config(self) -> Any:
        """Its `Algorithm`."""

    @property
    def profile(self) -> Profile: ...

    @property
    def statistics(self) -> dict[str, Tree]:
        """Named arrays, stored with the run."""

    @property
    def window(self) -> int:
        """Consecutive steps in a batch row."""

    @property
    def row_size(self) -> int:
        """About how many activations a batch row holds per layer."""

    def steps(self, data: Trajectories) -> Steps:
        """The flat arrays that `sample` draws from."""

    def inherited(self, source: Self) -> dict[str, Tree]:
        """The statistics with which to train on from the weights of `source`."""

    def init(self, key: Key, data: Split) -> Params: ...

    def sample(self, key: Key, data: Split, size: int) -> Tree:
        """A batch: every leaf has `size` rows."""

    def loss(self, params: Params, batch: Tree, keys: Key | None) -> tuple[Array, Metrics]:
        """A mean over rows, each with its own key. No keys mean no dropout or noise.

        It may be given any part of a batch. For a figure of the whole batch, return it as a
        metric and read it with `params.recent.get`.
        """

    def refresh(self, params: Params) -> Params:
        """Runs after each update, to move the held weights, or any that take no gradient."""

    def example_options(self) -> dict[str, Any]:
        """Values for the policy options that have no default, for when nobody can be asked."""

    def sweep(self, returns: Any) -> list[dict[str, Any]]:
        """Policy options for a report to compare, given the logged episodes' returns."""


class Distribution(NamedTuple):
    """What a policy might do, in real units. A part without any column is None."""

    mean: Float[Array, " C"] | None  # of each continuous column
    deviation: Float[Array, " C"] | None
    probabilities: Float[Array, " K"] | None  # of each choice of each discrete column, end to end


@runtime_checkable
class Policy(Protocol):
    """Acts for one episode, in raw units. A pytree, so `vmap` adds episodes, seeds and targets."""

    @property
    def observation_space(self) -> Space: ...

    @property
    def action_space(self) -> Space: ...

    @property
    def working_bytes(self) -> int:
        """About how much memory one decision touches; it sets how many run side by side."""

    def init(self) -> Tree:
        """The memory of an episode that has not begun."""

    def act(
        self, memory: Tree, observation: Tree, reward: Float[Array, ""], key: Key
    ) -> tuple[Array, Tree, Tree]:
        """Takes the previous step's reward (0 at first). Returns action, memory and info.

        The info is `()`, or a NamedTuple or dict of arrays, which `Actor.plan` then shows.
        A policy with `can_mask = True` also takes `mask`, and one with `amend` can be overridden.
        """


@runtime_checkable
class TrainedPolicy(Policy, Protocol):
    """A policy that knows the data that it learned from."""

    @property
    def profile(self) -> Profile: ...

    @property
    def scaling(self) -> Scaling: ...


@runtime_checkable
class Planner(Policy, Protocol):
    """A policy that searches. Its evaluations and benchmarks state the search's size and time."""

    @property
    def search(self) -> Search: ...

    @property
    def tokens_per_plan(self) -> int: ...


class Transition(NamedTuple):
    """What one step of an environment gives."""

    observation: Tree
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]


@runtime_checkable
class Environment(Protocol):
    """A pure-JAX environment, written for one episode; evaluation batches it."""

    @property
    def observation_space(self) -> Any:
        """A Gymnasium space."""

    @property
    def action_space(self) -> Any:
        """A Gymnasium space."""

    @property
    def max_steps(self) -> int: ...

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        """Returns the state and the first observation."""

    def step(self, state: Tree, action: Array, key: Key) -> tuple[Tree, Transition]: ...
