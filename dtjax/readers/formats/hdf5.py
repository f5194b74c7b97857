"""HDF5 files: flat (D4RL, early d3rlpy) or by episode (robomimic, later d3rlpy)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtjax.data.fields import Field
from dtjax.envs.catalog import d4rl_task
from dtjax.errors import DtjaxError
from dtjax.readers.columns import opened
from dtjax.readers.formats.objects import episode
from dtjax.readers.options import Reading
from dtjax.readers.part import Part

_D4RL_NAME = re.compile(r"(hopper|walker2d|halfcheetah|ant)[-_](random|medium|expert|full).*-v\d")
_D3RLPY_SETTINGS = ("discrete_action", "version", "create_mask", "mask_size")


def read(path: Path, reading: Reading) -> Iterator[Part]:
    with h5py.File(path, "r") as file:
        if "num_episodes" in file and "observations_0" in "".join(file):
            yield from _d3rlpy_episodes(file, reading)
            return
        root = file["data"] if isinstance(file.get("data"), h5py.Group) else file
        groups = [name for name in root if re.fullmatch(r"[a-z]+_?\d+", name)]
        if not groups or not all(isinstance(root[name], h5py.Group) for name in groups):
            marked = "infos/qpos" in file or "metadata/algorithm" in file
            yield with_d4rl_task(_flat(root, reading), path, reading, marked)
            return
        valid = file["mask/valid"].asstr()[:] if "mask/valid" in file else None  # robomimic's
        for name in sorted(groups, key=lambda name: int(re.sub(r"\D", "", name))):
            split = {} if valid is None else {"held_out": name in valid}
            yield episode(dict(root[name]) | split, name, reading)


def _flat(root: Any, reading: Reading) -> Part:
    if "discrete_action" not in root and "create_mask" not in root:
        return Part.of(root, reading.naming)
    part = Part.of({n: root[n] for n in root if n not in _D3RLPY_SETTINGS}, reading.naming)
    if "actions" in root and "discrete_action" in root and not root["discrete_action"][()]:
        part.declared = {"actions": Field((), "box", root["actions"].shape[1:] or (1,))}
    if "version" not in root:  # d3rlpy up to 1.0
        part.late = ("reward",)
    return part


def _d3rlpy_episodes(file: Any, reading: Reading) -> Iterator[Part]:
    for index in range(int(file["num_episodes"][()])):
        names = [f"{name}_{index}" for name in ("actions", "rewards", "terminated")]
        parts: list[Any] = []
        while f"observations_{index}_{len(parts)}" in file:
            parts.append(file[f"observations_{index}_{len(parts)}"])
        if not all(name in file for name in names):
            raise DtjaxError(f"episode {index} is missing; the file is damaged, so fetch it again.")
        fields = {name.rsplit("_", 1)[0]: file[name] for name in names}
        fields["observations"] = tuple(parts) or file[f"observations_{index}"]
        yield episode(fields, index, reading)


def with_d4rl_task(part: Part, path: Path, reading: Reading, marked: bool = False) -> Part:
    """A file with D4RL's markings or name belongs to the robot of its shape."""
    roles = part.find_roles(reading.naming)
    names = [*roles.get("observation", ()), *roles.get("action", ())]
    if len(names) != 2 or not (marked or _D4RL_NAME.search(path.name.lower())):
        return part
    seen, done = (opened(part.columns[name], name) for name in names)
    shape = *seen.shape[1:], *done.shape[1:]
    robot = {(11, 3): "Hopper", (17, 6): "Walker2d", (111, 8): "Ant"}.get(shape)
    if robot == "Walker2d" and np.any(seen[:1][:, 0] < 0.6):  # its height starts at 1.25
        robot = "HalfCheetah"
    part.task = d4rl_task(robot) if robot else None
    return part
