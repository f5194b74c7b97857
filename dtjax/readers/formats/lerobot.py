"""LeRobot 2 and 3 folders: Parquet tables, with a video for each camera."""

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dtjax.data import storage
from dtjax.errors import DtjaxError, require
from dtjax.readers.formats import arrow, nested
from dtjax.readers.options import Reading
from dtjax.readers.part import Part
from dtjax.readers.words import Words

_ROLES = {"action": "action", "reward": "next.reward", "done": "next.done", "instruction": "task"}


def is_folder(folder: Path) -> bool:
    return (folder / "meta/info.json").is_file()


def read(folder: Path, reading: Reading) -> Iterator[Part]:
    parquet = require("pyarrow.parquet", "lerobot")
    info = json.loads((folder / "meta/info.json").read_text(encoding="utf-8"))
    if not (version := str(info.get("codebase_version"))).startswith(("v2", "v3")):
        raise DtjaxError(f"it is LeRobot {version}; convert it to version 2 or 3.")
    features, files = info["features"], sorted((folder / "data").rglob("*.parquet"))
    present = [
        int(index)
        for file in files
        for index in parquet.read_table(file, columns=["episode_index"])[0].unique().to_numpy()
    ]
    cameras = [name for name, feature in features.items() if feature["dtype"] == "video"]
    clips = {name: _clips(folder, info, name, present) for name in cameras}
    lacking = [name for name in cameras if not all(v.is_file() for v, _ in clips[name].values())]
    observed = [
        name
        for name, feature in features.items()
        if name.startswith(("observation", "state")) or feature["dtype"] in ("image", "video")
    ]
    roles = {role: (name,) for role, name in _ROLES.items() if name in (*features, "task")}
    roles |= {"observation": tuple(name for name in observed if name not in lacking)}
    notes = [f"The camera {name} is left out, as some episodes lack its video." for name in lacking]
    if len(present) != info.get("total_episodes", len(present)):
        notes.append(
            f"It holds {len(present):,} of the {info['total_episodes']:,} episodes it lists."
        )
    labels = {name: found for name, feature in features.items() if (found := _labels(feature))}
    about: Any = {"roles": roles, "labels": labels, "notes": tuple(notes), "is_episode": True}
    tasks = _tasks(folder)
    for file in files:
        table = parquet.read_table(file)
        indices = table["episode_index"].to_numpy()
        for index in np.unique(indices).tolist():
            rows = arrow.flattened(
                table.take(np.flatnonzero(indices == index)).sort_by("frame_index")
            )
            columns: Any = {
                n: functools.partial(nested.as_array, rows[n]) for n in rows.column_names
            }
            columns["task"] = Words.of(
                np.array([tasks[at] for at in rows["task_index"].to_pylist()])
            )
            for name in cameras:
                clip = *clips[name][index], len(rows), info["fps"]
                columns[name] = functools.partial(_frames, *clip)
            yield Part(columns, where=f"episode {index}", **about)


def _labels(feature: dict[str, Any]) -> tuple[str, ...]:
    """They may be in a list, in a list of one list, or under one key."""
    names = feature.get("names") or []
    names = list(names.values()) if isinstance(names, dict) else names
    names = names[0] if len(names) == 1 and isinstance(names[0], list) else names
    fits = list(feature["shape"]) == [len(names)] == [len(set(map(str, names)))]
    return tuple(map(str, names)) * fits


def _tasks(folder: Path) -> dict[int, str]:
    if (listing := folder / "meta/tasks.jsonl").exists():
        rows = list(map(json.loads, listing.read_text(encoding="utf-8").splitlines()))
    else:
        rows = (
            require("pyarrow.parquet", "lerobot")
            .read_table(folder / "meta/tasks.parquet")
            .to_pylist()
        )
    return {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in rows}


def _clips(
    folder: Path, info: Any, camera: str, episodes: list[int]
) -> dict[int, tuple[Path, float]]:
    """Each episode's video, and the second at which it begins there."""

    def video(**keys: int) -> Path:
        path = info["video_path"].format(video_key=camera, **keys)
        if ".." in Path(path).parts or Path(path).is_absolute():
            raise DtjaxError(f"its video {path} lies outside its folder; correct meta/info.json.")
        return Path(folder / path)

    if info["codebase_version"].startswith("v2"):
        size = info["chunks_size"]
        return {at: (video(episode_chunk=at // size, episode_index=at), 0.0) for at in episodes}
    names = [f"videos/{camera}/{key}" for key in ("chunk_index", "file_index", "from_timestamp")]
    listed = require("pyarrow.parquet", "lerobot").read_table(
        folder / "meta/episodes", columns=["episode_index", *names]
    )
    rows = zip(*listed.to_pydict().values(), strict=True)
    found = {at: (video(chunk_index=c, file_index=f), start) for at, c, f, start in rows}
    return {at: found[at] for at in episodes}


def _frames(path: Path, start: float, count: int, rate: float) -> np.ndarray:
    av = require("av", "lerobot")
    if not path.is_file():
        raise DtjaxError(f"the video {path} is missing; fetch it, or leave that camera out.")
    try:
        with path.open("rb") as file, av.open(file, format="mp4") as video:
            stream, found = video.streams.video[0], 0
            codec = stream.codec_context
            codec.thread_type = "AUTO"
            video.seek(int(start / stream.time_base), stream=stream)
            own = (frame for frame in video.decode(stream) if frame.time > start - 0.5 / rate)
            frames = storage.allocate((count, codec.height, codec.width, 3), np.uint8)
            for found, frame in enumerate(itertools.islice(own, count), 1):
                frames[found - 1] = frame.to_ndarray(format="rgb24")
    except av.FFmpegError as error:
        raise DtjaxError(f"the video {path} cannot be decoded; fetch it again.") from error
    if found < count:
        raise DtjaxError(
            f"the video {path} has {found:,} frames for {count:,} steps; fetch it again."
        )
    return frames
