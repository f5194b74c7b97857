"""Progress, notes and warnings, which go to stderr."""

import contextlib
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator

from rich import progress
from rich.console import Console

_SECONDS_BETWEEN_LINES = 30


class DtjaxWarning(UserWarning):
    pass


def warn(message: str) -> None:
    warnings.warn(message, DtjaxWarning, stacklevel=3)


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)


@contextlib.contextmanager
def progress_bar(
    title: str, total: int, done: int = 0, show: bool = True
) -> Iterator[Callable[..., None]]:
    """Yields `advance(count, note)`. Outside a terminal, a line is printed now and then."""
    console = Console(stderr=True, markup=False)
    text = [
        progress.TextColumn(f"{{task.{name}}}", markup=False)
        for name in ("description", "fields[note]")
    ]
    columns = text[0], progress.BarColumn(), progress.MofNCompleteColumn()
    bar = progress.Progress(
        *columns, progress.TimeRemainingColumn(), text[1], console=console, refresh_per_second=2,
        disable=not (show and console.is_terminal), transient=True, redirect_stdout=False,
    )  # fmt: skip
    task = bar.add_task(title, total=total, completed=done, note="")
    printed = time.monotonic()

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal printed
        bar.update(task, advance=count, note=note)
        if show and bar.disable and time.monotonic() - printed > _SECONDS_BETWEEN_LINES:
            printed, state = time.monotonic(), bar.tasks[0]
            left = f"{state.time_remaining:.0f} s left" if state.time_remaining else ""
            console.print(f"{title} {state.completed:.0f}/{total} {left} {note}", soft_wrap=True)

    with contextlib.nullcontext() if bar.disable else bar:
        yield advance
