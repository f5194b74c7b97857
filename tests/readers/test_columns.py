"""Columns are known by their names, and their values keep their meaning."""

import numpy as np
import pytest

import dtjax
from dtjax.data.joining import conform
from tests.support import arrays

pandas = pytest.importorskip("pandas")


def table(**columns):
    return pandas.DataFrame({"action": 0.5, "reward": 1.0} | columns)


def test_joined_sources_agree_by_name_and_not_by_place():
    first = table(obs_heat=[20.5], obs_flow=[900.5], action_gear=["low"], action_push=[0.5])
    first = first.drop(columns="action")
    second = first[first.columns[::-1]].rename(columns=str.upper)
    for sources in [(first, second), (dtjax.load(first), dtjax.load(second))]:
        data = dtjax.load(*sources)
        assert data.observations.vector.tolist() == [[20.5, 900.5]] * 2
        assert data.actions.tolist() == [[0, 0.5]] * 2
    assert conform(dtjax.load(second), data).observations.vector.tolist() == [[20.5, 900.5]]
    with pytest.raises(dtjax.DtjaxError, match=r"obs_heat, obs_price, but .* obs_heat, obs_flow"):
        dtjax.load(first, first.rename(columns={"obs_flow": "obs_price"}))


def test_two_robots_of_one_shape_are_not_joined(tmp_path):
    for robot, height in [("walker2d", 1.25), ("halfcheetah", 0.0)]:
        raw = arrays(states=17, actions=6) | {"observations": np.full((240, 17), height)}
        np.savez(tmp_path / f"{robot}-medium-v2.npz", **raw)
    with pytest.raises(dtjax.DtjaxError, match=r"Walker2d.*HalfCheetah"):
        dtjax.load(tmp_path)


@pytest.mark.parametrize(
    ("now", "then"), [("s", "s'"), ("state", "state_"), ("obs_0", "obs_new_0"), ("obs", "new_obs")]
)
def test_a_next_state_is_no_observation(now, then):
    data = dtjax.load(table(**{now: [0.5, 1.5, 4.5], then: [1.5, 2.5, 5.5]}))
    assert data.observation_space.columns == 1 and data.lengths.tolist() == [2, 1]


def test_words_inside_names_decide_nothing():
    frame = table(obs_new_cases=[1.5], action_angle=0.5, action_distance=3.5, action_logp=-1.0)
    data = dtjax.load(frame.drop(columns="action"))
    assert data.observation_space.column_names("") == ["obs_new_cases"]
    assert data.action_space.column_names("") == ["action_angle", "action_distance"]
    assert "Not used: action_logp." in data.notes


@pytest.mark.parametrize("as_source", [dict, pandas.DataFrame, lambda fields: [fields]])
@pytest.mark.parametrize(
    "options",
    [
        {"columns": {"observation": "obs,sped"}},
        {"columns": {"time": "sped"}},
        {"types": {"sped": "discrete"}},
        {"reward": "obs - sped"},
    ],
)
def test_an_option_that_matches_nothing_is_refused_for_every_source(as_source, options):
    with pytest.raises(dtjax.DtjaxError, match="'sped'"):
        dtjax.load(as_source({"obs": [0.5], "speed": [1.5], "action": [0.5]}), **options)


def test_types_overrule_what_the_values_suggest():
    frame = table(obs_bay=[7, 3, 7], obs_lot=["3A", "2B", "3a"], action=[1, 2, 1])
    data = dtjax.load(frame, types={"obs_*": "discrete", "action": "continuous"})
    assert data.observation_space.values == ((3, 7), ("2B", "3A"))
    assert data.observations.vector.tolist() == [[1, 1], [0, 0], [1, 1]]
    assert str(data.action_space) == "Box(1,)"
    with pytest.raises(dtjax.DtjaxError, match="--types obs_lot=discrete"):
        dtjax.load(frame)
    raw = arrays(actions=2) | {"actions": np.resize([0, 1, 1, 3], (240, 2))}
    assert dtjax.load(raw, types={"actions[1]": "continuous"}).action_space.choices == (2, 0)


def test_spellings_of_a_word_are_one_category():
    data = dtjax.load(table(obs=["Caf\u00e9", " cafe\u0301", "tea"]))
    assert data.observation_space.values == (("Caf\u00e9", "tea"),)


