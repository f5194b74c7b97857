"""What every agent must do, on every kind of space."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import dtjax
from tests.support import TINY, policy_of

NESTED = spaces.Dict(
    z=spaces.Box(-1, 1, (2, 2)),
    a=spaces.Tuple([spaces.Discrete(20, start=1), spaces.Box(0, 1, (1,))]),
)
CAMERA = spaces.Dict(
    camera=spaces.Box(0, 255, (64, 66, 3), np.uint8), joints=spaces.Box(-1, 1, (2,))
)
MULTI = spaces.MultiDiscrete([2, 3])
BOUNDED = spaces.Box(np.float32([0, -3]), np.float32([5, -1]))


class Noise(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 5, False, {}


@pytest.mark.parametrize(
    ("name", "observations", "actions", "critic"),
    [
        ("dt", NESTED, MULTI, True),
        ("paper", CAMERA, BOUNDED, False),
        ("bc", spaces.Discrete(4), spaces.Discrete(3, start=-1), False),
        ("step", NESTED, MULTI, False),
        ("token", spaces.Discrete(4), BOUNDED, True),
    ],
)
def test_train_save_restore_and_act(name, observations, actions, critic, tmp_path):
    def stacked(space):
        space.seed(0)
        return jax.tree.map(lambda *rows: np.stack(rows), *(space.sample() for _ in range(60)))

    raw = {"observations": stacked(observations), "actions": stacked(actions)}
    raw |= {"rewards": np.arange(60.0), "terminals": np.arange(60) % 6 == 5}
    rows, critic = [], critic and dtjax.Critic(width=16, steps=5, batch_size=8)
    dtjax.train(TINY[name], raw, tmp_path / "run", steps=3, critic=critic, callback=rows.append)
    assert rows and np.isfinite([row["loss"] for row in rows]).all()
    result = dtjax.evaluate(
        policy_of(dtjax.restore(tmp_path / "run")), lambda: Noise(observations, actions), 2
    )
    assert result.returns.tolist() == [5, 5]
