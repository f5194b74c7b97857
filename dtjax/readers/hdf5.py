"""HDF5 files: flat (D4RL, early d3rlpy) or by episode (robomimic, later d3rlpy)."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtjax.data.spaces import walk
from dtjax.data.trajectories import Trajectories
from dtjax.envs.catalog import d4rl_task
from dtjax.errors import DtjaxError
from dtjax.readers.arrays import check_size, from_arrays, from_episodes
from dtjax.readers.names import Columns, find_roles

_D4RL_NAME = re.compile(r"(hopper|walker2d|halfcheetah|ant)[-_](random|medium|expert|full).*-v\d")


def read_hdf5(path: Path, columns: Columns | None) -> Trajectories:
    with h5py.File(path, "r") as file:
        if "num_episodes" in file and "observations_0" in "".join(file):
            check_size(sum(item.nbytes for item in file.values()))
            return from_episodes(_d3rlpy_episodes(file), columns)
        root = file["data"] if isinstance(file.get("data"), h5py.Group) else file
        groups = [name for name in root if re.fullmatch(r"[a-z]+_?\d+", name)]
        if groups and all(isinstance(root[name], h5py.Group) for name in groups):
            groups.sort(key=lambda name: int(re.sub(r"\D", "", name)))
            episodes = [_used(root[name], columns) for name in groups]
            check_size(sum(leaf.nbytes for _, leaf in walk(tuple(episodes))))
            return from_episodes(episodes, columns)
        continuous = "discrete_action" in root and not root["discrete_action"][()]
        data = from_arrays(_used(root, columns), columns, continuous)
        return with_d4rl_task(data, path, "infos/qpos" in file or "metadata/algorithm" in file)


def _used(group: Any, columns: Columns | None) -> dict[str, Any]:
    """The group's members that have a role, still unread; all of them if the layout is unknown."""
    nested = [name for names in (columns or {}).values() for name in np.atleast_1d(names)]
    names = [
        *group,
        *(name for text in nested for name in text.split(",") if "/" in name and name in group),
    ]
    roles = find_roles(names, columns)
    if {"observation", "action", "reward"} <= set(roles):
        names = [name for found in roles.values() for name in found]
    return {name: group[name] for name in names}


def _d3rlpy_episodes(file: Any) -> Iterator[dict[str, Any]]:
    for index in range(int(file["num_episodes"][()])):
        names = [f"{name}_{index}" for name in ("actions", "rewards", "terminated")]
        parts: list[Any] = []
        while f"observations_{index}_{len(parts)}" in file:
            parts.append(file[f"observations_{index}_{len(parts)}"])
        if not all(name in file for name in names):
            raise DtjaxError(f"episode {index} is missing; the file is damaged, so fetch it again.")
        episode = {name.rsplit("_", 1)[0]: file[name] for name in names}
        yield episode | {"observations": tuple(parts) or file[f"observations_{index}"]}


def with_d4rl_task(data: Trajectories, path: Path, marked: bool = False) -> Trajectories:
    """A file with D4RL's markings or name belongs to the robot of its shape."""
    if not marked and not _D4RL_NAME.search(path.name.lower()):
        return data
    shape = data.observation_space.columns, data.action_space.columns
    robot = {(11, 3): "Hopper", (17, 6): "Walker2d", (111, 8): "Ant"}.get(shape)
    if robot == "Walker2d" and data.observations.vector[0, 0] < 0.6:  # its height starts at 1.25
        robot = "HalfCheetah"
    return dataclasses.replace(data, task=d4rl_task(robot)) if robot else data
