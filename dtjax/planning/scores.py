"""What a beam is worth. A score rewrites a proposal's reward, value or ending, so they chain."""

from collections.abc import Callable

import jax.numpy as jnp

from dtjax.planning.model import Proposal

Score = Callable[[Proposal], Proposal]


def expected_return(proposal: Proposal) -> Proposal:
    """The model's own rewards and value."""
    return proposal


def likelihood(proposal: Proposal) -> Proposal:
    """Imitation: beams rank by how likely their actions are. Ending early earns no discount."""
    nothing = jnp.zeros_like(proposal.value)
    return proposal._replace(reward=proposal.log_prob, value=nothing, ending=nothing)
