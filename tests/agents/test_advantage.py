"""Policies leave their logger only as far as the log supports."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dtjax
from dtjax.agents.advantage import tilt
from dtjax.agents.advantage.moments import Moment
from dtjax.data.trajectories import Profile
from dtjax.nn import ActionHead
from experiments import suite
from experiments.plants import PLANTS
from tests.support import TINY, arrays, play, policy_of, random_agent

POINT = ActionHead((0,), -np.ones(1), np.ones(1), np.ones(0, bool))
CHOICE = ActionHead((3,), np.ones(0), np.ones(0), np.ones(3, bool))


@pytest.mark.parametrize(("slope", "expected"), [(0, 0), (20, 0.2), (-20, -0.2), (1e6, 0.5)])
def test_a_point_moves_to_the_mode_of_its_tilted_gaussian_but_never_out_of_reach(slope, expected):
    def table(points):
        return slope * points

    moved = tilt.tilted(POINT, jnp.zeros(1), jnp.full(1, 0.1), table, explores=table)
    assert moved[0] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("worths", "expected"), [([0, 0, 0], 0), ([0, 1, 0], 1), ([0, 1, 99], 1)])
def test_a_better_choice_wins_unless_the_logger_all_but_never_made_it(worths, expected):
    def table(points):
        return jnp.float32(worths)

    logged = jnp.log(np.float32([0.8, 0.199, 0.001]))
    assert tilt.tilted(CHOICE, logged, jnp.zeros(0), table, explores=table).argmax() == expected


def test_a_move_is_worth_the_lesser_of_the_two_judges_guesses(data):
    agent = random_agent(TINY["guided-dt"], data, critic=TINY["cautious"])
    guide = dtjax.Guide.of(agent.policy().params)
    moment = Moment.before_start(agent.learner.profile).then(jnp.zeros(3))
    points = jnp.concatenate([guide.logger(moment)[0][None], jnp.linspace(-1, 1, 9)[:, None]])

    def gains(table):
        return (table - table[0])[1:, 0]

    each = [part * gains(own.table(w, moment, points)) for part, (own, w) in guide._judges]
    assert np.ptp(each, axis=0).max() > 1e-3
    np.testing.assert_allclose(gains(guide.table(moment, points)), 2 * np.min(each, 0), atol=1e-5)


def test_dts_own_habits_are_held_near_the_loggers_and_yield_outside_the_data(agents, monkeypatch):
    policy = agents["guided-dt"].policy()
    guide, start = dtjax.Guide.of(policy.params), Moment.before_start(policy.profile)

    def leeway(vector):
        moment = start.then(jnp.float32(vector))
        logged, spread = guide.logger(moment)
        return float(((guide.steadied(policy.head, moment, logged + 9) - logged) / spread)[0])

    assert [leeway([0, 0, 0]), leeway([0, 99, 0])] == pytest.approx([1, 0], abs=1e-5)
    monkeypatch.setattr(dtjax.Guide, "trust", lambda *_: 0)
    assert leeway([0, 0, 0]) > 8


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("skill", [0, 1])
def test_actions_are_trusted_to_matter_only_where_they_do(skill):
    raw = arrays([20] * 3000)
    raw["rewards"] += skill * raw["actions"][:, 0]
    agent = dtjax.train(TINY["guided-dt"].replace(steps=400), raw)
    learner, weights = agent.policy().params.helpers["advantage"]
    assert learner.trust(weights) == skill
    actions = play(dtjax.Actor(agent.policy()), dtjax.load(raw), 20)
    assert actions.mean() == pytest.approx(1.9 * skill, abs=0.3)


@pytest.mark.slow
def test_the_suite_joins_stages_into_what_training_them_together_gives(data):
    critic, config = TINY["cautious"], TINY["guided-dt"]
    apart = [dtjax.train(each, data) for each in (config.replace(advantage=False), critic)]
    together = dtjax.train(config, data, critic=critic)
    joined = suite.with_critic(*apart)
    chex.assert_trees_all_equal(*(jax.tree.leaves(policy_of(a)) for a in (together, joined)))


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("task", "config", "least"),
    [
        ("late-gamble", dtjax.TT(width=32, head_width=64), 0.95),
        ("idle-start", dtjax.DT(), 0),
    ],
)
def test_small_plants_are_improved_or_left_alone(task, config, least):
    plant, seeds = PLANTS[task], range(20)
    data = dtjax.load(plant.log(min(plant.logged_steps, 8000)))
    critic = dtjax.Critic(width=64, batch_size=64, steps=2000)
    agent = dtjax.train(config, data, steps=500, critic=critic)
    logged, best = (plant.returns(rule, seeds).mean() for rule in ("logger", "best"))
    for use in ("off", "own", "on"):
        found = dtjax.evaluate(agent.policy(critic=use), plant, len(seeds)).mean.value
        assert found >= logged + least * (best - logged), use


@pytest.mark.parametrize(("arrivals", "far"), [(2, True), (0, False), (10, False)])
def test_only_a_rarely_reached_goal_gets_a_critic_that_looks_far(arrivals, far):
    last = np.arange(50) % 5 == 4
    paid = last & (np.arange(50) < 5 * arrivals)
    ends = {"rewards": 1.0 * paid, "terminals": paid, "timeouts": last & ~paid}
    profile = Profile.of(dtjax.load(arrays([5] * 10) | ends))
    alone = dtjax.Critic().stages(None, profile, 50)["agent"]
    helper = dtjax.TT().stages(dtjax.TT.stage_options(critic=True), profile, 50)["critic"]
    assert alone == helper and (alone.discount, alone.cloning) == (0.997 if far else 0.99, None)
    assert dtjax.Critic(discount=0.99).stages(None, profile, 50)["agent"].discount == 0.99


@pytest.mark.parametrize(
    ("name", "options", "horizon"),
    [
        ("guided-step", {}, 2),
        ("guided-step", {"horizon": 7}, 7),
        ("guided-step", {"score": lambda proposal: proposal}, 15),
        ("guided-step", {"replan_every": 5}, 15),
        ("step", {}, 15),
    ],
)
def test_a_plan_is_long_only_where_advantages_do_not_cover_its_aim(agents, name, options, horizon):
    assert agents[name].policy(**options).search.horizon == horizon
