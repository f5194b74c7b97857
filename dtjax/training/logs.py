"""Where training's results go: the run's folder, TensorBoard on request, and a callback."""

from collections.abc import Callable
from typing import Any

from dtjax.errors import require
from dtjax.runs.description import Run
from dtjax.runs.folder import Row, RunFolder
from dtjax.runtime import hosts

Callback = Callable[[Row], object]


class Logs:
    """Only the first process has a folder, or calls back."""

    def __init__(
        self, run: Run, folder: RunFolder | None, rows: list[Row], callback: Callback | None
    ) -> None:
        self.folder, self.rows, self._seeds = folder, rows, run.seeds
        self._callback = callback if hosts.is_first() else None
        self._boards = {}
        if folder is None:
            return
        folder.rewrite("metrics", rows)
        if run.monitoring.tensorboard:
            writer = require("tensorboardX", "tensorboard").SummaryWriter
            for seed in run.seeds:
                self._boards[seed] = writer(str(folder.path / "tensorboard" / f"seed-{seed}"))

    def write(self, stage: str, step: int, seconds: float, metrics: dict[str, Any]) -> None:
        """Each metric has one value per seed."""
        rows = []
        for index, seed in enumerate(self._seeds):
            values = {name: float(per_seed[index]) for name, per_seed in metrics.items()}
            rows.append({"stage": stage, "step": step, "seed": seed, "seconds": seconds, **values})
            for name, value in values.items() if self._boards else ():
                self._boards[seed].add_scalar(f"{stage}/{name}", value, step)
        self.rows += rows
        if self.folder:
            self.folder.append("metrics", rows)
        if self._callback:
            for row in rows:
                self._callback(dict(row))

    def close(self) -> None:
        for board in self._boards.values():
            board.close()
