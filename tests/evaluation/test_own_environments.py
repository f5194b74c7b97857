"""The environments and baselines that users bring."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dtjax
from dtjax.console import DtjaxWarning
from tests.support import TINY, Compilations, arrays


class Pays:
    """A JAX environment that can be changed."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, seen=0.0):
        self.max_steps, self.pay, self.seen = 4, np.ones(5000, int), seen

    def reset(self, key):
        return 0, jnp.zeros(3)

    def step(self, state, action, key):
        reward = jax.jit(lambda at: jnp.asarray(self.pay)[at])(2500 + state)
        return state + 1, dtjax.Transition(jnp.full(3, self.seen), reward, False)


class Endless(gymnasium.Env):
    observation_space, action_space = Pays.observation_space, Pays.action_space

    def reset(self, seed=None, options=None):
        return np.zeros(3, np.float32), {}

    def step(self, action):
        return np.zeros(3, np.float32), float(action[0]), False, False, {}


def timed():
    return gymnasium.wrappers.TimeLimit(Endless(), 6)


@pytest.fixture(scope="module")
def policy(agents):
    return agents["critic"].policy()


@pytest.mark.parametrize("backend", ["jax", "gymnasium"])
def test_a_changed_environment_gives_its_new_result_and_an_equal_one_compiles_nothing(
    policy, backend
):
    def returns(env):
        return dtjax.evaluate(policy, env, 2, backend=backend).returns.tolist()

    env = Pays()
    assert returns(env) == [4, 4]  # of whole-number rewards
    env.pay[2501] = 3
    assert returns(env) == [6, 6]
    env.max_steps = 2
    assert returns(env) == [4, 4]
    with Compilations() as compilations:
        assert returns(Pays) == [4, 4]
    assert compilations.count == 0


def test_nan_from_a_jax_environment_is_refused():
    """A discrete action would hide it."""

    class Blind(dtjax.Pytree):
        observation_space = action_space = None
        working_bytes = 1

        def init(self):
            return ()

        def act(self, memory, observation, reward, key):
            return jnp.zeros(1), (), ()

    data = dtjax.load(arrays())
    Blind.observation_space, Blind.action_space = data.observation_space, data.action_space
    with pytest.raises(dtjax.DtjaxError, match="Pays returned NaN"):
        dtjax.evaluate(Blind(), Pays(seen=np.nan), 2)


def test_a_factory_of_one_environment_runs_its_episodes_in_turn(policy):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=7)
    shared = dtjax.evaluate(policy, lambda: env, 20)
    apart = dtjax.evaluate(policy, lambda: gymnasium.make("Pendulum-v1", max_episode_steps=7), 20)
    assert (shared.lengths == 7).all()
    np.testing.assert_allclose(shared.returns, apart.returns, rtol=1e-5)


def test_only_an_endless_environment_is_cut_off(policy):
    with pytest.warns(DtjaxWarning, match="not ended after 1,000 steps"):
        result = dtjax.evaluate(policy, Endless, 2)
    assert result.lengths.tolist() == [1000] * 2 and not result.terminated.any()
    limited = gymnasium.wrappers.TimeLimit(Endless(), 1010)
    assert dtjax.evaluate(policy, limited, 1).lengths == 1010
    for env in (Endless, Pays):
        assert dtjax.evaluate(policy, env, 2, max_steps=3).lengths.tolist() == [3, 3]


def test_a_plain_function_meets_the_same_episodes_as_a_policy(agents):
    policy = agents["critic"].policy()
    actor = dtjax.Actor(policy)
    result = dtjax.evaluate([policy, lambda seen: actor.act(seen)], "Pendulum-v1", 3, max_steps=9)
    np.testing.assert_allclose(*result.returns, rtol=1e-4)
    assert len(set(result.returns[0])) == 3


def test_a_functions_action_is_checked():
    assert dtjax.evaluate(lambda _: 9, timed, 2).returns.tolist() == [12, 12]
    for action in (None, [1, 2], np.nan, "left"):
        with pytest.raises(dtjax.DtjaxError, match="return an action of Box"):
            dtjax.evaluate(lambda _, action=action: action, timed, 1)
    for action in (2, 0.5):
        with pytest.raises(dtjax.DtjaxError, match="return an action of Discrete"):
            dtjax.evaluate(lambda _, action=action: action, "CartPole-v1", 1)


def test_an_instance_serves_training_and_reports_but_is_not_stored(tmp_path):
    options = {"env": timed(), "eval_every": 10, "eval_episodes": 1}
    agent = dtjax.train(TINY["critic"], arrays(), tmp_path / "run", **options)
    assert dtjax.evaluate(agent.policy(), agent.task, 1).returns == agent.metrics[-1]["return"]
    assert dtjax.restore(tmp_path / "run").task is None
    with pytest.raises(dtjax.DtjaxError, match="pass --env"):
        dtjax.resume(tmp_path / "run", arrays(), steps=30)
    assert "return" in dtjax.resume(tmp_path / "run", arrays(), steps=30, env=timed).metrics[-1]
    page = dtjax.report([agent, tmp_path / "run"], tmp_path, episodes=1, env=timed).read_text()
    assert page.count("<td>Critic</td>") == 3 and "not evaluated" not in page
    assert not (tmp_path / "run/evaluations.jsonl").exists()
    with pytest.raises(dtjax.DtjaxError, match="but CartPole-v1 has"):
        dtjax.load(arrays(), env=gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("saved", [False, True])
def test_collect_logs_any_policy_in_any_environment(policy, saved, tmp_path):
    def collect(name, env, **options):
        return dtjax.collect(env, tmp_path / name if saved else None, steps=10, **options)

    if saved:
        pytest.importorskip("minari")
    data = collect("function", timed, policy=lambda _: 0.5)
    assert data.lengths.tolist() == [6, 6] and (data.actions == 0.5).all()
    assert dtjax.evaluate(policy, data.task, 1).lengths == 6
    data = collect("policy", "Pendulum-v1", policy=policy, max_steps=5)
    actor = dtjax.Actor(policy)
    expected = [actor.act(row) for row in data.observations.vector]
    np.testing.assert_allclose(data.actions, expected, atol=1e-5)
    assert data.task.id == "Pendulum-v1" and data.steps == 10
    assert len(np.unique(collect("random", Pays()).actions)) == 12
