"""Episodes are found once, by all the evidence."""

import numpy as np
import pytest

import dtjax

pandas = pytest.importorskip("pandas")


def log(rows, **marks):
    """Rewards number the rows, so that they show their order."""
    values = {"obs": np.arange(rows) + 0.5, "action": np.arange(rows) / 7}
    return values | {"reward": np.arange(float(rows))} | marks


def episodes(data):
    return [each.astype(int).tolist() for each in np.split(data.rewards, data.ends[:-1])]


def hours(*each):
    return np.datetime64("2024-03-30T00") + np.array(each, "timedelta64[h]")


def shards(arrays, *cuts):
    spans = zip((0, *cuts), (*cuts, None), strict=True)
    return [{name: np.array(x)[a:b] for name, x in arrays.items()} for a, b in spans]


FOUND = {
    "row numbers": (log(3, indices=[0, 1, 2]), [[0, 1, 2]]),
    "no marks": (log(3), [[0, 1, 2]]),
    "interleaved ids": (log(4, episode=[5, 3, 5, 3]), [[0, 2], [1, 3]]),
    "interleaved workers": (log(4, env_id=[0, 1, 0, 1], done=[1, 0, 0, 1]), [[0], [2], [1, 3]]),
    "ids per worker": (log(4, worker=[0, 1, 0, 1], episode=[0, 0, 0, 1]), [[0, 2], [1], [3]]),
    "a counter that restarts": (log(4, episode=[0, 1, 0, 1], done=[1] * 4), [[0], [1], [2], [3]]),
    "ids and steps that restart": (
        log(6, episode=[0, 0, 1, 1, 0, 0], step=[0, 1] * 3),
        [[0, 1], [2, 3], [4, 5]],
    ),
    "shuffled steps": (log(3, episode=[1] * 3, t=[2, 0, 1]), [[1, 2, 0]]),
    "a temperature": (log(3, episode=[1] * 3, T=[21, 20, 19]), [[0, 1, 2]]),
    "a countdown": (log(3, episode=[1] * 3, time=[3.0, 2.0, 1.0]), [[0, 1, 2]]),
    "missing steps": (log(6, episode=[1] * 6, step=[0, 1, 2, 3, 7, 8]), [[0, 1, 2, 3], [4, 5]]),
    "an outage": (log(6, timestamp=hours(0, 1, 2, 5, 6, 7)), [[0, 1, 2], [3, 4, 5]]),
    "an outage in an episode": (
        log(13, episode=[1] * 13, timestamp=hours(*range(11), 20, 21)),
        [list(range(11)), [11, 12]],
    ),
    "an outage and a blank time": (
        log(12, timestamp=hours(*range(6), *range(9, 14), "NaT")),
        [list(range(6)), list(range(6, 12))],
    ),
    "the newest first": (log(3, timestamp=hours(2, 1, 0)), [[2, 1, 0]]),
    "clocks go back": (log(6, timestamp=hours(0, 1, 2, 2, 3, 4)), [[0, 1, 2], [3, 4, 5]]),
    "a slow computer": (log(5, done=[0] * 5, time=[0.1, 0.21, 0.3, 0.9, 1.0]), [[0, 1, 2, 3, 4]]),
    "machines": (log(4, env_id=list("abab"), timestamp=hours(0, 0, 1, 1)), [[0, 2], [1, 3]]),
    "a dropped timeout": (
        log(5, terminal=[0] * 5, next_obs=[1.5, 2.5, 9.0, 4.5, 9.0]),
        [[0, 1, 2], [3, 4]],
    ),
    "a lost life": (log(3, episode=[1] * 3, step=[0, 1, 2], done=[1, 0, 1]), [[0, 1, 2]]),
}


