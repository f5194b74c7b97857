"""Run folders. docs/training.md describes the format."""

import contextlib
import dataclasses
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from dtjax.algorithm import MAIN
from dtjax.errors import DtjaxError, first_line
from dtjax.folders import PathLike, as_path, is_choosing, is_run, new_folder, replace_text, writing
from dtjax.runs import checkpoints
from dtjax.runs.checkpoints import Checkpoint
from dtjax.runs.description import FORMAT, Run, parse
from dtjax.stages import AgentUnavailable

Row = dict[str, Any]
CHOICE = "choice.json"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile)


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path
    run: Run
    described: dict[str, Any]  # run.json as it is stored

    @staticmethod
    def create(
        out: PathLike, run: Run, saved: Mapping[str, Checkpoint], metrics: Sequence[Row] = ()
    ) -> RunFolder:
        """The folder appears whole, or not at all."""
        described = run.to_json()
        with new_folder(as_path(out)) as scratch:
            folder, statistics = RunFolder(scratch, run, described), run.statistics()
            np.savez(scratch / "statistics.npz", allow_pickle=False, **statistics)
            folder._write_description()
            folder.rewrite("metrics", metrics)
            for stage, checkpoint in saved.items():
                folder.save(stage, checkpoint)
        return dataclasses.replace(folder, path=as_path(out))

    def _write_description(self) -> None:
        replace_text(self.path / "run.json", json.dumps(self.described, indent=1))

    def extended(self, steps: int, writes: bool) -> RunFolder:
        """With a new number of updates, and otherwise as it was written."""
        described = json.loads(json.dumps(self.described))
        described["stages"][MAIN]["settings"]["steps"] = steps
        folder = _opened(self.path, described)
        if writes:
            folder._write_description()
        return folder

    @property
    def checksum(self) -> str | None:
        """Format 1 has none."""
        return self.described.get("checksum")

    def steps_done(self, stage: str = MAIN) -> int | None:
        return checkpoints.latest_step(self.path / "checkpoints" / stage)

    def save(self, stage: str, checkpoint: Checkpoint) -> None:
        checkpoints.save(self.path / "checkpoints" / stage, checkpoint, self.checksum)

    def latest(self, stage: str) -> Checkpoint | None:
        while (step := self.steps_done(stage)) is not None:
            try:
                return checkpoints.read(self.path / "checkpoints" / stage, step, self.checksum)
            except DtjaxError:
                if self.steps_done(stage) == step:  # otherwise, training has just replaced it
                    raise
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when its process dies, however that happens."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with writing(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise DtjaxError(
                    f"Another process is training in {self.path}; wait for it, or stop it first."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def records(self, name: str) -> list[Row]:
        """Of `metrics`, `evaluations` or `estimates`, without any row that a crash cut short."""
        path, rows = self.path / f"{name}.jsonl", []
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def metrics_up_to(self, saved: Mapping[str, Checkpoint]) -> list[Row]:
        """Later steps will be trained, and logged, again."""
        rows = (row for row in self.records("metrics") if row.get("stage") in saved)
        return [row for row in rows if row["step"] <= saved[row["stage"]].step]

    def append(self, name: str, rows: Sequence[Row]) -> None:
        path = self.path / f"{name}.jsonl"
        with writing(path), path.open("a", encoding="utf-8") as file:
            file.write(_lines(rows))

    def rewrite(self, name: str, rows: Sequence[Row]) -> None:
        replace_text(self.path / f"{name}.jsonl", _lines(rows))

    def choice(self) -> Row | None:
        """Why `train auto` kept this policy."""
        path = self.path / CHOICE
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else None
        except _DAMAGE as error:
            raise DtjaxError(f"{path} is damaged ({first_line(error)}); delete it.") from error

    def store(self, name: str, rows: Sequence[Row]) -> None:
        """Each row names the step that it scored. A run that may only be read is left as it is."""
        if os.access(self.path, os.W_OK):
            self.append(name, rows)


def _lines(rows: Sequence[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def open_run(path: PathLike) -> RunFolder:
    folder = as_path(path)
    if is_choosing(folder):
        raise DtjaxError(f"{folder} has not chosen a policy yet; run dtjax resume on it.")
    if not is_run(folder):
        raise DtjaxError(f"{folder} is not a run folder; pass the --out of an earlier training.")
    try:
        described = json.loads((folder / "run.json").read_text(encoding="utf-8"))
        if (version := described["format"]) <= FORMAT:
            return _opened(folder, described)
    except AgentUnavailable as error:
        raise DtjaxError(f"Cannot open {folder}: {error}") from error
    except _DAMAGE as error:
        raise damaged(folder, error) from error
    raise DtjaxError(
        f"{folder} has format {version}, and this dtjax reads up to {FORMAT}; upgrade dtjax."
    )


def _opened(folder: Path, described: dict[str, Any]) -> RunFolder:
    with np.load(folder / "statistics.npz", allow_pickle=False) as archive:
        return RunFolder(folder, parse(described, dict(archive)), described)


def damaged(folder: Path, cause: Exception) -> DtjaxError:
    return DtjaxError(
        f"The run {folder} is damaged ({first_line(cause)}); "
        "restore its run.json and statistics.npz from a copy."
    )
