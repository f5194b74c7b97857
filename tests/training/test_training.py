import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dtjax
from dtjax.base import Params
from dtjax.data.windows import held_out_episodes
from dtjax.runs.folder import open_run
from dtjax.settings import Training
from dtjax.training import update
from dtjax.training.engine import Engine
from dtjax.trees import take
from tests.support import TINY, arrays

DT = TINY["dt"]


class Slope:
    """A loss with a constant gradient, under which Adam moves by exactly the learning rate."""

    def init(self, key, data):
        return Params({"weight": jnp.zeros(())})

    def loss(self, params, batch, keys):
        return 0.01 * params.trained["weight"], {}

    def refresh(self, params):
        return params


def descend(**settings):
    """The weight and its average after each of 60 steps."""
    rule = update.Update(Training(learning_rate=0.1, warmup=5, **settings))
    seeds = jnp.zeros(1, int)
    state = rule.first_state(rule.first_params(Slope(), None, seeds), {"loss": jnp.zeros(1)})
    apply = jax.jit(lambda s, i: rule.apply(Slope(), s, jnp.zeros((1, 64)), seeds, i, 60))
    rows = []
    for step in range(60):
        state = apply(state, step)
        rows.append([state.params.trained["weight"][0], state.model()["weight"][0]])
    return np.transpose(rows)


@pytest.mark.parametrize("schedule", ["cosine", "constant"])
def test_the_applied_step_follows_the_schedule(schedule):
    positions = [0, *descend(schedule=schedule)[0]]
    steps = np.arange(60)
    decay = (1 + np.cos(np.pi * steps / 60)) / 2 if schedule == "cosine" else 1
    np.testing.assert_allclose(
        -np.diff(positions), 0.1 * np.minimum(1, (steps + 1) / 5) * decay, atol=1e-5
    )


def test_the_model_averages_recent_weights_until_the_rate_has_decayed():
    weights, average = descend(schedule="constant", averaging=0.5)
    np.testing.assert_allclose(average[-1], np.average(weights, weights=range(1, 61)), rtol=1e-5)
    np.testing.assert_array_equal(*descend(schedule="constant", averaging=0.0))
    weights, average = descend()
    assert average[30] - weights[30] > 0.1 and abs(average[-1] - weights[-1]) < 1e-4


def test_the_average_is_what_a_run_returns_and_restores(data, tmp_path):
    config = DT.replace(schedule="constant")
    agent = dtjax.train(config, data, tmp_path / "run")
    chex.assert_trees_all_equal(dtjax.restore(tmp_path / "run").weights, agent.weights)
    engine = Engine(agent.learner, data, (0,))
    state = engine.advance(engine.place(engine.init()), 0, config.steps)
    chex.assert_trees_all_equal(state.model(), agent.weights)


@pytest.mark.parametrize("steps", [1, 7, 103])
def test_any_step_count_is_met_exactly(data, steps, tmp_path):
    dtjax.train(DT, data, tmp_path / "run", steps=steps)
    arrays = open_run(tmp_path / "run").latest("agent").rest
    assert arrays["optimiser-0"].tolist() == [steps]  # Adam's own count
    assert open_run(tmp_path / "run").records("metrics")[-1]["step"] == steps


def losses(config, data, **options):
    rows = []
    agent = dtjax.train(config, data, callback=rows.append, **options)
    return agent, np.array([[row["loss"], row["held_out_loss"]] for row in rows])


def test_a_seed_among_five_matches_that_seed_alone(data):
    config = TINY["paper"].replace(warmup=0, learning_rate=1e-3)
    many, all_losses = losses(config, data, seeds=range(5))
    one, own = losses(config, data, seeds=[3])
    np.testing.assert_allclose(all_losses[3::5], own, rtol=1e-4)
    assert not np.allclose(all_losses[2::5], own, rtol=1e-2)
    actions = [dtjax.Actor(agent.policy(seed=3)).act(np.ones(3)) for agent in (many, one)]
    np.testing.assert_allclose(*actions, atol=1e-4)
    assert dtjax.evaluate(many.policy(), "Pendulum-v1", 2).returns.shape == (5, 2)


def test_streaming_gives_the_same_updates(data):
    np.testing.assert_allclose(losses(DT, data, stream=True)[1], losses(DT, data)[1], rtol=1e-5)