@pytest.mark.parametrize("as_source", [dict, pandas.DataFrame])
@pytest.mark.parametrize("name", FOUND)
def test_arrays_and_tables_give_the_same_episodes(name, as_source):
    arrays, expected = FOUND[name]
    assert episodes(dtjax.load(as_source(arrays))) == expected


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (shards(log(4, episode=[7, 8, 8, 9]), 2), [[0], [1, 2], [3]]),
        (shards(log(4, episode=[0, 1, 0, 1]), 2), [[0], [1], [2], [3]]),
        (shards(log(4, episode=[0] * 4), 2), [[0, 1], [2, 3]]),
        (shards(log(4, episode=[0] * 4, done=[0, 0, 0, 1]), 2), [[0, 1, 2, 3]]),
        (shards(log(4, episode=[0] * 4, step=[0, 1, 0, 1]), 2), [[0, 1], [2, 3]]),
        (shards(log(4, episode=[0] * 4, step=[2, 3, 0, 1]), 2), [[2, 3, 0, 1]]),
        (shards(log(4, episode=[0, 1, 0, 1], done=[1, 0, 1, 1]), 2), [[0], [1], [2], [3]]),
        (shards(log(4, done=[0] * 4), 2), [[0, 1], [2, 3]]),
        (shards(log(4, timestamp=hours(0, 1, 2, 3)), 2), [[0, 1, 2, 3]]),
        (shards(log(4, timestamp=hours(0, 1, 0, 1)), 2), [[0, 1], [2, 3]]),
        (shards(log(4, next_obs=np.arange(4) + 1.5), 2), [[0, 1, 2, 3]]),
    ],
)
def test_an_episode_runs_on_into_another_file_only_on_evidence(sources, expected):
    assert episodes(dtjax.load(*sources)) == expected


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ([log(4, next_obs=[7.0] * 4)], "rows are not in order"),
        ([log(4, timestamp=hours(0, 0, 1, 1))], "machines seem interleaved.*env=NAME"),
        ([log(4, step=[0, 0, 1, 1])], "episodes seem interleaved"),
        ([log(3, episode=[1] * 3, done=[1, 0, 1])], "row 0 is flagged as an end, but its episode"),
        ([log(6, episode=[0, 0, 1, 1, 0, 0])], "id comes back at row 4"),
        (shards(log(8, episode=[0, 1] * 4), 4), "may or may not run on"),
    ],
)
def test_evidence_that_disagrees_is_refused(sources, cause):
    with pytest.raises(dtjax.DtjaxError, match=cause):
        dtjax.load(*sources)


def test_a_role_can_be_given_to_no_column():
    arrays = log(3, episode=[1] * 3, done=[1, 0, 1])
    assert episodes(dtjax.load(arrays, columns={"episode": ""})) == [[0], [1, 2]]
    assert episodes(dtjax.load(arrays, columns={"done": ""})) == [[0, 1, 2]]


def test_an_ending_is_a_termination_only_if_a_flag_says_so():
    ids = {"episode": [0, 0, 1, 1, 2]}
    assert not dtjax.load(log(5, **ids)).terminated.any()
    assert not dtjax.load(log(5, **ids, truncated=[0, 1, 0, 0, 0])).terminated.any()
    flags = {"terminateds": [0, 1, 0, 0, 0], "truncateds": [0, 0, 0, 1, 0]}
    assert dtjax.load(log(5, **flags)).terminated.tolist() == [True, False, False]


@pytest.mark.parametrize(
    "marks", [{"indices": [2]}, {"episode_starts": [0, 2]}, {"episode_ends": [2, 5]}]
)
def test_offsets_with_final_observations_and_a_flag_per_episode(marks):
    data = dtjax.load(log(5, obs=[0.0, 1, 9, 2, 3, 4, 9], terminal=[False, True], **marks))
    assert episodes(data) == [[0, 1], [2, 3, 4]] and data.terminated.tolist() == [False, True]
    assert data.observations.vector.ravel().tolist() == [0, 1, 2, 3, 4]


def test_a_list_of_steps_is_not_a_list_of_episodes():
    steps = [{"obs": [0.1, 0.2], "action": 0.5, "reward": n, "done": n == 1} for n in range(3)]
    data = dtjax.load(steps)
    assert episodes(data) == [[0, 1], [2]] and data.observation_space.columns == 2


def test_dummy_first_actions_are_those_of_the_step_before():
    def dreamed(first_action):
        marks = {"is_first": [1, 0, 0], "is_last": [0, 0, 1], "is_terminal": [0, 0, 1]}
        return dtjax.load(log(3, action=[first_action, 0.25, 0.5], **marks))

    data = dreamed(0)
    assert episodes(data) == [[1, 2]] and data.terminated.all()
    assert data.observations.vector.ravel().tolist() == [0.5, 1.5]
    assert data.actions.ravel().tolist() == [0.25, 0.5]
    assert dreamed(0.1).steps == 3
    stepped = log(6, step_type=[0, 1, 2] * 2, action=[0, 0.25, 0.5] * 2, reward=[0, 1, 2] * 2)
    assert episodes(dtjax.load(stepped)) == [[1, 2], [1, 2]]


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%d/%m/%y %H:%M",
        "%H:%M",
    ],
)
@pytest.mark.parametrize("start", ["2024-02-01", "2024-01-12"])
def test_dates_as_people_write_them(tmp_path, form, start):
    times = pandas.date_range(start, periods=20, freq="4h").delete(9)
    pandas.DataFrame(log(19, when=times.strftime(form))).to_csv(tmp_path / "log.csv", index=False)
    assert dtjax.load(tmp_path / "log.csv", columns={"time": "when"}).lengths.tolist() == [9, 10]


def test_a_date_beside_a_time_of_day():
    times = pandas.date_range("2024-02-01", periods=20, freq="4h").delete(9)
    both = {"Date": times.strftime("%Y-%m-%d"), "Time": times.strftime("%H:%M")}
    assert dtjax.load(pandas.DataFrame(log(19, **both))).lengths.tolist() == [9, 10]
