import numpy as np
import pytest
from hypothesis import given, strategies as st

import dtjax
from tests.support import arrays

pandas = pytest.importorskip("pandas")

HEADER = "episode,step,obs_0,obs_1,action,reward,terminated\n"
ROWS = [
    "7,0,0.5,-1.25,0.1,1.5,0",
    "7,1,0.25,2.5,0.2,2,1",
    "9,0,1.5,3.125,0.3,-1,0",
    "9,1,2.5,4,0.4,0.5,0",
]
CLEAN = HEADER + "\n".join(ROWS) + "\n"


def read(folder, text, **options):
    path = folder / "log.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return dtjax.load(path, **options)


def flags(no, yes):
    return CLEAN.replace(",0\n", f",{no}\n").replace(",1\n", f",{yes}\n")


def test_the_clean_table(tmp_path):
    data = read(tmp_path, CLEAN)
    assert data.returns.tolist() == [3.5, -0.5] and data.terminated.tolist() == [True, False]
    assert data.observations.vector.tolist() == [[0.5, -1.25], [0.25, 2.5], [1.5, 3.125], [2.5, 4]]


VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": '"'
    + CLEAN.replace(",", '"|"').replace("\n", '"\n"').replace(".", ",").replace("|", ",")[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "title": 'Log of the "reward test, día 3\nsep=,\n\n' + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "True": flags("False", "True"),
    "yes": flags("no", " YES "),
    "blank flags": flags("", "1"),
    "interleaved": HEADER + "\n".join(ROWS[i] for i in (0, 2, 1, 3)),
    "out of order": HEADER + "\n".join(ROWS[i] for i in (1, 3, 2, 0)),
    "repeated header": HEADER + "\n".join([*ROWS[:2], HEADER.strip(), *ROWS[2:]]),
    "final observations": CLEAN + "9,2,0,0,,,\n7,2,0,0,,,\n",
    "a total": CLEAN + "Total,,4.75,8.375,1,3,1\n",
    "19-digit ids": CLEAN.replace("\n7,", "\n1700000000000000001,").replace(
        "\n9,", "\n1700000000000000002,"
    )
    + "\n\n",
    "ids 1.1 and 1.10": CLEAN.replace("\n7,", "\n1.1,").replace("\n9,", "\n1.10,"),
    "a column twice": "\n".join(f"{line},{line.split(',')[2]}" for line in CLEAN.splitlines()),
    "no ids": "\n".join(line.split(",", 1)[1] for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_tables_as_people_save_them(tmp_path, name):
    assert read(tmp_path, VARIANTS[name]).fingerprint() == read(tmp_path, CLEAN).fingerprint()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3.125", "abc"), "'abc' in column 'obs_1', line 4, is not a number"),
        (CLEAN.replace("3.125", "inf"), r"obs_1 is inf in episode 1, step 0 \(line 4\)"),
        (CLEAN.removeprefix(HEADER), "no header"),
        (CLEAN.replace("9,", "Köhler,").encode("cp1252"), "not UTF-8"),
        ((CLEAN + 200 * "\n" + "ö").encode("cp1252"), "not UTF-8"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (CLEAN.replace("3.125", "3,125"), "line 4 has more cells"),
        (CLEAN.replace(".", ","), "more cells|do not match"),
        (CLEAN.replace("9,1,", "9,0,"), "line 5 has no step number, or one that"),
        (CLEAN.replace("9,1,", ",1,"), "line 5 has no 'episode'"),
        (CLEAN.replace("obs_1", "obs_0"), "two columns are named 'obs_0'"),
        (CLEAN.replace("action", "u"), "no action was found.*--columns action=NAME"),
        (CLEAN.replace(",", ";").replace("0.1", "0,1"), "decimal commas"),
        ("obs;action;reward;done\n1,234;1;2;1\n", "decimal or a thousands comma"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        (CLEAN.replace(",-1,", ",(1),"), "line 4, is not a number"),
        (HEADER, "no episodes"),
        ("", "no episodes"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(dtjax.DtjaxError, match=f"log.csv: .*({message})"):
        read(tmp_path, text)


def test_options_settle_names_and_the_decimal_mark(tmp_path):
    text = "X;joint a;joint b;u;gain;done\n1,234;2;3;1;2;1\n"
    columns = {"observation": "x,joint*", "action": "U", "reward": "gain"}
    for decimal, first in [(",", 1.234), (".", 1234)]:
        data = read(tmp_path, text, columns=columns, decimal=decimal)
        np.testing.assert_allclose(data.observations.vector, [[first, 2, 3]])


def test_thousands_marks_beside_decimal_commas(tmp_path):
    data = read(tmp_path, "obs;action;reward;done\n1\u00a0234,5;0,5;1.000;0\n1.234,5;0,1;2;1\n")
    assert data.rewards.tolist() == [1000, 2] and (data.observations.vector == 1234.5).all()


def test_numbered_columns_are_ordered_and_next_states_are_left_out():
    frame = pandas.DataFrame(
        {
            "obs_10": [3.5],
            "obs_2": [2.5],
            "next_obs_2": [9],
            "action": [1],
            "action_prob": [0.5],
            "reward": [0],
            "done": [1],
        }
    )
    data = dtjax.load(frame)
    assert (
        data.observations.vector.tolist() == [[2.5, 3.5]]
        and str(data.action_space) == "Discrete(2)"
    )
    assert "Not used: next_obs_2, action_prob." in data.notes


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5))
def test_frames_parquet_and_csv_with_list_cells_equal_the_arrays(tmp_path_factory, lengths):
    raw, folder = arrays(lengths, actions=2), tmp_path_factory.mktemp("tables")
    frame = pandas.DataFrame({name: column.tolist() for name, column in raw.items()})
    frame.to_parquet(folder / "set.parquet")
    frame.to_csv(folder / "set.csv")
    for source in (frame, folder / "set.parquet", folder / "set.csv"):
        assert dtjax.load(source).fingerprint() == dtjax.load(raw).fingerprint()
