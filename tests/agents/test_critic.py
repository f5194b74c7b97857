import numpy as np
import pytest

import dtjax
from dtjax.agents.advantage.moments import Backup
from dtjax.data.trajectories import Profile
from dtjax.data.windows import as_steps
from tests.support import TINY, arrays


def test_backups_stop_at_terminations_and_bootstrap_at_timeouts():
    data = dtjax.load(arrays([4, 4]))
    backup = Backup.of(as_steps(data, np.ones(8)), np.arange(8), 3, 0.5, Profile.of(data))
    np.testing.assert_allclose(backup.earned, [1.75, 1.75, 1.5, 1, 1.75, 1.5, 1, 0])
    np.testing.assert_allclose(backup.weight, [0.125, 0, 0, 0, 0.125, 0.25, 0.5, 1])
    assert backup.row.tolist() == [3] * 4 + [7] * 4
    assert backup.usable.tolist() == [True] * 7 + [False]


@pytest.mark.slow
@pytest.mark.optimised
def test_a_critic_with_a_fixed_pull_learns_q_and_leads_dt_beyond_the_logged_mean():
    """One-step episodes that pay more for a larger action."""
    raw = arrays([1] * 300)
    raw |= {"rewards": 3 + raw["actions"][:, 0], "terminals": np.ones(300, bool)}
    critic = TINY["critic"].replace(width=32, steps=1500, batch_size=32, learning_rate=1e-2)
    agent = dtjax.train(TINY["bc"].replace(steps=200, learning_rate=1e-2), raw, critic=critic)
    learner, weights = agent.policy().params.helpers["critic"]
    for name in ("improved", "supported"):
        worth = learner.worth(weights, name, np.zeros((2, 3)), np.array([[-1], [1]]))
        np.testing.assert_allclose(worth, [2, 4], atol=0.2)
    for policy in (agent.policy(), agent.policy(critic="own")):
        assert dtjax.Actor(policy).act(np.zeros(3)) > 1.7


@pytest.mark.slow
@pytest.mark.optimised
def test_tt_by_returns_stitches_short_walks_only_with_the_critic():
    data = dtjax.collect("maze")
    config = dtjax.TT(
        steps=800, width=32, head_width=64, bins=50, layers=1, context=5, learning_rate=1e-2
    )
    critic = dtjax.Critic(
        width=128, steps=10_000, batch_size=64, learning_rate=3e-3, target_rate=0.05, discount=0.97
    )
    agent = dtjax.train(config.replace(advantage=False), data, critic=critic)
    search = {"beam_width": 8, "horizon": 3}
    guided, plain = (
        dtjax.evaluate(agent.policy(critic=use, **search), data.task, 20) for use in (True, False)
    )
    assert guided.mean.value >= 0.9 and plain.mean.value <= 0.3
