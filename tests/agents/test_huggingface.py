"""The fixtures were written by transformers, in experiments/peers/make_fixtures.py."""

import json
from pathlib import Path

import numpy as np
import pytest

import dtjax
from tests.support import arrays

pytest.importorskip("safetensors")
FIXTURES = Path(__file__).parents[1] / "fixtures/huggingface"
TRAINING = {
    "context": 5,
    "return_scale": 10,
    "state_mean": 0.5,
    "state_std": 2,
    "target_return": 30,
}


@pytest.mark.parametrize(("name", "low", "high"), [("one-head", -1, 1), ("four-heads", -3, 5)])
def test_actions_match_transformers(name, low, high, tmp_path):
    dtjax.import_huggingface(
        FIXTURES / name, tmp_path / "run", action_low=low, action_high=high, **TRAINING
    )
    episode = json.loads((FIXTURES / name / "episode.json").read_text())
    actor = dtjax.Actor(dtjax.restore(tmp_path / "run").policy())
    actions = [actor.act(*step) for step in zip(episode["states"], episode["rewards"], strict=True)]
    np.testing.assert_allclose(actions, episode["actions"], atol=1e-5)


def test_an_import_can_be_fine_tuned():
    agent = dtjax.import_huggingface(
        FIXTURES / "one-head", action_low=-2, action_high=2, **TRAINING
    )
    rows = []
    config = agent.config.replace(steps=100, learning_rate=3e-3, batch_size=8)
    dtjax.train(config, arrays(actions=2), start_from=agent, callback=rows.append, log_every=10)
    assert rows[-1]["loss"] < rows[0]["loss"]


def test_what_the_format_lacks_is_asked_for_and_pickles_are_refused(tmp_path):
    with pytest.raises(dtjax.DtjaxError, match="pass --return-scale, --action-low, --action-high"):
        dtjax.import_huggingface(FIXTURES / "one-head", context=5, data=arrays())
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(dtjax.DtjaxError, match="pickle"):
        dtjax.import_huggingface(tmp_path)
