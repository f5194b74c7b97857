"""A researcher's own agents, written with public names only."""

import dataclasses
import json
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import dtjax
from dtjax import algorithm
from dtjax.cli import main
from tests.support import TINY, arrays, documented_agent, play, python


@pytest.fixture(scope="module")
def saved(data, tmp_path_factory):
    """A folder with the agent's file and a run of it."""
    folder = tmp_path_factory.mktemp("outside")
    (folder / "awr.py").write_text(documented_agent())
    return dtjax.train(TINY["outside"], data, folder / "run"), folder


def test_the_example_is_short():
    assert len(documented_agent().splitlines()) < 80


NEW_PROCESS = """
import json, sys
sys.path.insert(0, sys.argv[1])
import dtjax
try:
    dtjax.restore(sys.argv[1] + "/run")
except dtjax.DtjaxError as error:
    print(error)
assert "awr" not in sys.modules
import awr
print(dtjax.Actor(dtjax.restore(sys.argv[1] + "/run").policy()).act([1, 2, 3]).tolist())
"""


def test_a_new_process_names_the_missing_agent_and_restores_once_it_is_imported(saved):
    agent, folder = saved
    refusal, action = python(NEW_PROCESS, folder).splitlines()
    assert "AWR, from awr, is not installed" in refusal
    actor = dtjax.Actor(agent.policy())
    np.testing.assert_allclose(json.loads(action), actor.act([1, 2, 3]), atol=1e-5)
    assert set(actor.plan) == {"value"}


@pytest.fixture
def forgotten(monkeypatch):
    """As in a process that has not imported the agent."""
    kept = {key: kind for key, kind in algorithm._defined.items() if key[1] != "AWR"}
    monkeypatch.setattr(algorithm, "_defined", kept)
    monkeypatch.delitem(sys.modules, "awr")
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_an_entry_point_finds_it_and_a_broken_one_does_not_hide_it(saved, forgotten, tmp_path):
    (tmp_path / "awr.py").write_text(documented_agent())
    (about := tmp_path / "awr-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: awr\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[dtjax.agents]\ngone = gone:Gone\nawr = awr:AWR\n")
    sys.path.insert(0, str(tmp_path))
    with pytest.warns(UserWarning, match="gone failed to load"):
        assert dtjax.restore(saved[1] / "run").name == "AWR"


def test_the_command_line_takes_its_settings_and_options(saved, forgotten, tmp_path, capsys):
    def run(command):
        capsys.readouterr()
        assert main([*command.split(), "--json", "--import", str(saved[1] / "awr.py")]) == 0
        return json.loads(capsys.readouterr().out)

    np.savez(tmp_path / "data.npz", **arrays())
    out = tmp_path / "run"
    about = run(f"train awr {tmp_path}/data.npz --out {out} --beta 0.3 --steps 2 --env Pendulum-v1")
    assert about["stages"]["agent"]["settings"]["beta"] == 0.3
    assert run(f"eval {out} --episodes 2 --noise 0.5")["options"] == {"noise": 0.5}


class Constant(dtjax.DecisionNetwork):
    def __call__(self, *inputs, **options):
        return 0 * super().__call__(*inputs, **options) + 0.5


class ChangedLearner(dtjax.DTLearner):
    @property
    def network(self):
        return Constant(self.config, self.head.size, self.profile.longest)

    def action_loss(self, outputs, batch):
        return self.config.factor * outputs.mean(axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Changed(dtjax.DT):
    factor: float = 0.0
    sizes: tuple[int, ...] = (1, 2)
    learner = ChangedLearner


def test_a_subclass_changes_the_loss_and_the_network(data, tmp_path):
    config = Changed(**vars(TINY["dt"]), factor=-6)
    assert dtjax.train(config, data, tmp_path / "run").metrics[-1]["action_loss"] == -3
    restored = dtjax.restore(tmp_path / "run")
    assert restored.config == config
    low, high = data.actions.min(), data.actions.max()
    actions = play(dtjax.Actor(restored.policy()), data, 3)
    np.testing.assert_allclose(actions, low + 0.75 * (high - low), rtol=1e-5)


def test_mistakes_in_an_agent_are_named(data, monkeypatch):
    monkeypatch.setattr(algorithm, "_defined", dict(algorithm._defined))

    class DT(dtjax.DT):
        pass

    class Undecorated(dtjax.DT):
        width: int = 8

    class InLists(dtjax.BaseLearner):
        def init(self, key, data):
            return dtjax.Params({"layers": [jnp.zeros(1)]})

        def loss(self, params, batch, keys):
            return params.trained["layers"][0].sum(), {}

    class Listed(dtjax.Algorithm):
        learner, policy = InLists, dtjax.BasePolicy

    for config, cause in [
        (DT, "rename the class"),
        (Undecorated, "decorate it"),
        (dtjax.Algorithm, "must name its `learner`"),
        (Listed, "nested dicts"),
        (lambda: dtjax.DT, "Algorithm instance"),
    ]:
        with pytest.raises(dtjax.DtjaxError, match=cause):
            dtjax.train(config(), data)
