"""Estimates on a process whose true gains are known."""

import dataclasses
import json

import jax.numpy as jnp
import numpy as np
import pytest

import dtjax
from dtjax.cli import main
from dtjax.estimation import judge
from dtjax.estimation.candidates import choose
from tests.support import TINY, arrays, random_agent

LENGTH, EPISODES = 8, 1500
WORLD = dtjax.WorldEnsemble(splits=2, width=32, steps=1500, batch_size=64, learning_rate=1e-2)


def play(rule, episodes=EPISODES):
    """A push moves a level, whose distance from 0 is lost. So would be any change to the trim."""
    rng = np.random.default_rng(0)
    level, rows = rng.normal(0, 1, episodes), []
    for _ in range(LENGTH):
        push, trim = np.broadcast_arrays(*rule(level, rng), level)[:2]
        rows.append((level, push, trim, -np.abs(level) - np.abs(trim - 0.5)))
        level = level + 0.5 * push + rng.normal(0, 0.05, episodes)
    level, push, trim, reward = np.transpose(rows, (1, 2, 0)).reshape(4, -1)
    ends = np.arange(len(level)) % LENGTH == LENGTH - 1
    actions = np.stack([push, trim], axis=1)
    return {"observations": level[:, None], "actions": actions, "rewards": reward, "timeouts": ends}


def logger(level, rng):
    return rng.uniform(-1, 1, len(level)), rng.normal(0.5, 0.01, len(level))


def true_gain(rule):
    return LENGTH * (play(rule, 20_000)["rewards"].mean() - play(logger, 20_000)["rewards"].mean())


class Steer(dtjax.BasePolicy):
    strength: float
    trim: float

    def rule(self, level, _=None):
        return (-self.strength * level).clip(-0.9, 0.9), self.trim

    def choose(self, memory, observation, key):
        return jnp.stack(self.rule(observation[0])), ()


@pytest.fixture(scope="module")
def log():
    return dtjax.load(play(logger))


@pytest.fixture(scope="module")
def steer(log):
    learner = dtjax.BaseLearner.fit(None, log)
    return lambda *rule: Steer(learner, dtjax.Params({}), None, *np.float32(rule))


@pytest.fixture(scope="module")
def estimate(log, tmp_path_factory):
    options = {"world": WORLD, "models": tmp_path_factory.mktemp("models"), "progress": False}
    return lambda policies, **more: dtjax.estimate(policies, log, **options | more)


@pytest.mark.slow
@pytest.mark.optimised
class TestOnAKnownProcess:
    @pytest.mark.parametrize(("strength", "verdict"), [(2, "better"), (-0.2, "worse")])
    def test_the_interval_holds_the_true_gain(self, estimate, steer, log, strength, verdict):
        policy = steer(strength, 0.5)
        worth, truth = estimate(policy), true_gain(policy.rule)
        assert worth.verdict == verdict and worth.per == "episode"
        assert truth - 2 < worth.gain_low < truth < worth.gain_high < truth + 2
        assert worth.backtest.imagined == pytest.approx(log.returns.mean(), rel=0.05)
        assert worth.logged_tail == pytest.approx(np.sort(log.returns)[:150].mean())
        assert worth.tail < worth.logged + worth.gain

    def test_an_action_that_was_never_tried_is_unsure_however_good_it_looks(self, estimate, steer):
        policy = steer(2, 3.5)
        worth = estimate(policy)
        assert true_gain(policy.rule) < 0 and worth.verdict == "unsure"
        assert "action[1] is on average 3 from" in worth.reason
        push, trim, _ = worth.departures
        assert (trim.distance, trim.unsupported) == pytest.approx((3, 1), abs=0.01)
        assert push.unsupported < 0.1 and worth.gain_low < true_gain(policy.rule)

    def test_a_function_meets_the_same_episodes_and_the_same_model(
        self, estimate, steer, monkeypatch
    ):
        policy = steer(2, 0.5)
        compiled = estimate(policy, episodes=40)
        monkeypatch.setattr("dtjax.training.api.Engine", None)  # nothing may be trained again
        plain = estimate(lambda seen: policy.rule(seen[0]), episodes=40)
        assert (plain.gain, plain.gain_low) == pytest.approx(
            (compiled.gain, compiled.gain_low), 1e-3
        )
        for name in ("imagined", "edges"):
            np.testing.assert_allclose(plain.actions[0][name], compiled.actions[0][name], atol=0.01)
        with pytest.raises(dtjax.DtjaxError, match=r"returned 'up'; return an action of Box\(2,\)"):
            estimate(lambda seen: "up", episodes=40)

    def test_a_model_that_fails_its_backtest_calls_nothing_better(
        self, estimate, steer, monkeypatch
    ):
        monkeypatch.setattr(judge.Judge, "backtest", judge.Backtest(-8.0, -11.0))
        worth = estimate(steer(2, 0.5))
        assert worth.gain_low > 0 and worth.verdict == "unsure" and "backtest" in worth.reason


