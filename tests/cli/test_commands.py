import json
from pathlib import Path

import numpy as np
import pytest

import dtjax
from dtjax.cli import COMMANDS, main
from dtjax.runs.folder import open_run
from tests.support import TINY, arrays, flags, python


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **arrays())

    def run(command, *more):
        capsys.readouterr()
        code = main([*command.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert code == 0, err
        return [json.loads(line) for line in out.splitlines()] if "--json" in command else out

    return run


def test_dt_from_data_to_export(cli):
    (about,) = cli("inspect data.npz --json")
    assert (about["episodes"], about["steps"]) == (24, 240)
    assert "12 terminated, 12 timed out" in cli("inspect data.npz")
    cli("train dt data.npz --out run --env Pendulum-v1 --seeds 0 1", *flags(TINY["dt"]))
    assert cli("resume run --steps 25 --json")[0]["stages"]["agent"]["step"] == 25
    rows = cli("eval run --episodes 3 --target-return -1 2 best --json")
    assert [row["options"]["target_return"] for row in rows] == [-1, 2, "best"]
    assert len(rows[0]["returns"]) == 6 and rows[0]["return_mean"] == pytest.approx(
        np.mean(rows[0]["returns"])
    )
    assert rows[0]["returns"] != rows[1]["returns"]
    assert cli("export run --out policy --json")[0]["largest_difference"] <= 1e-4
    (tuned,) = cli("train dt data.npz --out tuned --start-from run --steps 2 --json")
    assert tuned["stages"]["agent"]["settings"]["width"] == 16


@pytest.mark.slow
def test_tt_sweeps_imagines_reports_and_benchmarks(cli):
    cli("train tt data.npz --out run --env Pendulum-v1", *flags(TINY["step"]))
    assert "ms per decision" in cli("eval run --episodes 2 --beam-width 2 4 --horizon 2")
    (found,) = cli("imagine run --data data.npz --horizon 4 --follow --json")
    assert len(found["error"]) == 4 and all(Path(name).stat().st_size for name in found["figures"])
    cli("report run --episodes 0")
    assert Path("report-planning.png").exists()
    (row,) = cli("bench plan run --beam-width 4 --horizon 2 --seconds 0.01 --plot plan.png --json")
    assert row["tokens_per_s"] == pytest.approx(row["plans_per_s"] * 4 * (2 * 2 + 4))
    assert (
        row["median_ms"] <= row["p99_ms"]
        and 0 < row["matrix_share"] < 1
        and Path("plan.png").exists()
    )
    assert "compile s" in cli("bench train run --seconds 0.01")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fly", "no command 'fly'"),
        ("train data.npz", "dt|bc|tt"),
        ("train dt nothing.h5 --out run", "nothing.h5: there is no such file"),
        ("train dt data.npz --out run --steps 0", "steps must be above 0"),
        ("train dt data.npz --out run --env Nope-v0", "No environment is registered as 'Nope-v0'"),
        ("train dt data.npz --out data.npz", "already exists"),
        ("inspect data.npz --columns reward", "ROLE=NAME"),
        ("eval data.npz", "not a run folder"),
        ("collect flying --out set", "pendulum, key-door"),
    ],
)
def test_a_mistake_is_one_line_and_a_failing_exit(cli, capsys, command, cause):
    assert main(command.split()) == 1
    out, err = capsys.readouterr()
    assert not out and len(err.splitlines()) == 1 and cause in err
    assert not Path("run").exists()


def test_names_are_printed_as_text(cli):
    Path("data.npz").rename("[red]\x1b[2J.npz")
    assert r"[red]\x1b[2J.npz" in cli("inspect", "[red]\x1b[2J.npz")


def test_help_loads_no_jax():
    code = """
import contextlib, sys
from dtjax.cli import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert "jax" not in sys.modules and "numpy" not in sys.modules
"""
    assert python(code).count("usage:") == len(COMMANDS)


def test_a_score_is_stored_under_the_checkpoint_that_was_scored(cli, monkeypatch):
    cli("train critic data.npz --out run --env Pendulum-v1", *flags(TINY["critic"]))

    def train_on_meanwhile(*arguments, **options):
        dtjax.resume("run", steps=30)
        return dtjax.evaluate(*arguments, **options)

    monkeypatch.setattr("dtjax.runs.sweep.evaluate", train_on_meanwhile)
    cli("eval run --episodes 2")
    assert [row["step"] for row in open_run("run").records("evaluations")] == [20]
    assert "not evaluated" in dtjax.report("run", episodes=0).read_text()


def test_help_explains_every_agents_settings_and_options(capsys):
    for command, expected in [
        (
            "train tt",
            ["--head-width", "Of the step-level", "--critic-steps", "--eval-every", "a new run"],
        ),
        ("eval", ["--target-return", "--top-k", "TT: Futures kept", "--max-steps"]),
    ]:
        with pytest.raises(SystemExit):
            main([*command.split(), "--help"])
        text = capsys.readouterr().out
        assert all(words in text for words in expected) and "--score" not in text
