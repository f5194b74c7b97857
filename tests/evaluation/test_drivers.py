import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dtjax
from dtjax.envs.adapters import AsGymnasium, Snapshot
from dtjax.evaluation.compiled import Program
from dtjax.runtime import hardware
from tests.support import Compilations, policy_of


@dataclasses.dataclass(frozen=True)
class Drift:
    """A user's JAX environment whose episodes differ in length."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-2, 2, (1,))
    max_steps = 9

    def reset(self, key):
        state = jax.random.normal(key, (3,))
        return state, state

    def step(self, state, action, key):
        state = 0.5 * state + action + jax.random.normal(key, (3,))
        return state, dtjax.Transition(state, jnp.tanh(state[0]), jax.random.uniform(key) < 0.2)


@pytest.mark.parametrize("name", ["dt", "step", "token"])
def test_both_drivers_and_a_plain_loop_give_the_same_episodes(agents, name):
    policy = policy_of(agents[name])
    compiled, hosted = (
        dtjax.evaluate(policy, Drift(), 40, seed=7, backend=b) for b in ("jax", "gymnasium")
    )
    assert len(set(compiled.lengths)) > 3 and 0 < compiled.terminated.sum() < 40
    np.testing.assert_array_equal(compiled.lengths, hosted.lengths)
    np.testing.assert_array_equal(compiled.terminated, hosted.terminated)
    np.testing.assert_allclose(compiled.returns, hosted.returns, atol=1e-3)

    actor, env = dtjax.Actor(policy, seed=7), AsGymnasium(Drift())
    for episode in range(5):
        observation, reward, over, total = env.reset(seed=7 + episode)[0], 0, False, 0
        actor.reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(actor.act(observation, reward))
            over, total = terminated or truncated, total + reward
        assert total == pytest.approx(hosted.returns[episode], abs=1e-3)


@pytest.mark.parametrize("backend", ["jax", "gymnasium"])
@pytest.mark.optimised
def test_an_episode_depends_only_on_its_seed(agents, backend):
    """Bit for bit, as a chaotic simulator would blow up any rounding."""
    policy = agents["dt"].policy()
    many = dtjax.evaluate(policy, Drift(), 70, backend=backend).returns
    few = dtjax.evaluate(policy, Drift(), 3, seed=50, backend=backend, batch_size=1).returns
    np.testing.assert_array_equal(few, many[50:53])


@pytest.mark.optimised
def test_neither_its_slot_nor_its_core_changes_an_episodes_physics(agents, monkeypatch):
    policy = agents["dt"].policy()
    monkeypatch.setattr(hardware, "cores", lambda: 1)
    alone = dtjax.evaluate(policy, "Pendulum-v1", 32).returns
    monkeypatch.setattr(hardware, "cores", lambda: 3)
    shared = dtjax.evaluate(policy, "Pendulum-v1", 70, seed=8).returns
    np.testing.assert_array_equal(shared[:24], alone[8:])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="cores are the workers")
def test_no_more_searches_run_at_once_than_fit_in_memory(agents, monkeypatch):
    policy = agents["step"].policy(beam_width=2000, horizon=1)
    monkeypatch.setattr(hardware, "cores", lambda: 4)
    assert dtjax.Actor(policy, num_envs=4).team.cores == 4
    monkeypatch.setattr(hardware, "device_memory", lambda: 5 * policy.working_bytes)
    assert dtjax.Actor(policy, num_envs=4).team.cores == 2
    made = []
    dtjax.evaluate(policy, lambda: made.append(1) or AsGymnasium(Drift()), 8)
    assert len(made) == 2


def test_the_compiled_loop_has_no_callback_and_compiles_once(agents):
    policies = [agents["dt"].policy(target_return=target) for target in (0.0, 1.0)]
    with Compilations() as first:
        before = dtjax.evaluate(policies[0], Drift(), 13)
    with Compilations() as second:
        after = dtjax.evaluate(policies[1], Drift(), 13, seed=0)
    assert (first.count, second.count) == (1, 0)
    together = dtjax.evaluate(policies, Drift(), 13)
    np.testing.assert_allclose(together.returns, [before.returns, after.returns], atol=1e-5)
    assert not np.allclose(before.returns, after.returns, atol=1e-3)

    planner = jax.tree.map(lambda leaf: np.asarray(leaf)[None], policy_of(agents["step"]))
    text = (
        jax.jit(Program(Snapshot.of(Drift())))
        .lower(planner, np.arange(4, dtype=np.uint32))
        .as_text()
    )
    assert "stablehlo.while" in text and "callback" not in text


def test_the_wrong_environment_names_both_spaces(agents):
    with pytest.raises(
        dtjax.DtjaxError, match=r"Box\(3,\).*Box\(1,\).*CartPole.*Box\(4,\).*Discrete\(2\)"
    ):
        dtjax.evaluate(agents["dt"].policy(), "CartPole-v1")


def test_an_environments_error_reaches_the_caller(agents):
    def broken():
        return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda _: np.nan)

    with pytest.raises(dtjax.DtjaxError, match="NaN"):
        dtjax.evaluate(agents["dt"].policy(), broken, 40)