@pytest.mark.slow
def test_a_goal_pays_once(tmp_path):
    """Arriving is a matter of chance here, so only its prize can tell the model of an ending."""
    arrives = np.random.default_rng(0).random(4000) < 0.2
    arrives[-1] = True
    log = arrays([4000], states=1) | {"rewards": 1.0 * arrives, "terminals": arrives}
    options = {"world": WORLD.replace(steps=300), "models": tmp_path, "episodes": 400}
    worth = dtjax.estimate(lambda seen: [0.0], log, **options)
    assert worth.tail > 0.9 and worth.verdict == "unsure"


def test_the_members_disagreement_widens_an_interval_and_luck_averages_out():
    luck = np.random.default_rng(0).normal(size=(6, 10_000))
    assert judge._deviation(luck) < 0.02
    assert judge._deviation(luck + np.arange(6)[:, None] % 2) == pytest.approx(0.55, abs=0.02)


def test_an_unbroken_table_with_words_masks_and_large_values_gets_a_gain_per_step(
    tmp_path, capsys, monkeypatch
):
    """Through the command line, and into a report."""
    rng = np.random.default_rng(0)
    seen = {"mode": rng.choice(["day", "night"], 320), "meter": 1e9 + rng.normal(size=320)}
    raw = {"observations": seen, "actions": rng.choice(["<up>", "down"], 320)}
    data = dtjax.load(raw | {"rewards": np.ones(320)})
    data = dataclasses.replace(data, masks=np.tile([True, False], (320, 1)))
    run = random_agent(TINY["bc"], data).save(tmp_path / "<run>")
    monkeypatch.setattr("dtjax.estimation.api.WorldEnsemble", lambda: WORLD.replace(steps=2))
    monkeypatch.setattr(judge, "_MOST", 4)
    monkeypatch.setattr("dtjax.estimation.api._log", lambda *_: data)
    page = dtjax.report(run, tmp_path / "out")  # it has no environment, and so is estimated
    assert main(["estimate", str(run), "--json"]) == 0
    row = json.loads(capsys.readouterr().out)
    found = [row[key] for key in ("run", "gain", "gain_low", "gain_high", "verdict", "per")]
    assert found == [str(run), 0, 0, 0, "unsure", "step"]
    action, meter, _ = row["departures"]
    assert action["mean"] == 0 and meter["mean"] == pytest.approx(1e9, abs=5)
    assert main(["estimate", str(run)]) == 0
    assert "gain per step" in capsys.readouterr().out
    assert "Which to ship" in page.read_text() and "<run>" not in page.read_text()
    figures = {path.stem.removeprefix("report-") for path in page.parent.glob("*.png")}
    assert figures >= {"estimates", "backtest", "actions"}


def test_a_large_value_reaches_a_policy_unrounded():
    data = dtjax.load(arrays() | {"observations": 1e9 + np.arange(240.0)[:, None] / 8})
    space, vectors = data.observation_space, jnp.asarray(data.observations.vector)
    sent = space.assemble(space.sent(vectors))
    np.testing.assert_array_equal(space.received(sent, (240,), jnp).vector, vectors)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (lambda: {k: v for k, v in arrays().items() if k != "rewards"}, "has no rewards"),
        (lambda: dtjax.load(arrays(), delay_rewards=True), "--delay-rewards"),
        (lambda: arrays([5] * 4), "too short"),
        (lambda: arrays(states=600), "601 columns"),
        (lambda: None, "pass it as --data"),
    ],
)
def test_a_log_that_cannot_judge_is_refused(log, cause):
    with pytest.raises(dtjax.DtjaxError, match=cause):
        dtjax.estimate(lambda seen: 0, log())


@pytest.mark.parametrize(
    ("verdicts", "chosen"),
    [("better better", "critic"), ("better unsure", "dt"), ("unsure unsure", "sampled-clone")],
)
def test_only_a_sure_gain_is_chosen_over_the_safer_clone(verdicts, chosen):
    gains = {"clone": (1, -5), "sampled-clone": (0, -1), "dt": (3, 2), "critic": (9, 1)}
    rows = {
        name: {"gain": gain, "gain_low": low, "gain_high": gain + 1, "verdict": verdict}
        for (name, (gain, low)), verdict in zip(
            gains.items(), ["unsure"] * 2 + verdicts.split(), strict=True
        )
    }
    assert choose(rows)[0] == chosen
