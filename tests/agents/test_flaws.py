"""Small flaws in a log, or in what a policy is shown, do little harm."""

import warnings

import chex
import gymnasium
import numpy as np
import pytest

import dtjax
from dtjax.console import DtjaxWarning
from dtjax.data.summary import summarise
from tests.support import TINY, Lazy, arrays, play, policy_of, random_agent

EVERY_KIND = ["guided-dt", "bc", "guided-step", "token", "cautious"]
GEARS = ["drive", "park", "reverse"]


@pytest.mark.parametrize(
    ("role", "value"), [("observations", -9999), ("observations", 1e6), ("actions", 999)]
)
def test_a_wild_cell_is_reported_and_trained_on_as_the_cell_before_it(role, value, tmp_path):
    wild, sound = arrays(), arrays()
    wild[role][100, 0], sound[role][100, 0] = value, sound[role][99, 0]
    place = rf"{role[:-1]}\[0\] has a wild value .* in row 100"
    with pytest.warns(DtjaxWarning, match=place):
        agent = dtjax.train(TINY["dt"], wild, tmp_path / "run")
    expected = dtjax.train(TINY["dt"], sound, tmp_path / "sound")
    chex.assert_trees_all_equal(agent.learner.statistics, expected.learner.statistics)
    longer = [dtjax.resume(tmp_path / n, d, steps=22) for n, d in (("run", wild), ("sound", sound))]
    chex.assert_trees_all_equal(*(each.weights for each in longer))
    assert "row 100" in summarise(dtjax.load(wild))["notes"][-1]


def test_a_rare_event_and_a_rare_disaster_are_kept():
    raw = arrays()
    raw["observations"][:, 0], raw["rewards"][7] = np.arange(240) == 50, -1e4
    with pytest.warns(DtjaxWarning, match="reward has a wild value") as caught:
        agent = dtjax.train(TINY["dt"], raw)
    assert len(caught) == 1 and agent.learner.scaling.high[0] == 1
    assert agent.learner.condition.return_range[0] < -9000


@pytest.mark.parametrize("name", EVERY_KIND)
def test_a_constant_column_steers_nothing_and_nothing_finite_gives_nan(name):
    raw = arrays()
    raw["observations"][:, 2] = 101325
    actor = dtjax.Actor(policy_of(random_agent(TINY[name], dtjax.load(raw))), num_envs=2)
    with pytest.warns(DtjaxWarning, match=r"outside the data in observation\[2\]"):
        actor.act([[0.1, 0.2, 101325], [0.1, 0.2, 101326]])
    assert actor.outside == [[], ["observation[2]"]]
    first = []
    for pressure in (101325, 101326):
        actor.reset()
        actor._seeds[:] = 0
        first.append([actor.act([[x, 0.2, pressure]] * 2) for x in (0.1, 0.5)])
    np.testing.assert_array_equal(*first)
    with warnings.catch_warnings(action="error"):  # it has been said
        for size in (1e30, -3e38, 0, 0):
            assert np.isfinite(actor.act(np.full((2, 3), size), reward=size)).all()


def test_a_column_that_hardly_varied_is_held_near_its_range():
    raw = arrays()
    raw["observations"][:, 2] *= 1e-6
    learner = dtjax.DTLearner.fit(TINY["dt"], dtjax.load(raw))
    scaled = learner.scaling.observation(
        np.float32([0, 0, 1e-3]), learner.profile.observation_space
    )
    assert 2 < scaled[2] < 5


@pytest.mark.parametrize("name", ["dt", "step"])
def test_starting_from_a_run_widens_to_the_new_actions_and_returns(name):
    wide = arrays()
    wide["actions"] = np.where(wide["observations"][:, :1] > 0, 1.9, -1.9) + wide["actions"] / 20
    narrow = wide | {"actions": wide["actions"] / 4, "rewards": wide["rewards"] / 10}
    config = TINY[name].replace(steps=300, learning_rate=1e-2)
    agent = dtjax.train(config, wide, start_from=dtjax.train(config, narrow))
    actions = play(dtjax.Actor(policy_of(agent)), dtjax.load(wide), 40)
    assert actions.min() < -1.5 and actions.max() > 1.5
    if name == "dt":
        assert agent.learner.condition.return_range[1] >= agent.data_returns.max() - 1e-4


@pytest.fixture(scope="module")
def geared():
    """A word, a choice that leaves out 2, and a number."""
    rng, raw = np.random.default_rng(0), arrays()
    columns = rng.choice(GEARS, 240), rng.choice([0, 1, 3], 240), rng.normal(size=240)
    data = dtjax.load(raw | {"actions": dict(zip(("gear", "lamp", "push"), columns, strict=True))})
    return data, Lazy(lambda name: policy_of(random_agent(TINY[name], data)))


