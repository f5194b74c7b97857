"""What every agent must do, the manual's outside one included, on every kind of space."""

from typing import NamedTuple

import chex
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import dtjax
from dtjax.runtime import hardware
from dtjax.trees import take
from tests.support import TINY, policy_of

NESTED = spaces.Dict(
    z=spaces.Box(-1, 1, (2, 2)),
    a=spaces.Tuple([spaces.Discrete(20, start=1), spaces.Box(0, 1, (1,))]),
)
CAMERA = spaces.Dict(
    camera=spaces.Box(0, 255, (64, 66, 3), np.uint8), joints=spaces.Box(-1, 1, (2,))
)
MULTI = spaces.MultiDiscrete([2, 3])
MIXED = spaces.Dict(gear=spaces.Discrete(3), push=spaces.Box(-1, 1, (1,)))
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


CASES = {
    "dt": (NESTED, MULTI, {"critic": TINY["critic"].replace(steps=5)}),
    "paper": (CAMERA, BOUNDED, {}),
    "bc": (spaces.Discrete(4), spaces.Discrete(3, start=-1), {}),
    "step": (NESTED, MULTI, {}),
    "token": (spaces.Discrete(4), BOUNDED, {"critic": TINY["critic"].replace(steps=5)}),
    "critic": (NESTED, MULTI, {}),
    "outside": (NESTED, BOUNDED, {}),
    "guided-step": (NESTED, MIXED, {"critic": TINY["cautious"].replace(steps=5)}),
}


class Case(NamedTuple):
    train: object
    raw: dict
    env: object
    agent: dtjax.Agent


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """Every run of a case has two seeds, so they share their compiled programs."""
    observations, actions, options = CASES[request.param]

    def stacked(space):
        space.seed(0)
        return jax.tree.map(lambda *rows: np.stack(rows), *(space.sample() for _ in range(60)))

    raw = {"observations": stacked(observations), "actions": stacked(actions)}
    raw |= {"rewards": np.arange(60.0), "terminals": np.arange(60) % 6 == 5}

    def train(*out, seeds=(0, 1), **more):
        config = TINY[request.param]
        return dtjax.train(config, raw, *out, steps=4, log_every=2, seeds=seeds, **options, **more)

    return Case(train, raw, lambda: Noise(observations, actions), train())


def weights(agent):
    return {stage: checkpoint.weights for stage, checkpoint in agent.checkpoints.items()}


def test_it_saves_restores_and_acts(case, tmp_path):
    assert np.isfinite([row["loss"] for row in case.agent.metrics]).all() and case.agent.metrics
    restored = dtjax.restore(case.agent.save(tmp_path / "run"))
    chex.assert_trees_all_equal(weights(restored), weights(case.agent))
    assert (restored.config, restored.metrics) == (case.agent.config, case.agent.metrics)
    policies = policy_of(restored)
    assert isinstance(policies[0], dtjax.TrainedPolicy)
    assert dtjax.evaluate(policies, case.env, 2).returns.tolist() == [[5, 5]] * 2


def test_a_seed_decides_its_model_whatever_is_trained_beside_it(case):
    ours, theirs = weights(case.agent), weights(case.train(seeds=(1, 7)))
    chex.assert_trees_all_close(take(ours, 1), take(theirs, 0), atol=1e-5)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(take(ours, 0), take(ours, 1), atol=1e-2)


def test_a_run_stopped_by_its_callback_resumes_exactly(case, tmp_path):
    def fail(row):
        if (row["stage"], row["step"]) == ("agent", 2):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        case.train(tmp_path / "run", callback=fail)
    rows = []
    resumed = dtjax.resume(tmp_path / "run", case.raw, callback=rows.append)
    assert [row["step"] for row in rows] == [4, 4]
    found, expected = ((weights(a), [r["loss"] for r in a.metrics]) for a in (resumed, case.agent))
    rounding = 0 if hardware.on_cpu() else 1e-5  # a GPU adds some gradients in any order
    chex.assert_trees_all_close(found, expected, rtol=rounding, atol=rounding)


def test_its_export_acts_as_it_does(case, tmp_path):
    """`export` itself compares the two over a run of steps."""
    assert dtjax.export(policy_of(case.agent, seed=1), tmp_path / "policy") <= 1e-4
