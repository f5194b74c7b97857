"""Returns-to-go over flat arrays of many episodes."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from dtjax.data.trajectories import Trajectories
from dtjax.runtime import kernels


@jax.jit
def returns_to_go(
    rewards: Float[ArrayLike, " N"], ends: Bool[ArrayLike, " N"], discount: float = 1.0
) -> Float[Array, " N"]:
    """The discounted sum of rewards from each step, inclusive, to its episode's end."""
    carried = jnp.where(jnp.asarray(ends, bool), 0, jnp.float32(discount))
    return kernels.sums_from_end(jnp.asarray(rewards, jnp.float32), carried)


def values_after(data: Trajectories, discount: float) -> np.ndarray:
    """The discounted return from the next step on: 0 after a termination.

    A timeout is not an end of the task. There the episode is taken to go on at the mean reward
    of its last 1 / (1 - discount) steps, or of its second half if that is shorter. So values
    near a time limit do not sink to zero.
    """
    last = data.ends - 1
    tail = np.zeros(data.episodes)
    if discount < 1:
        recent = np.minimum((data.lengths + 1) // 2, round(1 / (1 - discount)))
        earned = np.concatenate([[0], np.cumsum(data.rewards, dtype=np.float64)])
        rate = (earned[data.ends] - earned[data.ends - recent]) / recent
        tail = np.where(data.terminated, 0, rate / (1 - discount))
    following = np.roll(data.rewards, -1)
    following[last] = tail
    return np.asarray(returns_to_go(following, data.is_last(), discount))
