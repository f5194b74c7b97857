"""Gymnasium-Robotics' PointMaze as episodic tasks with a sparse reward."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium_robotics.envs.maze import maps
from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv

_ROOMS = [
    "##########",
    "#..#.....#",
    "#..#.##..#",
    "#....#...#",
    "##.###.###",
    "#..#.....#",
    "#.####.#.#",
    "#....#.#.#",
    "##########",
]
_HALLS = [
    "###########",
    "#...#.....#",
    "#.#.#.#.#.#",
    "#.#...#.#.#",
    "#.#####.###",
    "#...#.....#",
    "###.#.###.#",
    "#...#...#.#",
    "###########",
]
LAYOUTS = {
    "UMaze": maps.U_MAZE,
    "Medium": maps.MEDIUM_MAZE,
    "Large": maps.LARGE_MAZE,
    **{
        name: [[int(cell == "#") for cell in row] for row in rows]
        for name, rows in {"Rooms": _ROOMS, "Halls": _HALLS}.items()
    },
}
_START, _GOALS = (1, 1), {"Medium": (6, 6), "Large": (7, 9), "Rooms": (7, 8), "Halls": (7, 9)}


class PointMaze(PointMazeEnv):
    """It leads from one corner to a fixed goal in the other, except that UMaze draws both."""

    def __init__(
        self,
        layout: str,
        start_anywhere: bool = False,
        continuing_task: bool = False,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(LAYOUTS[layout], render_mode, continuing_task=continuing_task)
        Path(self.tmp_xml_file_path).unlink()  # every instance would leave one behind
        self._goal_cell, self._start_anywhere = _GOALS.get(layout), start_anywhere

    def reset(self, *, seed: int | None = None, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if self._goal_cell is None:
            return super().reset(seed=seed)
        start = None if self._start_anywhere else _START
        cells = {"goal_cell": self._goal_cell, "reset_cell": start}
        observation, info = super().reset(seed=seed, options=cells)
        self.goal = self.maze.cell_rowcol_to_xy(np.array(self._goal_cell))  # without its noise
        self.update_target_site_pos()
        return observation | {"desired_goal": self.goal.copy()}, info
