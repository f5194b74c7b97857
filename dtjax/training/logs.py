"""Where training metrics go: JSON Lines always, TensorBoard on request, and a callback."""

import json
from collections.abc import Callable
from typing import Any

import jax

from dtjax.errors import require
from dtjax.io.folders import replace_text
from dtjax.io.runs import Run

Row = dict[str, Any]
Callback = Callable[[Row], None]


class Logs:
    """Only the first process writes or calls back."""

    def __init__(self, run: Run, stage: str, start: int, callback: Callback | None) -> None:
        self._run, self._stage, first = run, stage, jax.process_index() == 0
        self._callback = callback if first else None
        self._writes = first and run.folder is not None
        self._boards = {}
        if not self._writes:
            return
        # Steps past the checkpoint are about to be trained, and logged, again.
        kept = [
            row for row in run.records("metrics") if row["stage"] != stage or row["step"] <= start
        ]
        replace_text(run.path / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in kept))
        if run.options["tensorboard"]:
            writer = require("tensorboardX", "tensorboard").SummaryWriter
            for seed in run.seeds:
                self._boards[seed] = writer(str(run.path / "tensorboard" / f"seed-{seed}"))

    def write(self, step: int, seconds: float, metrics: dict[str, Any]) -> None:
        """Each metric has one value per seed."""
        rows = []
        for index, seed in enumerate(self._run.seeds):
            values = {name: float(per_seed[index]) for name, per_seed in metrics.items()}
            rows.append(
                {"stage": self._stage, "step": step, "seed": seed, "seconds": seconds, **values}
            )
            for name, value in values.items() if self._boards else ():
                self._boards[seed].add_scalar(f"{self._stage}/{name}", value, step)
        if self._writes:
            self._run.append("metrics", rows)
        if self._callback:
            for row in rows:
                self._callback(row)

    def close(self) -> None:
        for board in self._boards.values():
            board.close()