def test_empty_cells_follow_the_stated_rule_and_are_counted():
    frame = table(
        episode=[1, 1, 1, 2, 2, 2, 2],
        obs_x=[1.5, None, 3.5, None, 5.5, 6.5, 7.5],
        obs_mode=["on", "idle", None, "on", "on", "on", "on"],
        action=[0.5, 0.5, 0.5, 0.5, 0.5, None, 0.5],
    )
    data = dtjax.load(frame, reward="obs_x * (obs_mode == 'ON')", columns={"reward": ""})
    assert data.observations.vector.T.tolist() == [
        [1.5, 1.5, 3.5, 5.5, 5.5, 7.5],
        [1, 0, 0, 1, 1, 1],
    ]
    assert data.lengths.tolist() == [3, 2, 1] and data.rewards.tolist() == [
        1.5,
        0,
        0,
        5.5,
        5.5,
        7.5,
    ]
    assert "3 empty cells take the value before: obs_x 2, obs_mode 1." in data.notes
    assert any("1 of them cut an episode, first row 5" in note for note in data.notes)


def test_mostly_empty_rewards_are_not_dropped_or_zeroed_unasked():
    frame = table(obs=np.arange(4.0), reward=[None, None, None, 1])
    with pytest.raises(dtjax.DtjaxError, match="filled"):
        dtjax.load(frame)
    assert dtjax.load(frame, reward="filled(reward, 0)").rewards.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("formula", "rewards"),
    [
        ("-Room_C ** 2 / 2", [-0.5, -2, -8]),
        ("max(0, room_c - 2, obs[1]) + clip(room_c, 2, 3)", [2, 3, 5]),
        ("where((room_c > 1) & (obs[1] == 0), 7, abs(-1))", [1, 1, 7]),
        ("next(room_c) - room_c", [1, 2]),
    ],
)
def test_a_reward_as_a_formula(formula, rewards):
    raw = {"obs": np.eye(3), "action": [0.5] * 3, "Room °C": [1, 2, 4]}
    assert dtjax.load(raw, reward=formula).rewards.tolist() == rewards


@pytest.mark.parametrize(
    "formula",
    [
        "__import__('os').getcwd()",
        "obs.tofile('written')",
        "obs.__class__",
        "[x for x in obs]",
        "(lambda: 1)()",
        "f'{obs}'",
        "abs(obs, out=obs)",
        "'a' * 10 ** 10",
        "9 ** 9 ** 9 ** 9",
        "1 < obs < 2",
        "obs[0]",
        "obs +",
        "(" * 999,
    ],
)
def test_a_formula_does_nothing_but_arithmetic(formula, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dtjax.DtjaxError, match=r"formula|reward is inf"):
        dtjax.load({"obs": [0.5, 1.5], "action": [0.5] * 2}, reward=formula)
    assert not list(tmp_path.iterdir())


def test_map_coordinates_keep_their_centimetres_when_joined():
    east = 5.4e6 + np.arange(30) / 100
    near, far = (dtjax.load(table(obs_east=east + away, obs_speed=0.5)) for away in (0, 20))
    data = dtjax.load(near, far)
    found = data.observation_space.unflatten(data.observations.vector)
    np.testing.assert_allclose(found[:, 0], np.r_[east, east + 20], atol=1e-5, rtol=0)
    with pytest.raises(dtjax.DtjaxError, match="float32 would lose"):
        dtjax.load(table(obs=east, action=east))


def test_list_cells_as_programs_print_them(tmp_path):
    cells = [
        "[1.5 2. ]",
        "array([1.5, 2.], dtype=float32)",
        "(1.5, 2)",
        "[np.float64(1.5), 2e0]",
        "",
    ]
    table(obs=cells).to_csv(tmp_path / "log.csv")
    assert dtjax.load(tmp_path / "log.csv").observations.vector.tolist() == [[1.5, 2]] * 5
    for cell, cause in [
        ("[1, 2, 3]", "line 7, does not have 2"),
        ("[1, x]", "line 7, is not a list"),
    ]:
        table(obs=[*cells, cell]).to_csv(tmp_path / "log.csv")
        with pytest.raises(dtjax.DtjaxError, match=cause):
            dtjax.load(tmp_path / "log.csv")
