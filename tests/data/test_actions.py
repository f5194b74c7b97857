"""Actions as logs really hold them: ids, words, mixed columns and masks."""

import numpy as np
import pytest

import dtjax
from dtjax.data.joining import conform
from tests.support import arrays

STEPS = 240
IDS, WORDS = np.array([3, 17, 58, 140, 205]), np.array(["left", "none", "Right"])


def logged(actions, **more):
    return dtjax.load(arrays() | {"actions": actions} | more)


def cycle(values):
    return np.resize(values, STEPS)


def raw(data):
    return data.action_space.decoded(data.action_space.unflatten(data.actions))


@pytest.mark.parametrize(
    ("values", "described"),
    [
        (np.arange(18, 25), "{18, 19, 20, 21, 22, 23, 24}"),
        (IDS.astype(float), "{3, 17, 58, 140, 205}"),
        (np.float32([0.1, 0.25]), "{0.1, 0.25}"),
        (np.array([4006381333931, 4006381333932]), "{4006381333931, 4006381333932}"),
        (WORDS, "{left, none, Right}"),
        (np.array([0, 1, 3]), "Discrete(4)"),
        (np.linspace(0, 1, 40, dtype=np.float32), "Box(1,)"),
    ],
)
def test_a_column_keeps_its_own_values(values, described):
    data = logged(cycle(values))
    assert str(data.action_space) == described
    np.testing.assert_array_equal(raw(data).ravel(), cycle(values))
    space = data.action_space
    assert type(space).from_json(space.to_json()) == space


def test_columns_of_both_kinds_lie_side_by_side():
    actions = np.stack([cycle([1, 2, 3]), np.linspace(-1, 1, STEPS)], axis=1)
    data = logged(actions)
    assert data.action_space.choices == (3, 0)
    np.testing.assert_allclose(raw(data), actions, atol=1e-7)


def test_a_table_may_hold_words_in_any_case_beside_numbers_and_masks(tmp_path):
    pandas = pytest.importorskip("pandas")
    words, flags = cycle(["left", "none", "Right", " LEFT", "right"]), np.ones((STEPS, 3), int)
    flags[1::5, 0] = 0
    table = {"episode": np.arange(STEPS) // 8, "obs": np.sin(np.arange(STEPS)), "reward": 1.0}
    table |= {"action_turn": words, "action_speed": np.linspace(0, 1, STEPS)}
    table |= {f"action_mask_{at}": flags[:, at] for at in range(3)}
    pandas.DataFrame(table).to_csv(tmp_path / "log.csv", index=False)
    data = dtjax.load(tmp_path / "log.csv")
    assert raw(data)[:5, 0].tolist() == ["left", "none", "Right", "left", "Right"]
    np.testing.assert_allclose(data.actions[:, 1], table["action_speed"], atol=1e-7)
    np.testing.assert_array_equal(data.masks, flags)
    words[9] = ""
    pandas.DataFrame(table).to_csv(tmp_path / "log.csv", index=False)
    assert dtjax.load(tmp_path / "log.csv").lengths[:4].tolist() == [8, 1, 6, 8]


def test_joined_sets_and_validation_sets_agree_on_what_each_choice_means():
    few, others = logged(cycle(IDS[1:3])), logged(cycle(IDS[2:]), action_mask=np.ones((STEPS, 3)))
    joined = dtjax.load(few, others)
    np.testing.assert_array_equal(raw(joined), np.r_[cycle(IDS[1:3]), cycle(IDS[2:])])
    assert joined.masks[[0, -1]].tolist() == [[1, 1, 1, 1], [0, 1, 1, 1]]
    np.testing.assert_array_equal(raw(conform(few, joined)), raw(few))
    with pytest.raises(dtjax.DtjaxError, match="use data from the same task"):
        conform(others, few)


def test_a_mask_sets_the_number_of_choices_and_must_fit_the_log():
    mask = np.ones((STEPS, 4), bool)
    assert str(logged(cycle([0, 1]), action_mask=mask).action_space) == "Discrete(4)"
    with pytest.raises(dtjax.DtjaxError, match=r"mask has 4 columns.*5 choices"):
        logged(cycle(IDS), action_mask=mask)
    mask[13, 1] = False
    with pytest.raises(dtjax.DtjaxError, match=r"mask of the action taken.*episode 1, step 1"):
        logged(cycle([0, 1]), action_mask=mask)
