import json
import re
from pathlib import Path

import chex
import numpy as np
import pytest

import dtjax
from dtjax.cli import main
from dtjax.runs.onnx.step import Step
from dtjax.runs.onnx.write import OnnxActor
from tests.support import TINY, play, policy_of, python, random_agent

runtime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow


def exported(policy, folder, inputs=()):
    assert dtjax.export(policy, folder / "policy.onnx", inputs) <= 1e-4
    return runtime.InferenceSession(folder / "policy.onnx")


@pytest.mark.parametrize(
    ("name", "options", "draws"),
    [
        ("guided-dt", {}, False),
        ("paper", {"target_return": 2.0}, False),
        ("bc", {"sample": True}, True),
        ("cautious", {}, False),
        ("guided-step", {"horizon": 2}, True),
        ("token", {"horizon": 2, "replan_every": 2}, True),
    ],
)
def test_a_whole_episode_is_the_live_policys(agents, data, tmp_path, name, options, draws):
    policy = policy_of(agents[name], **options)
    session = exported(policy, tmp_path)
    inputs = ["observation", "reward", "state"] + ["noise"] * draws
    assert [each.name for each in session.get_inputs()] == inputs
    assert [each.name for each in session.get_outputs()] == ["action", "next_state"]
    found = play(OnnxActor(tmp_path / "policy.onnx", Step(policy), seed=3), data, 100)
    np.testing.assert_allclose(found, play(dtjax.Actor(policy, seed=3), data, 100), atol=1e-4)
    assert len(np.unique(found)) > 3


@pytest.mark.parametrize("name", ["dt", "bc"])
def test_images_words_and_large_values_pass_by_field(tmp_path, name):
    rng, steps = np.random.default_rng(0), 60
    seen = {
        "camera": rng.integers(256, size=(steps, 16, 16, 3), dtype=np.uint8),
        "mode": rng.choice(["day", "night", "off"], steps),
        "state": 5e6 + 0.01 * rng.normal(size=(steps, 2)),
    }
    actions = {"gear": rng.choice([10, 20, 50], steps), "valve": rng.normal(size=steps)}
    log = {"observations": seen, "actions": actions, "rewards": rng.normal(size=steps)}
    policy = random_agent(TINY[name], dtjax.load(log)).policy()
    session = exported(policy, tmp_path)
    kinds = {each.name: each.type for each in session.get_inputs()}
    assert [kinds[f"observation.{key}"] for key in seen] == [
        f"tensor({kind})" for kind in ("uint8", "int32", "double")
    ]
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["observation_columns"]) == ["mode", "state[0]", "state[1]"]
    assert json.loads(about["observation_values"])[0] == ["day", "night", "off"]
    actors = dtjax.Actor(policy), OnnxActor(tmp_path / "policy.onnx", Step(policy))
    for step in range(steps):
        live, found = (each.act({key: seen[key][step] for key in seen}) for each in actors)
        chex.assert_trees_all_close(found, live, atol=1e-4)


def test_masks_and_overrides_are_inputs_on_request(tmp_path):
    rng = np.random.default_rng(0)
    log = {"observations": rng.normal(size=(60, 2)), "actions": rng.integers(3, size=60)}
    policy = random_agent(TINY["bc"], dtjax.load(log)).policy()
    session, live = exported(policy, tmp_path, ["mask", "taken"]), dtjax.Actor(policy)
    given = Step(policy, ["mask", "taken"]).inputs
    del given["noise"]
    for step, observation in enumerate(np.float32(log["observations"])):
        mask, taken = np.arange(3) != step % 3, step % 2
        given |= {"observation": observation, "mask": mask, "taken": np.float32([taken])}
        action, given["state"] = session.run(None, given)
        assert action == live.act(observation, mask=mask, taken=taken)


def test_the_manuals_loop_needs_only_onnxruntime_and_numpy(agents, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agents["dt"].save("run")
    assert main(["export", "run", "--out", "policy.onnx"]) == 0
    manual = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    loop = re.search(r"## ONNX.*?```py\n(.*?)```", manual, re.DOTALL)[1]
    blocked = "import sys; sys.modules.update(jax=None, dtjax=None, onnx=None)\n"
    found = json.loads(python(f"{blocked}{loop}print([act([1, 0, 0], 0).item() for _ in '123'])"))
    live = dtjax.Actor(agents["dt"].policy())
    assert found == pytest.approx([live.act([1, 0, 0]).item() for _ in range(3)], abs=1e-4)


def test_a_refusal_leaves_no_file(agents, tmp_path):
    wanted, out = iter([-2, 2]), tmp_path / "policy.onnx"

    def impure(proposal):
        return proposal._replace(reward=-100 * abs(proposal.action[..., 0] - next(wanted)))

    with pytest.raises(dtjax.DtjaxError, match="differ from the live policy"):
        dtjax.export(agents["step"].policy(score=impure, horizon=1), out)
    with pytest.raises(dtjax.DtjaxError, match="no input 'mask'; it takes taken"):
        dtjax.export(agents["dt"].policy(), out, ["mask"])
    assert not list(tmp_path.iterdir())
