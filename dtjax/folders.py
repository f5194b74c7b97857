"""Writes files and folders so that a crash or a full disk never leaves half of one."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dtjax.errors import DtjaxError, first_line

PathLike = str | os.PathLike[str]
PLAN = "auto-plan.json"  # of `train auto`
_SCRATCH = ".dtjax-unfinished-"
_DESCRIPTIONS = ("run.json", "policy.json")


def as_path(path: PathLike) -> Path:
    """Python, unlike a shell, leaves a leading ~ as it is."""
    return Path(os.path.expanduser(path))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dtjax"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DtjaxError(
            f"Cannot write to {path} ({error.strerror or first_line(error)}); free some space "
            "or check the folder. What was saved before is intact."
        ) from error


def is_run(path: PathLike) -> bool:
    return any((as_path(path) / name).exists() for name in ("run.json", "checkpoints"))


def is_choosing(path: PathLike) -> bool:
    """Whether `train auto` has begun there, and not finished."""
    return (as_path(path) / PLAN).exists() and not (as_path(path) / "run.json").exists()


def _is_empty(path: Path) -> bool:
    """A new file system has a lost+found, and a crash may have left a scratch folder."""
    return path.is_dir() and all(
        entry.name.startswith(("lost+found", _SCRATCH)) for entry in path.iterdir()
    )


def check_unused(path: Path, remedy: str = "choose another --out") -> None:
    if re.match(r"\w\w+:/", path.as_posix()):  # it would silently become a local folder "gs:"
        raise DtjaxError("Only local folders can be written to; mount the bucket, or copy later.")
    if path.exists() and not _is_empty(path):
        raise DtjaxError(f"{path} already exists, and is never overwritten; {remedy}.")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder whose content appears at `path` when the block succeeds."""
    check_unused(path)
    path = path.resolve()
    # An existing folder may be a mount point or a shell's own, so it is filled, not replaced.
    fills = path.exists()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=path if fills else path.parent))
        try:
            new = scratch / "new"
            new.mkdir()  # with the usual permissions, unlike the private scratch
            yield new
            check_unused(path)
            if not fills:
                new.replace(path)
                return
            for entry in sorted(new.iterdir(), key=lambda entry: entry.name in _DESCRIPTIONS):
                entry.replace(path / entry.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a scratch path whose file appears at `path` when the block succeeds."""
    check_unused(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=path.parent) as scratch:
            yield Path(scratch, path.name)
            check_unused(path)
            Path(scratch, path.name).replace(path)


def replace_text(path: Path, text: str) -> None:
    scratch = path.with_name(f".{path.name}.new")
    with writing(path):
        with scratch.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