def test_only_kernels_decay():
    class Idle(Slope):
        def init(self, key, data):
            return Params({"bias": jnp.ones(2), "kernel": jnp.ones((2, 3)), "weight": jnp.ones(())})

    rule = update.Update(Training(learning_rate=0.1, warmup=0, weight_decay=0.5))
    seeds = jnp.zeros(1, int)
    state = rule.first_state(rule.first_params(Idle(), None, seeds), {"loss": jnp.zeros(1)})
    model = rule.apply(Idle(), state, jnp.zeros((1, 32)), seeds, 0, 60).model()
    np.testing.assert_allclose(model["bias"], 1)
    np.testing.assert_allclose(model["kernel"], 0.95)


def test_held_out_episodes_never_reach_the_weights(data, agents):
    rows = np.repeat(
        np.isin(range(data.episodes), held_out_episodes(data.episodes, 0.02)), data.lengths
    )
    spoiled = dataclasses.replace(
        data, actions=np.where(rows[:, None], np.nan, data.actions).astype(np.float32)
    )
    engine = Engine(agents["dt"].learner, spoiled, (0,))
    state = engine.advance(engine.place(engine.init()), 0, 200)
    chex.assert_tree_all_finite(state.params)
    assert np.isnan(engine.held_out_metrics(state)["loss"])


def test_starting_from_a_run_keeps_its_weights_and_scaling(agents, data):
    other = dtjax.load(arrays(seed=1))
    tuned = dtjax.train(DT.replace(learning_rate=1e-9), other, start_from=agents["dt"])
    chex.assert_trees_all_close(take(tuned.weights, 0), take(agents["dt"].weights, 0), atol=1e-6)
    np.testing.assert_array_equal(tuned.learner.scaling.mean, agents["dt"].learner.scaling.mean)
    with pytest.raises(dtjax.DtjaxError, match="width=16, not 32"):
        dtjax.train(DT.replace(width=32), other, start_from=agents["dt"])


def test_periodic_evaluation_and_tensorboard(data, tmp_path):
    pytest.importorskip("tensorboardX")
    dtjax.train(DT, data, tmp_path / "run", eval_every=10, eval_episodes=2, tensorboard=True)
    assert [
        row["step"] for row in open_run(tmp_path / "run").records("metrics") if "return" in row
    ] == [10, 20]
    (events,) = (tmp_path / "run/tensorboard/seed-0").iterdir()
    assert b"agent/held_out_loss" in events.read_bytes()


def test_numpy_numbers_are_settings(data, tmp_path):
    config = DT.replace(width=np.int64(16), learning_rate=np.float32(0.5**9), squash=np.False_)
    options = {"steps": np.int32(3), "seeds": np.arange(1), "log_every": 3.0}
    options["checkpoint_seconds"] = np.inf
    dtjax.train(config.replace(learning_rate=np.float64(2e-3)), data, tmp_path / "run", **options)
    assert dtjax.restore(tmp_path / "run").config == DT.replace(steps=3)
    assert type(config.learning_rate) is float
    with pytest.raises(dtjax.DtjaxError, match="a whole number"):
        DT.replace(width=np.float32(16.5))


def test_a_validation_set_gives_the_held_out_loss_and_is_needed_to_resume(data, tmp_path):
    far = arrays(seed=1) | {"actions": np.full((240, 1), 20.5)}
    agent = dtjax.train(DT, data, tmp_path / "run", steps=10, validation=far)
    assert agent.metrics[-1]["held_out_action_loss"] > 50 > 1 > agent.metrics[-1]["action_loss"]
    assert agent.config.held_out == 0
    with pytest.raises(dtjax.DtjaxError, match="pass it as validation"):
        dtjax.resume(tmp_path / "run", data, steps=20)
    resumed = dtjax.resume(tmp_path / "run", data, steps=20, validation=far)
    assert resumed.metrics[-1]["held_out_action_loss"] > 50
    with pytest.raises(dtjax.DtjaxError, match="observation space"):
        dtjax.train(DT, data, validation=arrays(states=4))


def test_a_critic_starts_from_anothers_target_networks(data):
    first = dtjax.train(TINY["critic"], data)
    config = TINY["critic"].replace(steps=1)
    second = dtjax.train(config, data, start_from=first, seeds=[5])
    old, new = (
        run.checkpoints["agent"].rest["held-twin-Dense_0-kernel"] for run in (first, second)
    )
    np.testing.assert_allclose(new, old, atol=1e-3)
