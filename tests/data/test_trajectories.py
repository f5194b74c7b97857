import dataclasses

import numpy as np
import pytest

import dtjax
from dtjax.data.joining import conform
from dtjax.data.summary import summarise
from tests.support import arrays


def test_best_keeps_the_highest_returns(data):
    np.testing.assert_allclose(np.sort(data.best(0.1).returns), np.sort(data.returns)[-3:])


def test_delayed_rewards_arrive_on_the_last_step(data):
    delayed = dtjax.load(data, delay_rewards=True)
    np.testing.assert_allclose(delayed.rewards[data.is_last()], data.returns, rtol=1e-6)
    assert not delayed.rewards[~data.is_last()].any()


def test_joining_keeps_every_step_and_widens_discrete_spaces():
    first = arrays([3]) | {"actions": [0, 1, 1]}
    second = arrays([2]) | {"actions": [-1, 2]}
    joined = dtjax.load(first, second)
    assert joined.lengths.tolist() == [3, 2]
    assert joined.action_space.unflatten(joined.actions).tolist() == [0, 1, 1, -1, 2]


def test_joining_other_spaces_names_both():
    with pytest.raises(dtjax.DtjaxError, match=r"Box\(4,\).*Box\(3,\)"):
        dtjax.load(arrays(), arrays(states=4))


def test_the_summary_finds_constant_columns_and_endings():
    raw = arrays([3, 4, 5])
    raw["observations"][:, 1] = 7
    found = summarise(dtjax.load(raw))
    assert found["constant_columns"] == ["observation[1]"]
    assert (found["terminated"], found["timed_out"]) == (2, 1)
    assert sum(found["return_histogram"]["counts"]) == 3


def test_joined_sets_name_an_environment_only_if_they_agree_on_its_options(data):
    plain, short = (
        dataclasses.replace(data, task=dtjax.Task("Pendulum-v1", options))
        for options in ({}, {"max_episode_steps": 5})
    )
    assert dtjax.load(short, short).task == short.task and dtjax.load(plain, short).task is None


def test_a_set_with_fewer_discrete_values_conforms_and_one_with_more_does_not():
    def logged(*actions):
        return dtjax.load(arrays([len(actions)]) | {"actions": np.array(actions)})

    found = conform(logged(0, 1), logged(-1, 0, 2))
    assert found.action_space.unflatten(found.actions).tolist() == [0, 1]
    assert found.action_space == logged(-1, 0, 2).action_space
    with pytest.raises(dtjax.DtjaxError, match="action space"):
        conform(logged(0, 3), logged(-1, 0, 2))
