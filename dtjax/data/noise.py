"""Random data of given spaces, for work that depends only on shapes."""

from typing import Any

import numpy as np

from dtjax.data.fields import Field
from dtjax.data.spaces import Flat, Space
from dtjax.data.trajectories import Trajectories


def box(size: int) -> Space:
    return Space((Field((), "box", (size,)),))


def noise(
    observations: Space, actions: Space, episodes: int = 4, length: int = 1000
) -> Trajectories:
    rng, steps = np.random.default_rng(0), episodes * length

    def flat(space: Space) -> Any:
        pairs = zip(space.fields, space.zeros((steps,)), strict=True)
        images = tuple(field.channels_last(leaf) for field, leaf in pairs if field.kind == "image")
        draws = rng.random((steps, space.columns), np.float32)
        choices = np.array(space.choices, np.float32)
        return Flat(np.where(choices > 0, np.floor(draws * choices), 2 * draws - 1), images)

    rewards = rng.random(steps, np.float32)
    ends = (np.full(episodes, length), np.ones(episodes, bool))
    return Trajectories(
        flat(observations), flat(actions).vector, rewards, *ends, observations, actions
    )
