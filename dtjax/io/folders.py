"""Writes files and folders so that a crash or a full disk never leaves half of one."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dtjax.errors import DtjaxError, first_line


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DtjaxError(
            f"Cannot write to {path} ({error.strerror or first_line(error)}); free some space "
            "or check the folder. What was saved before is intact."
        ) from error


def is_run(path: str | os.PathLike[str]) -> bool:
    return any((Path(path) / name).exists() for name in ("run.json", "checkpoints"))


def check_unused(path: Path, remedy: str = "choose another --out") -> None:
    if re.match(r"\w\w+:/", path.as_posix()):  # it would silently become a local folder "gs:"
        raise DtjaxError("Only local folders can be written to; mount the bucket, or copy later.")
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise DtjaxError(f"{path} already exists, and is never overwritten; {remedy}.")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder that becomes `path` when the block succeeds."""
    check_unused(path)
    path = path.resolve()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}-", dir=path.parent))
        try:
            (scratch / "new").mkdir()  # with the usual permissions, unlike the private scratch
            yield scratch / "new"
            check_unused(path)
            (scratch / "new").replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def replace_text(path: Path, text: str) -> None:
    scratch = path.with_name(f".{path.name}.new")
    with writing(path):
        with scratch.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
