import json
import os
import signal

import chex
import jax
import numpy as np
import pytest

import dtjax
from dtjax.agents.critic.settings import CriticStage
from dtjax.cli import main
from dtjax.estimation import auto, budget, candidates
from dtjax.estimation.judge import Judge
from dtjax.runtime import hardware
from dtjax.training import api
from experiments.plants import PLANTS
from tests.support import arrays, play

TANK = PLANTS["tank"]
SMALL_CRITIC = dtjax.Critic(width=64, batch_size=64, steps=5000)
SMALL_WORLD = dtjax.WorldEnsemble(splits=2, width=32, batch_size=64, steps=3000, learning_rate=1e-2)


def quickly_compiled_judge(world, data):
    jax.config.update("jax_disable_most_optimizations", hardware.on_cpu())
    return Judge(world, data, episodes=24)


@pytest.mark.slow
@pytest.mark.optimised
def test_from_a_file_to_the_best_policy_through_an_interruption(tmp_path, monkeypatch, capsys):
    source, out, trained = tmp_path / "tank.npz", tmp_path / "run", []
    np.savez(source, **TANK.log(8000))

    def engine(learner, *arguments, plain=api.Engine):
        built = plain(learner, *arguments)
        trained.append(type(learner.config).__name__)
        if len(trained) == 2:

            def advance(*span, plain=built.advance):
                os.kill(os.getpid(), signal.SIGINT)
                return plain(*span)

            built.advance = advance
        return built

    monkeypatch.setattr(api, "Engine", engine)
    monkeypatch.setattr(budget, "share", lambda *_: 0.4)
    monkeypatch.setattr(auto, "Judge", quickly_compiled_judge)
    monkeypatch.setattr(auto, "WorldEnsemble", lambda: SMALL_WORLD)
    monkeypatch.setattr(candidates, "CriticStage", lambda critic: CriticStage(critic=SMALL_CRITIC))
    assert main(["train", "auto", str(source), "--out", str(out), "--minutes", "1"]) == 130
    assert f"dtjax resume {out}." in capsys.readouterr().err
    with pytest.raises(dtjax.DtjaxError, match="has not chosen a policy yet"):
        dtjax.restore(out)
    with pytest.raises(dtjax.DtjaxError, match="began on other data"):
        dtjax.train_auto(arrays(), out)

    assert main(["resume", str(out), "--json"]) == 0
    choice = json.loads(capsys.readouterr().out)["choice"]
    assert trained == ["DT", "Advantage", "Advantage", "Critic", "Critic", "WorldEnsemble"]
    logged, best = (TANK.returns(rule, range(20)).mean() for rule in ("logger", "best"))
    for name in ("dt", "critic", "dt-critic"):
        policy = dtjax.restore(out / "candidates" / name).policy()
        true, row = dtjax.evaluate(policy, TANK, 20).mean.value, choice["candidates"][name]
        assert true >= logged + 0.6 * (best - logged), name
        assert row["logged"] + row["gain"] == pytest.approx(true / TANK.length, abs=0.35), name
    verdicts = [
        choice["candidates"][name]["verdict"] for name in (choice["chosen"], "sampled-clone")
    ]
    assert verdicts == ["better", "unsure"]
    kept, candidate = dtjax.restore(out), dtjax.restore(out / "candidates" / choice["chosen"])
    chex.assert_trees_all_equal(kept.weights, candidate.weights)
    assert main(["estimate", str(out / "candidates/critic"), "--episodes", "0"]) == 1
    assert "sampled-clone" in dtjax.report(out, tmp_path / "report").read_text()
    with pytest.raises(dtjax.DtjaxError, match="never overwritten"):
        dtjax.train_auto(source, out)


def test_without_rewards_it_keeps_a_clone_that_mixes_its_choices_as_the_logger_did(
    tmp_path, monkeypatch
):
    raw = {key: value for key, value in arrays().items() if key != "rewards"}
    raw["actions"] = np.arange(240) % 2
    monkeypatch.setattr(budget, "share", lambda *_: 0.001)
    auto.train_auto(raw, tmp_path / "run", minutes=1, progress=False)
    agent = dtjax.restore(tmp_path / "run")
    assert "has no rewards" in json.loads((tmp_path / "run/choice.json").read_text())["reason"]
    assert agent.policy().options.sample and not agent.policy(sample=False).options.sample
    assert 10 < play(dtjax.Actor(agent.policy()), dtjax.load(raw), 60).sum() < 50


@pytest.mark.parametrize(("seconds", "share"), [(1e6, 1), (100, 0.45), (1, 0.1)])
def test_a_budget_shortens_training_down_to_a_floor(monkeypatch, recwarn, seconds, share):
    """At 10 ms each, 13,150 updates take 145 s with their logging, and six estimates 34 s."""
    timing = {"median_ms": 10.0, "compile_s": 0.0}
    monkeypatch.setattr(budget.measure, "training", lambda *_: timing)
    monkeypatch.setattr(budget, "_UPDATES_PER_ESTIMATE", 570)
    found = budget.share(dtjax.load(arrays()), budget.time.monotonic() + seconds)
    assert found == pytest.approx(share, abs=0.02)
    assert any("overrun" in str(each.message) for each in recwarn) == (share == 0.1)


def test_a_dt_that_imitates_ignores_its_helpers_unless_it_has_a_target(agents):
    policy = agents["guided-dt"].policy(imitate=True)
    assert policy.target is None and not policy.params.helpers
    assert agents["guided-dt"].policy(imitate=True, target_return=3).target == 3
    with pytest.raises(dtjax.DtjaxError, match="always needs a target"):
        agents["paper"].policy(imitate=True)
