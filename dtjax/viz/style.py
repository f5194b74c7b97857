"""One look for every figure, at a size that stays readable in a paper's column."""

import contextlib
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from dtjax.folders import writing

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
GREY = "#888888"
_OURS = b"tEXtSoftware\0dtjax"  # as `png` writes it
_STYLE: Any = {
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.parse_math": False,  # a run's name is text, whatever dollar signs it has
}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@contextlib.contextmanager
def panels(
    count: int = 1, across: int = 3, size: tuple[float, float] | None = None
) -> Iterator[tuple[Figure, list[Any]]]:
    """A figure that needs no display and touches no global state."""
    across = min(across, count)
    down = -(-count // across)
    width, height = size or ((5.6, 3.6) if count == 1 else (3.7, 2.9))
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width * across, height * down), layout="constrained")
        yield figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(buffer, format="png", dpi=150, metadata={"Software": "dtjax"})
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(figure))


def save_beside(figure: Figure, path: Path) -> Path:
    """Under a name that we chose, and so never over a file that we did not draw."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in itertools.count(1))
    with writing(path):
        free = next(p for p in names if not p.exists() or (p.is_file() and _OURS in p.read_bytes()))
    save(figure, free)
    return free


def plain_log_axis(axis: Any) -> None:
    """Matplotlib's own log labels are mathematics, which the style switches off."""
    from matplotlib import ticker

    axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())
