import jax
import numpy as np
import pytest

import dtjax
from dtjax import CriticLearner, Guide
from dtjax.data.windows import Split
from tests.support import TINY, arrays


def test_backups_stop_at_terminations_and_bootstrap_at_timeouts():
    row = np.arange(8.0)
    data = dtjax.load(arrays([4, 4]) | {"observations": row[:, None], "rewards": np.ones(8)})
    learner = CriticLearner.fit(dtjax.Critic(discount=0.5, long_backup=3), data)
    batch = learner.sample(
        jax.random.key(0), jax.device_put(Split(learner.steps(data), np.arange(8))), 200
    )
    rows, reached = (
        np.round(s[:, 0] * row.std() + row.mean()) for s in (batch.state, batch.long.state)
    )
    first = np.unique(rows, return_index=True)[1]
    earned = batch.long.earned[first] * learner.statistics["value_scale"]
    np.testing.assert_allclose(earned, [1.75, 1.75, 1.5, 1, 1.75, 1.5, 1, 0], rtol=1e-5)
    np.testing.assert_allclose(batch.long.weight[first], [0.125, 0, 0, 0, 0.125, 0.25, 0.5, 1])
    assert reached[first].tolist() == [3] * 4 + [7] * 4
    assert batch.usable[first].tolist() == [True] * 7 + [False]


@pytest.mark.slow
@pytest.mark.optimised
def test_q_is_learned_and_leads_dt_beyond_the_logged_mean():
    """One-step episodes that pay more for a larger action."""
    raw = arrays([1] * 300)
    raw |= {"rewards": 3 + raw["actions"][:, 0], "terminals": np.ones(300, bool)}
    critic = dtjax.Critic(width=32, steps=1500, batch_size=32, learning_rate=1e-2)
    agent = dtjax.train(TINY["bc"].replace(steps=200, learning_rate=1e-2), raw, critic=critic)
    q = Guide.of(agent.policy().params).q
    for name in ("improved", "supported"):
        np.testing.assert_allclose(
            q(name, np.zeros((2, 3)), np.array([[-1], [1]])), [2, 4], atol=0.2
        )
    for policy in (agent.policy(), agent.policy(critic="own")):
        assert dtjax.Actor(policy).act(np.zeros(3)) > 1.7


@pytest.mark.slow
@pytest.mark.optimised
def test_tt_stitches_short_walks_only_with_the_critic():
    data = dtjax.collect("maze")
    config = dtjax.TT(
        steps=800, width=32, head_width=64, bins=50, layers=1, context=5, learning_rate=1e-2
    )
    critic = dtjax.Critic(
        width=128, steps=10_000, batch_size=64, learning_rate=3e-3, target_rate=0.05, discount=0.97
    )
    agent = dtjax.train(config, data, critic=critic)
    search = {"beam_width": 8, "horizon": 3}
    guided, plain = (
        dtjax.evaluate(agent.policy(critic=use, **search), data.task, 20) for use in (True, False)
    )
    assert guided.mean.value >= 0.9 and plain.mean.value <= 0.3
