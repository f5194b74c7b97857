import chex
import jax
import numpy as np
import pytest

import dtjax
from dtjax.agents.tt.model_fit import prediction_errors
from dtjax.trees import take
from tests.support import TINY, random_agent


def drifting(seed=0, shift=0.0, gain=0.2):
    """A point moved by actions near -1 or 1, never between."""
    rng, episodes = np.random.default_rng(seed), []
    for _ in range(60):
        actions = rng.choice([-1, 1], (20, 1)) + 0.05 * rng.normal(size=(20, 1))
        states = shift + rng.normal() + gain * np.cumsum(np.vstack([[0], actions]), axis=0)
        episodes.append(
            {"observations": states, "actions": actions, "rewards": -np.abs(states[1:, 0])}
        )
    return dtjax.load(episodes)


@pytest.fixture(scope="module")
def agent():
    return dtjax.train(
        TINY["step"].replace(steps=1000, bins=60, learning_rate=1e-2, batch_size=16), drifting()
    )


def test_predictions_beat_nothing_changes_at_every_horizon(agent):
    model, baseline = prediction_errors(agent, drifting(1), horizon=10, starts=64)
    assert (model < 0.7 * baseline).all()


def test_two_action_modes_stay_apart(agent):
    actions = dtjax.imagine(agent, drifting(1), horizon=5, samples=100).actions
    assert np.mean(np.abs(actions) > 0.7) > 0.9 and 0.3 < np.mean(actions > 0) < 0.7


def test_a_given_history_equals_the_logged_one(agent):
    data = drifting(1)
    given = {
        "observations": data.observations.vector[20:23],
        "actions": data.actions[20:22],
        "rewards": data.rewards[20:22],
    }
    options = {"horizon": 5, "samples": 100}
    chex.assert_trees_all_equal(
        dtjax.imagine(agent, given, **options),
        dtjax.imagine(agent, data, episode=1, step=2, **options),
    )


def test_likelihood_falls_outside_the_data(agent):
    usual, *others = (
        dtjax.log_likelihood(agent, d).per_episode
        for d in (drifting(1), drifting(1, gain=-0.2), drifting(1, shift=30))
    )
    assert all(other.max() < np.median(usual) for other in others)


@pytest.mark.parametrize("level", ["step", "token"])
def test_likelihood_in_windows_equals_one_long_pass(agents, data, level):
    learner = agents[level].learner
    whole = jax.jit(learner.log_probs)(
        agents[level].policy().params, learner.batch(take(learner.steps(data), np.arange(80)[None]))
    )
    found = dtjax.log_likelihood(agents[level], data).per_step[:80]
    np.testing.assert_allclose(found, (whole.state + whole.action + whole.reward)[0], atol=1e-3)


def test_only_tt_imagines(agents, data):
    with pytest.raises(dtjax.DtjaxError, match="needs a TT run"):
        dtjax.imagine(agents["dt"], data)


def test_a_simulator_scores_rules_as_the_true_process_does(agent):
    data, rules = drifting(1), {"towards": lambda x: -np.sign(x), "right": np.ones_like}
    world, found = dtjax.simulator(agent, data), {}
    for name, rule in rules.items():
        states, truth = data.observations.vector[data.ends - data.lengths], 0
        for _ in range(20):
            states = states + 0.2 * rule(states)
            truth -= np.abs(states).mean()
        found[name] = dtjax.evaluate(rule, world, 100, progress=False).mean.value, truth
    assert found["towards"][0] == pytest.approx(found["towards"][1], abs=6)
    assert found["right"][0] == pytest.approx(found["right"][1], rel=0.35)


def test_a_simulator_is_compiled_with_a_policy_and_takes_words():
    rng = np.random.default_rng(0)
    seen = {"mode": rng.choice(["day", "night"], 90), "level": rng.normal(size=90)}
    log = {"observations": seen, "actions": rng.choice(["up", "down"], 90), "rewards": np.ones(90)}
    data = dtjax.load(log)
    world = dtjax.simulator(random_agent(TINY["step"], data), data, max_steps=5)
    result = dtjax.evaluate(random_agent(TINY["bc"], data).policy(), world, 24)
    assert result.backend == "jax" and result.terminated.any() and result.lengths.max() > 1
    np.testing.assert_array_equal(result.returns, result.lengths)
