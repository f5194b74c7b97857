"""What beam search asks of a model."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

from jaxtyping import Array, Float, Int

from dtjax.settings import Search
from dtjax.trees import Key, Tree


class Proposal(NamedTuple):
    """Candidate actions and what the model expects of them, in real units."""

    state: Float[Array, "B C S"]
    action: Float[Array, "B C A"]
    reward: Float[Array, "B C"]
    value: Float[Array, "B C"]  # discounted return from the next step on; an ending counts as 0
    ending: Float[Array, "B C"]  # the chance that the episode ends with this step
    log_prob: Float[Array, "B C"]  # of the action
    advantage: Tree = None  # [B, C], where the model knows it: the action's gain, free of luck


class PlanningModel(Protocol):
    """What beam search needs. Nodes and branches are the model's own pytrees."""

    def propose(self, nodes: Tree, key: Key, children: int) -> tuple[Proposal, Tree]:
        """Draws `children` actions at each of B nodes. Returns them and their branches."""

    def advance(
        self, branches: Tree, parent: Int[Array, " B"], child: Int[Array, " B"], key: Key
    ) -> Tree:
        """The nodes that the chosen branches lead to."""


@runtime_checkable
class SamplingModel(PlanningModel, Protocol):
    """A model whose proposals follow a search's `temperature`, `top_k` and `cutoff`."""

    def sampling_as(self, search: Search) -> Self: ...
