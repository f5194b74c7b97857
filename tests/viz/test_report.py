import re

import pytest

import dtjax
from dtjax.viz.style import panels, png
from tests.support import TINY

NAME = "<script>alert($1$)"


def test_a_report_is_self_contained_and_names_stay_text(data, tmp_path):
    named = type(data)(
        **{field: getattr(data, field) for field in data.__dataclass_fields__} | {"name": NAME}
    )
    dtjax.train(TINY["dt"], named, tmp_path / NAME, seeds=[0, 1])
    page = dtjax.report(tmp_path / NAME, tmp_path / "out", episodes=2)
    text = page.read_text()
    assert "<script" not in text and text.count("&lt;script&gt;") == 2
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', text))
    figures = {path.stem for path in page.parent.glob("*.png")}
    assert figures == {f"report-{name}" for name in ("data", "learning", "scores", "target")}

    stored = (tmp_path / NAME / "evaluations.jsonl").read_text()
    assert dtjax.report(tmp_path / NAME, tmp_path / "out", episodes=2).read_text() == text
    assert (tmp_path / NAME / "evaluations.jsonl").read_text() == stored


def test_another_page_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(dtjax.DtjaxError, match="not a dtjax report"):
        dtjax.report([tmp_path], tmp_path / "index.html")


def test_dollar_signs_are_not_mathematics():
    with panels() as (figure, (plot,)):
        plot.set_title(r"$\nonsense$")
    assert png(figure).startswith(b"\x89PNG")


def test_a_video_has_a_frame_per_step(agents, tmp_path, monkeypatch):
    imageio = pytest.importorskip("imageio.v2")
    pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    result = dtjax.record_video(agents["dt"].policy(), "Pendulum-v1", tmp_path / "film.mp4")
    with imageio.get_reader(tmp_path / "film.mp4") as film:
        assert film.count_frames() == result.lengths[0] == 200
    with pytest.raises(dtjax.DtjaxError, match="does not render"):
        dtjax.record_video(agents["dt"].policy(), "dtjax/Maze-v0", tmp_path / "other.mp4")


def test_a_picture_of_the_users_survives_and_our_own_is_redrawn(agents, tmp_path):
    (tmp_path / "results-data.png").write_bytes(b"mine")
    for _ in range(2):
        dtjax.report(agents["dt"], tmp_path / "results.html", episodes=0)
    assert (tmp_path / "results-data.png").read_bytes() == b"mine"
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "results-data.png",
        "results-data-2.png",
    }
