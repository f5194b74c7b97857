import hashlib
import json
import re
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import dtjax
from dtjax.evaluation.plain import from_plain, to_plain
from tests.support import play, policy_of, python

WITHOUT_FLAX = """
import sys, json, numpy as np
sys.modules.update(flax=None, optax=None, orbax=None)
import dtjax
actor, steps = dtjax.Actor.load(sys.argv[1]), json.loads(sys.argv[2])
print(json.dumps([actor.act(*step).tolist() for step in steps]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dt", "step", "token"])
@pytest.mark.optimised
def test_an_export_acts_as_the_live_policy_does(agents, data, name, tmp_path, monkeypatch):
    policy = policy_of(agents[name], **{"target_return": 2.0} if name == "dt" else {})
    assert dtjax.export(policy, tmp_path / "policy") <= 1e-4
    assert b"dtjax/" not in (tmp_path / "policy/act.jaxexport").read_bytes()
    live = play(dtjax.Actor(policy), data, 60)
    steps = list(
        zip(data.observations.vector[:60].tolist(), [0, *data.rewards[:59].tolist()], strict=True)
    )
    found = json.loads(python(WITHOUT_FLAX, tmp_path / "policy", json.dumps(steps)))
    np.testing.assert_allclose(found, live, atol=1e-4)

    manual = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    with_jax_alone = re.search(r"## With JAX alone.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(with_jax_alone, scope := {})
    np.testing.assert_allclose([scope["act"](*step) for step in steps], live, atol=1e-4)


def test_exports_serve_many_environments_and_refuse_damage(agents, tmp_path):
    policy, observations = agents["step"].policy(beam_width=4, horizon=1), np.eye(3)
    dtjax.export(policy, tmp_path / "policy")
    exported = dtjax.Actor.load(tmp_path / "policy", num_envs=3)
    live = dtjax.Actor(policy, 3)
    np.testing.assert_allclose(exported.act(observations), live.act(observations), atol=1e-4)
    np.testing.assert_allclose(exported.plan.states, live.plan.states, atol=1e-4)
    with pytest.raises(dtjax.DtjaxError, match="never overwritten"):
        dtjax.export(policy, tmp_path / "policy")

    for name in ("act.jaxexport", "weights.npz"):
        (tmp_path / "policy" / name).write_bytes(b"cut")
    with pytest.raises(dtjax.DtjaxError, match="damaged"):
        dtjax.Actor.load(tmp_path / "policy")
    about = tmp_path / "policy/policy.json"
    about.write_text(about.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(dtjax.DtjaxError, match="needs export format 3"):
        dtjax.Actor.load(tmp_path / "policy")


def make_unloadable(folder):
    """Whole by its checksum, as one that JAX has stopped supporting would be."""
    about = json.loads((folder / "policy.json").read_text())
    about["sha256"]["act"] = hashlib.sha256(b"expired").hexdigest()
    (folder / "policy.json").write_text(json.dumps(about))
    (folder / "act.jaxexport").write_bytes(b"expired")


@pytest.mark.parametrize(
    ("name", "options"),
    [("guided-dt", {}), ("bc", {"sample": True}), ("dt", {"target_return": 2.0}), ("step", {})],
)
def test_plain_weights_give_the_same_policy(agents, name, options):
    policy = policy_of(agents[name], **options)
    rebuilt = from_plain(*to_plain(policy))
    assert jax.tree.structure(rebuilt) == jax.tree.structure(policy)
    chex.assert_trees_all_equal(jax.tree.leaves(rebuilt), jax.tree.leaves(policy))


def test_an_export_outlives_its_program(agents, data, tmp_path):
    dtjax.export(agents["dt"].policy(target_return=2.0), tmp_path / "policy")
    before = play(dtjax.Actor.load(tmp_path / "policy"), data)
    make_unloadable(tmp_path / "policy")
    np.testing.assert_allclose(play(dtjax.Actor.load(tmp_path / "policy"), data), before, atol=1e-6)

    older = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/export", tmp_path / "1")
    make_unloadable(older)
    with pytest.raises(dtjax.DtjaxError, match=r"cannot load the program.*dtjax export RUN"):
        dtjax.Actor.load(older)


def test_an_export_that_disagrees_is_not_kept(agents, tmp_path):
    wanted = iter([-2, 2, -0.7, 0.7])  # another action each time that it is traced

    def impure(proposal):
        return proposal._replace(reward=-100 * abs(proposal.action[..., 0] - next(wanted)))

    with pytest.raises(dtjax.DtjaxError, match="differ from the live policy"):
        dtjax.export(agents["step"].policy(score=impure, horizon=1), tmp_path / "policy")
    assert not list(tmp_path.iterdir())
