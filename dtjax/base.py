"""The four protocols that carry everything, and the records that pass between them.

Axis letters, used in every shape: N logged steps, B batch rows or beams, T steps of a window,
C children of a beam, H horizon, S state columns, A action columns, V bins, D model width.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, dataclass_transform

import jax
from jaxtyping import Array, Bool, Float, Int

if TYPE_CHECKING:
    from dtjax.data.spaces import Space

Key = jax.Array
Tree = Any  # a pytree of arrays
Metrics = dict[str, Array]
_Class = TypeVar("_Class")


def static(**options: Any) -> Any:
    """Marks a field of a `pytree` as hashable structure: changing it compiles anew."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[_Class]) -> type[_Class]:
    """A frozen dataclass that JAX can trace. Flax's is not used, as exports run without Flax."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


class Params(NamedTuple):
    """A learner's weights."""

    trained: Tree
    held: Tree = None  # takes no gradient: target networks, or a finished critic


class Learner(Protocol):
    """What the training loop needs. A pytree whose leaves are statistics of the data."""

    def init(self, key: Key, data: Tree) -> Params: ...

    def sample(self, key: Key, data: Tree, size: int) -> Tree:
        """A batch: every leaf has `size` rows."""

    def loss(self, params: Params, batch: Tree, keys: Key | None) -> tuple[Array, Metrics]:
        """A mean over rows, each with its own key. No keys mean no dropout or noise."""

    def refresh(self, params: Params) -> Params:
        """Runs after each update, to move the held weights."""

    @property
    def row_size(self) -> int:
        """About how many activations one batch row holds per layer."""


class Policy(Protocol):
    """Acts for one episode, in raw units. A pytree, so `vmap` adds episodes, seeds and targets."""

    @property
    def observation_space(self) -> "Space": ...

    @property
    def action_space(self) -> "Space": ...

    @property
    def working_bytes(self) -> int:
        """About how much memory one decision touches; it sets how many run side by side."""

    def init(self) -> Tree: ...

    def act(
        self, state: Tree, observation: Tree, reward: Float[Array, ""], key: Key
    ) -> tuple[Array, Tree, Tree]:
        """Takes the previous step's reward (0 at first). Returns action, state and info."""


class Transition(NamedTuple):
    """What one step of an environment gives."""

    observation: Tree
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]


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

    def __hash__(self) -> int: ...

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        """Returns the state and the first observation."""

    def step(self, state: Tree, action: Array, key: Key) -> tuple[Tree, Transition]: ...


class Proposal(NamedTuple):
    """Candidate actions and what the model expects of them, in real units."""

    state: Float[Array, "B C S"]
    action: Float[Array, "B C A"]
    reward: Float[Array, "B C"]
    value: Float[Array, "B C"]  # discounted return from the next step on; an ending counts as 0
    ending: Float[Array, "B C"]  # the chance that the episode ends with this step
    log_prob: Float[Array, "B C"]  # of the action


class PlanningModel(Protocol):
    """What beam search needs. Nodes and branches are the model's own pytrees."""

    def propose(self, nodes: Tree, key: Key, children: int) -> tuple[Proposal, Tree]:
        """Draws `children` actions at each of B nodes. Returns them and their branches."""

    def advance(
        self, branches: Tree, parent: Int[Array, " B"], child: Int[Array, " B"], key: Key
    ) -> Tree:
        """The nodes that the chosen branches lead to."""
