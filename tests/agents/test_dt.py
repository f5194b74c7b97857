import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dtjax
from dtjax.console import DtjaxWarning
from dtjax.runtime.numerics import exactly
from dtjax.trees import take
from tests.support import TINY, arrays, play, random_agent


@pytest.mark.parametrize("name", ["dt", "bc", "paper"])
def test_replaying_an_episode_builds_the_training_inputs(agents, data, name):
    agent = agents[name]
    policy = agent.policy(**{} if name == "bc" else {"target_return": data.returns[0]})
    learner, steps, history = agent.learner, agent.learner.steps(data), policy.init()
    observe, predict = map(jax.jit, map(exactly, (policy.observe, learner.predict)))
    choose = jax.jit(exactly(type(policy).choose))
    for t in range(12):
        history = observe(history, data.observations.vector[t], data.rewards[t - 1] * (t > 0))
        if name != "bc":
            assert history.returns[-1] == pytest.approx(steps.outcome[t], abs=1e-5)
        trained = predict(policy.params, take(steps, np.arange(t - 3, t + 1)[None])).outputs[0, -1]
        acted = choose(policy, history, data.observations.vector[t], None)[0]
        np.testing.assert_allclose(acted, learner.head.likeliest(trained), atol=1e-5)
        history = policy.record(history, data.actions[t])


def test_garbage_before_an_episode_changes_no_output_or_gradient(agents, data):
    learner, params = agents["dt"].learner, agents["dt"].policy().params
    window = take(learner.steps(data), np.arange(10, 14)[None])  # episode 1 begins at row 12

    def spoil(rows):
        return jnp.asarray(rows).at[:, :2].set(1e3) if rows.dtype == np.float32 else rows

    def outputs(trained, batch):
        return jnp.sin(learner.predict(params._replace(trained=trained), batch)[0][:, 2:]).sum()

    both = jax.jit(jax.value_and_grad(outputs))
    chex.assert_trees_all_close(
        both(params.trained, window), both(params.trained, jax.tree.map(spoil, window)), atol=1e-6
    )


def test_a_steps_loss_does_not_depend_on_what_shares_its_window():
    data = dtjax.load(arrays([2, 2, 2]))
    agent = random_agent(TINY["dt"], data)
    steps, params = jax.device_put(agent.learner.steps(data)), agent.policy().params
    loss = jax.jit(lambda rows: agent.learner.loss(params, take(steps, rows), None)[0])
    together = loss(np.array([[0, 1, 2, 3]]))
    np.testing.assert_allclose(
        together, (loss(np.array([[0, 1]])) + loss(np.array([[2, 3]]))) / 2, rtol=1e-5
    )


@pytest.mark.parametrize("name", ["dt", "paper"])
def test_acting_past_the_longest_episode_stays_sane(agents, data, name):
    actions = play(dtjax.Actor(agents[name].policy()), data, 200)
    assert np.abs(actions).max() <= 2 and actions[100:].std() > 0.01


def test_asymmetric_bounds_are_reached_and_never_passed():
    raw = arrays([10] * 30)
    raw["actions"] = np.where(raw["observations"][:, :1] > 0, 4.5, -0.5)
    data = dtjax.load(raw)
    agent = dtjax.train(TINY["bc"].replace(steps=400, learning_rate=1e-2), data)
    actions = play(dtjax.Actor(agent.policy()), data, 100)
    assert -0.5 <= actions.min() < -0.45 and 4.45 < actions.max() <= 4.5


def test_the_default_target_comes_from_the_data_and_a_far_one_warns(agents, data):
    assert agents["paper"].policy().target == pytest.approx(data.returns.max())
    with pytest.warns(DtjaxWarning, match="far outside"):
        agents["dt"].policy(target_return=1e4)


def test_the_target_selects_the_behaviour():
    """Each episode repeats one action, and earns it as its reward."""
    level = np.repeat(np.linspace(0, 1, 40), 5)
    raw = arrays([5] * 40) | {"actions": level[:, None], "rewards": level}
    data = dtjax.load(raw)
    agent = dtjax.train(TINY["dt"].replace(steps=1200, learning_rate=1e-2), data)
    for target, expected in [(1.0, 0.2), (4.0, 0.8), ("best", 1), ("predicted", 0.93)]:
        action = dtjax.Actor(agent.policy(target_return=target)).act(np.zeros(3))
        assert action[0] == pytest.approx(expected, abs=0.12)


def test_guidance_extends_the_effect_of_asking_for_more(agents):
    def first_action(target, guidance):
        policy = agents["dt"].policy(target_return=target, guidance=guidance)
        return dtjax.Actor(policy).act(np.ones(3))

    deviation = float(agents["dt"].learner.statistics["return_deviation"])
    high, low = first_action(1.0, 0), first_action(1 - deviation, 0)
    assert abs(high - low) > 1e-3
    np.testing.assert_allclose(first_action(1.0, 2), high + 2 * (high - low), atol=1e-5)


def test_guidance_is_off_by_default(agents, data):
    default, off, on = (
        play(dtjax.Actor(agents["dt"].policy(**options)), data)
        for options in ({}, {"guidance": 0}, {"guidance": 3})
    )
    np.testing.assert_array_equal(default, off)
    assert not np.allclose(default, on, atol=1e-3)


def test_a_model_of_delayed_rewards_ignores_rewards(data):
    policy = random_agent(TINY["dt"], data.delayed()).policy(target_return=1.0)
    _, history, _ = jax.jit(policy.act)(policy.init(), np.zeros(3), 0.5, None)
    assert history.returns[-1] == 1


@pytest.mark.slow
@pytest.mark.optimised
def test_dt_learns_from_pixels_alone():
    """Random guesses at which quarter of an image holds a dot. Only the return shows the answer."""
    rng, count = np.random.default_rng(0), 4200
    places, guesses = rng.integers(8, size=(2, count)), rng.integers(4, size=count)
    images = np.zeros((count, 8, 8, 3), np.uint8)
    quarter = 2 * (places[0] // 4) + places[1] // 4
    images[np.arange(count), *places] = 255
    raw = {"observations": images, "actions": guesses, "rewards": 1.0 * (guesses == quarter)}
    logged = {name: rows[200:] for name, rows in (raw | {"terminals": np.ones(count)}).items()}
    agent = dtjax.train(dtjax.DT(width=32, context=1, steps=1000), logged)
    actions = dtjax.Actor(agent.policy(), num_envs=200).act(images[:200])
    assert np.mean(actions == quarter[:200]) > 0.95


@pytest.mark.slow
@pytest.mark.optimised
def test_default_dt_keeps_up_with_a_log_of_one_expert(reference):
    data = dtjax.load(reference / "stable-baselines/expert_pendulum.npz", env="Pendulum-v1")
    result = dtjax.evaluate(dtjax.train(dtjax.DT(), data).policy(), data.task)
    assert result.mean.high > 1.05 * data.returns.mean()
