from concurrent.futures import ThreadPoolExecutor

import chex
import jax
import numpy as np
import pytest

import dtjax
from dtjax.evaluation.step import blank, decide
from dtjax.runtime import hardware
from tests.support import Compilations, play, policy_of

names = pytest.mark.parametrize("name", ["paper", "step"])


@names
def test_the_same_input_gives_the_same_action_and_history_counts(agents, data, name):
    first, second = (dtjax.Actor(policy_of(agents[name])) for _ in range(2))
    actions, forgetful = play(first, data), []
    np.testing.assert_array_equal(actions, play(second, data))
    for t in range(12):
        second.reset()
        forgetful.append(second.act(data.observations.vector[t]))
    assert not np.allclose(actions, forgetful, atol=1e-3)


@names
@pytest.mark.optimised
def test_tuned_compiler_options_change_nothing_but_rounding(agents, data, name):
    policy = policy_of(agents[name])
    (state, inputs), plain = blank(policy, ()), []
    for t, reward in enumerate(np.append(0, data.rewards[:11]).astype(np.float32)):
        given = inputs._replace(observation=[data.observations.vector[t]], reward=reward, step=t)
        action, state, _ = jax.jit(decide)(policy, state, given)
        plain.append(action)
    np.testing.assert_allclose(play(dtjax.Actor(policy), data), plain, atol=1e-5)


def test_reusing_buffers_and_bad_input_leave_the_history_intact(agents, data):
    expected = play(dtjax.Actor(agents["dt"].policy()), data)
    actor, buffer = dtjax.Actor(agents["dt"].policy()), np.zeros(3, np.float32)
    for t, reward in enumerate(np.append(0, data.rewards[:11])):
        for bad, message in [
            (([0, np.nan, 0], 0), "observation holds NaN"),
            ((np.zeros(4), 0), r"shape \(4,\); pass numbers of shape \(3,\)"),
            (("left", 0), "not numeric"),
            ((buffer, np.inf), "reward holds NaN or infinity"),
        ]:
            with pytest.raises(dtjax.DtjaxError, match=message):
                actor.act(*bad)
        buffer[:] = data.observations.vector[t]
        action = actor.act(buffer, reward)
        np.testing.assert_array_equal(action, expected[t])
        buffer[:], action[:] = 1e6, 1e6


def test_each_of_many_environments_resets_on_its_own(agents, data):
    policy, vectors = agents["dt"].policy(), data.observations.vector
    many = dtjax.Actor(policy, num_envs=2)
    kept = dtjax.Actor(policy)
    renewed = dtjax.Actor(policy)
    for t in range(6):
        if t == 3:
            many.reset([False, True])
            renewed.reset()
        expected = [kept.act(vectors[t], 1), renewed.act(vectors[t + 9], 2)]
        np.testing.assert_allclose(many.act(vectors[[t, t + 9]], [1, 2]), expected, atol=1e-5)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="cores are the devices")
def test_sharing_environments_among_cores_changes_no_plan(agents, data, monkeypatch):
    pinned = jax.device_put(np.float32([1, -2, 3]), jax.devices()[0])
    policy = policy_of(agents["step"], score=lambda p: p._replace(value=p.state @ pinned))
    alone = dtjax.Actor(policy, num_envs=6)
    monkeypatch.setattr(hardware, "cores", lambda: 4)
    monkeypatch.setattr("dtjax.runtime.team._LEAST_BYTES", 1)
    shared = dtjax.Actor(policy, num_envs=6)
    assert (alone.team.cores, shared.team.cores) == (1, 3)
    for t, rows in enumerate(data.observations.vector[:24].reshape(4, 6, 3)):
        np.testing.assert_allclose(shared.act(rows, 1), alone.act(rows, 1), atol=1e-5)
        chex.assert_trees_all_close(shared.plan, alone.plan, atol=1e-4)
        for actor in (alone, shared):
            actor.reset([t])


@names
def test_after_warm_up_nothing_compiles_and_no_arrays_pile_up(agents, data, name):
    actor = dtjax.Actor(policy_of(agents[name])).warm_up()
    with Compilations() as compilations:
        play(actor, data)
        alive = len(jax.live_arrays())
        for step in range(500):
            actor.act([0.0, 1, 2] if step % 2 else np.ones(3), step)
            if step % 100 == 0:
                actor.reset()
    assert compilations.count == 0 and len(jax.live_arrays()) <= alive


def test_whole_numbers_that_may_be_a_mask_are_refused(agents):
    actor = dtjax.Actor(agents["dt"].policy(), num_envs=4)
    for ambiguous in (np.array([0, 0, 0, 1]), [1, 1, 1, 1]):
        with pytest.raises(dtjax.DtjaxError, match="indices or a mask"):
            actor.reset(ambiguous)
    for which, steps in [(np.array([0, 0, 0, 1], bool), [1, 1, 1, 0]), ((0, 1), [0, 0, 1, 1])]:
        actor.reset()
        actor.act(np.zeros((4, 3)))
        actor.reset(which)
        assert actor._steps.tolist() == steps


def test_every_step_counts_from_any_thread(agents):
    actor = dtjax.Actor(agents["dt"].policy()).warm_up()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(actor.act, np.zeros((1000, 3))))
    assert actor._state.timestep == actor._steps == 1000
