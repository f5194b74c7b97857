"""Films a policy's episodes."""

import contextlib
from typing import Any

import gymnasium

from dtjax.envs.catalog import EnvLike, as_task, make
from dtjax.errors import DtjaxError, first_line, require
from dtjax.evaluation.deciders import Actable
from dtjax.evaluation.evaluate import evaluate
from dtjax.evaluation.result import Result
from dtjax.folders import PathLike, as_path, check_unused, writing


class _Filmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Frames go straight to the writer, so memory does not grow with the film."""

    writer: Any

    def step(self, action: Any) -> Any:
        self.writer.append_data(self.env.render())
        return self.env.step(action)


def record_video(
    policy: Actable, env: EnvLike, out: PathLike, episodes: int = 1, seed: int = 0
) -> Result:
    """Writes one .mp4 of the episodes that `evaluate` runs with the Gymnasium backend.

    An environment of your own must have been made with `render_mode="rgb_array"`.
    """
    imageio, path, task = require("imageio.v2", "video"), as_path(out), as_task(env)
    if path.suffix.lower() != ".mp4":
        raise DtjaxError(f"A video's name must end in .mp4, unlike {path}.")
    check_unused(path, "choose another name")
    if task.live is None:
        with make(task) as plain:
            if "rgb_array" not in plain.metadata.get("render_modes", ()):
                raise DtjaxError(f"{task.id} does not render images, so it cannot be filmed.")
    with _Filmed(make(task, render_mode="rgb_array")) as filmed:
        if filmed.render_mode != "rgb_array":
            raise DtjaxError(f'{task.id} does not render images; use render_mode="rgb_array".')
        try:
            filmed.reset(seed=seed)
            filmed.render()
        except Exception as error:  # each renderer raises its own
            raise DtjaxError(
                f"{task.id} cannot render here ({first_line(error)}); without a display, set "
                "MUJOCO_GL=egl, and install the video extra."
            ) from error
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            filmed.writer = imageio.get_writer(
                path, fps=filmed.metadata.get("render_fps", 30), macro_block_size=2
            )
            with contextlib.closing(filmed.writer):
                result = evaluate(policy, filmed, episodes, seed=seed, progress=False)
    return result