@pytest.mark.parametrize("name", [*EVERY_KIND, "outside"])
def test_only_logged_and_legal_choices_are_made(geared, name):
    data, policies = geared
    actor, rng = dtjax.Actor(policies[name]), np.random.default_rng(0)
    for seen in data.observations.vector[:30]:
        gear, lamp = rng.integers(3), rng.choice([0, 1, 3])
        action = actor.act(seen, mask=[np.arange(3) == gear, np.isin(range(4), (2, lamp))])
        assert (action["gear"], action["lamp"]) == (GEARS[gear], lamp)
        assert np.isfinite(action["push"]).all()
    with pytest.raises(dtjax.DtjaxError, match="allows no action that the log ever took"):
        actor.act(seen, mask=[1, 1, 1, 0, 0, 1, 0])
    with pytest.raises(dtjax.DtjaxError, match="A mask is 7 flags"):
        actor.act(seen, mask=[1, 1])


def test_a_plan_is_dropped_when_its_next_action_is_illegal():
    data = dtjax.load(arrays() | {"actions": np.resize([3, 17, 58], 240)})
    actor = dtjax.Actor(policy_of(random_agent(TINY["step"], data), replan_every=3))
    wanted = [3, 58, 17, 17, 3, 58]
    assert [actor.act(np.zeros(3), mask={value}) for value in wanted] == wanted


def test_an_export_takes_masks_and_overrides_and_gives_words(geared, tmp_path):
    data, policies = geared
    dtjax.export(policies["guided-dt"], tmp_path / "policy")
    actors = dtjax.Actor(policies["guided-dt"]), dtjax.Actor.load(tmp_path / "policy")
    given = {"mask": [0, 1, 0, 1, 1, 1, 1], "taken": {"gear": "Reverse", "lamp": 3, "push": 1.0}}
    for seen in data.observations.vector[:3]:
        live, exported = (actor.act(seen, **given) for actor in actors)
        assert exported["gear"] == "park" and exported["push"] == pytest.approx(
            live["push"], abs=1e-4
        )
    np.testing.assert_allclose(*(actor.distribution.probabilities for actor in actors), atol=1e-4)
    assert actors[1].outside == []
    with pytest.raises(dtjax.DtjaxError, match=r"'fly'.*drive, park, reverse"):
        actors[1].act(seen, taken=given["taken"] | {"gear": "fly"})


@pytest.mark.parametrize("name", ["guided-dt", "guided-step"])
def test_the_action_taken_replaces_the_one_chosen(agents, data, name):
    policy = policy_of(agents[name])
    actor, seen = dtjax.Actor(policy).warm_up(), data.observations.vector

    def second_step(override):
        actor.reset()
        actor._seeds[...] = 0
        first = actor.act(seen[0])
        actor.act(seen[1], taken=override(first))
        return actor.distribution or actor.plan

    same, echoed, other = map(second_step, (lambda _: None, lambda a: a, lambda a: -2 * np.sign(a)))
    chex.assert_trees_all_close(same, echoed)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(same, other, atol=1e-4)
    with pytest.raises(dtjax.DtjaxError, match="pass a finite one"):
        actor.act(seen[2], taken=np.nan)


def test_cloning_gives_the_loggers_odds_and_samples_by_them():
    rng = np.random.default_rng(0)
    columns = rng.choice([5, 50], 4000, p=[0.25, 0.75]), rng.normal(1, 0.5, 4000)
    raw = arrays([4] * 1000) | {"actions": np.stack(columns, axis=1)}
    config = TINY["bc"].replace(steps=400, batch_size=32, learning_rate=1e-2)
    actor = dtjax.Actor(dtjax.train(config, raw).policy(sample=True), num_envs=1000)
    actions = actor.act(np.zeros((1000, 3)))
    mean, deviation, probabilities = (part[0] for part in actor.distribution)
    np.testing.assert_allclose([*mean, *deviation, *probabilities], [1, 0.5, 0.25, 0.75], atol=0.07)
    found = [actions[:, 1].mean(), actions[:, 1].std(), np.mean(actions[:, 0] == 5)]
    np.testing.assert_allclose(found, [*mean, *deviation, probabilities[0]], atol=0.05)


class Doors(gymnasium.Env):
    """One door is open at a time."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._next()

    def _next(self):
        self.open = self.np_random.integers(3)
        return np.zeros(1, np.float32), {"action_mask": np.int8(np.arange(3) == self.open)}

    def step(self, action):
        reward, self.steps = float(action == self.open), self.steps + 1
        seen, info = self._next()
        return seen, reward, self.steps == 5, False, info


def test_an_environments_masks_are_logged_and_obeyed():
    data = dtjax.collect(Doors, steps=100)
    assert data.masks.shape == (100, 3) and (data.rewards == 1).all()
    assert dtjax.evaluate(random_agent(TINY["bc"], data).policy(), Doors, 4).mean.value == 5
