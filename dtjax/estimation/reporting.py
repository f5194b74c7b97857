"""`dtjax.report`, which first estimates the runs that no environment can score."""

import os
from collections.abc import Sequence
from pathlib import Path

from dtjax.console import tell
from dtjax.envs.catalog import EnvLike
from dtjax.errors import DtjaxError
from dtjax.estimation.api import estimate
from dtjax.folders import PathLike
from dtjax.runs.agent import Agent
from dtjax.runs.folder import open_run
from dtjax.viz.report import named, page_path, write_page


def report(
    runs: PathLike | Agent | Sequence[PathLike | Agent],
    out: PathLike = "report.html",
    episodes: int = 10,
    env: EnvLike | None = None,
    progress: bool = True,
) -> Path:
    """Writes one self-contained HTML page, and each figure beside it as a PNG.

    Args:
        runs: Run folders or agents.
        out: An .html file or a folder.
        episodes: For each evaluation that a figure needs and a run lacks. With 0, nothing is
            evaluated or estimated.
        env: By default that of a run's last evaluation, or else its data's. A run folder with
            neither is estimated from its log.
    """
    page = page_path(out)
    sources = named([runs] if isinstance(runs, (str, os.PathLike, Agent)) else runs)
    for source in sources.values():
        if episodes and env is None and isinstance(source, Path) and _is_unjudged(source):
            try:
                estimate(source, progress=progress)
            except DtjaxError as error:
                tell([f"{source} is not estimated. {error}"] * progress)
    write_page(page, sources, env, episodes=episodes, progress=progress)
    return page


def _is_unjudged(path: Path) -> bool:
    folder = open_run(path)
    steps = [row["step"] for name in ("evaluations", "estimates") for row in folder.records(name)]
    return not folder.run.task and folder.steps_done() not in steps and os.access(path, os.W_OK)
