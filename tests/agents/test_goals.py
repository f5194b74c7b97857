import dataclasses

import numpy as np
import pytest

import dtjax
from dtjax.agents.tt.imagine import logged_past, world_model
from dtjax.cli import main
from tests.support import TINY, arrays, flags, random_agent

GOALS = TINY["step"].replace(goals=True)


def test_a_critic_ranks_the_beams_of_a_goal_model(data):
    planner, critic = random_agent(GOALS, data), random_agent(TINY["critic"], data)
    learners = {"critic": critic.learner, "agent": planner.learner}
    checkpoints = planner.checkpoints | {"critic": critic.checkpoints["agent"]}
    agent = dtjax.Agent(dataclasses.replace(planner.run, learners=learners), checkpoints)
    policy = agent.policy(goal=[1, 2, 3], beam_width=4, horizon=1)
    actor = dtjax.Actor(policy)
    action = actor.act(np.ones(3))
    learner, weights = policy.params.helpers["critic"]
    worth = learner.worth(weights, "supported", np.ones(3), action)
    assert actor.plan.scores == pytest.approx(float(worth), abs=1e-4)
    assert agent.policy(goal=[1, 2, 3], critic=False).options.imitate


def test_a_logged_step_is_imagined_towards_where_its_episode_ended(data):
    agent, vectors = random_agent(GOALS, data), data.observations.vector
    past = logged_past(world_model(agent), data, np.array([0, 11, 12]))
    np.testing.assert_array_equal(past.goal, vectors[[11, 11, 18]])
    usual, same, other = (
        dtjax.imagine(agent, data, horizon=2, samples=4, goal=goal).rewards
        for goal in (None, vectors[11], -9 * vectors[11])
    )
    np.testing.assert_array_equal(usual, same)
    assert not np.allclose(usual, other)
    best_ending = vectors[data.ends[data.returns.argmax()] - 1]
    assert agent.learner.example_options() == {"goal": best_ending.tolist()}
    with pytest.raises(dtjax.DtjaxError, match="needs a goal of 3"):
        agent.policy()


@pytest.mark.slow
def test_a_goal_run_is_monitored_imagined_and_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **arrays([10] * 24))
    train = (
        "train tt data.npz --out run --env Pendulum-v1 --goals --eval-every 20 --eval-episodes 1"
    )
    assert main([*train.split(), *flags(TINY["step"])]) == 0
    assert np.isfinite(dtjax.restore("run").metrics[-1]["return"])
    assert main(["imagine", "run", "--horizon", "3"]) == 0
    page = dtjax.report("run", episodes=1).read_text()
    assert "TT, goal [" in page and "not evaluated" not in page and "Planning" in page
