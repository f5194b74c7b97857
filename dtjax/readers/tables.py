"""Tables with one row per step: CSV, Parquet and DataFrames."""

from pathlib import Path
from typing import Any

import numpy as np

from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError, require
from dtjax.readers.arrays import build, check_size, read_values
from dtjax.readers.boundaries import find_boundaries
from dtjax.readers.cells import Cells
from dtjax.readers.delimited import read_delimited
from dtjax.readers.names import Columns, find_roles, require_roles

_IDS = ("env", "episode")
_FLAGS = ("terminal", "timeout", "done", "episode_end", "episode_start")


def read_csv(path: Path, columns: Columns | None, decimal: str | None) -> Trajectories:
    check_size(path.stat().st_size)
    return from_frame(read_delimited(path, columns, decimal), columns, decimal, unit="line")


def read_parquet(path: Path, columns: Columns | None, decimal: str | None) -> Trajectories:
    require("pandas", "tables")
    with require("pyarrow.parquet", "tables").ParquetFile(path) as file:
        check_size(8 * sum(
            file.metadata.row_group(group).column(column).num_values
            for group in range(file.num_row_groups)
            for column in range(file.metadata.num_columns)
        ))  # fmt: skip
        return from_frame(file.read().flatten().to_pandas(), columns, decimal)


def from_frame(
    frame: Any, columns: Columns | None, decimal: str | None, unit: str = "row"
) -> Trajectories:
    if any(frame.index.names):
        frame = frame.reset_index(drop=all(name in frame for name in frame.index.names))
    names = [str(name) for name in frame.columns]
    roles = find_roles(names, columns)
    require_roles(roles, names, columns)
    used = list(dict.fromkeys(name for found in roles.values() for name in found))
    if repeated := [name for name in used if names.count(name) > 1]:
        raise DtjaxError(f"two columns are named '{repeated[0]}'; rename or remove one.")
    frame = _steps_only(frame.set_axis(names, axis=1)[used])
    if frame.empty:
        raise DtjaxError("it has no episodes.")
    numeric = {role: found for role, found in roles.items() if role not in _IDS}
    needed = list(dict.fromkeys(name for found in numeric.values() for name in found))
    cells = Cells(frame[needed], decimal, unit)
    words = {name: cells.words(name) for name in roles["action"]}

    def numbers(name: str) -> np.ndarray:
        """Of words, only whether there is one."""
        if (said := words.get(name)) is None:
            return cells.numbers(name)
        return np.where(said == "", np.nan, 0)[:, None]

    parts = {role: list(map(numbers, found)) for role, found in numeric.items()}
    starts = np.cumsum([0, *(part.shape[1] for part in parts["action"])])
    with np.errstate(over="ignore"):
        values = {
            role: np.hstack(
                parts.pop(role), dtype=float if role in ("step", "action") else np.float32
            )
            for role in numeric
        }
    values["row"] = np.arange(len(frame))
    values |= {role: _codes(frame, roles[role], unit) for role in _IDS if role in roles}
    if "env" in values and "episode" in values:  # each environment may count its own episodes
        values["episode"] = _codes(frame, roles["env"] + roles["episode"], unit)
    order = _order(values, frame.index, unit)
    values = _without_final_observations({role: rows[order] for role, rows in values.items()})
    for role in _FLAGS:  # people leave a flag blank where it is not set
        if role in values:
            values[role] = np.nan_to_num(values[role], nan=0)
    for start, said in zip(starts, words.values(), strict=False):
        if said is not None:
            values["action"] = values["action"].astype(object)
            values["action"][:, start] = said[values["row"]]
    values["action"] = read_values(values["action"], "action")
    boundaries = find_boundaries(values, len(values["reward"]))
    if unused := [name for name in names if name and name not in used]:
        note = f"These columns are not used: {', '.join(unused)}."
        boundaries = boundaries._replace(notes=(*boundaries.notes, note))
    return build(values, boundaries)


def _steps_only(frame: Any) -> Any:
    """Without blank rows, and without the header where joined files repeat it."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    blank = frame.isna()
    header = np.full(len(frame), len(text.columns) == len(frame.columns))
    for name, column in text.items():
        if isinstance(next(iter(column.dropna()), None), str):
            stripped = column.astype("str").str.strip()
            blank[name] |= stripped == ""
            header &= (stripped == name).to_numpy()
        else:
            header[:] = False
    return frame[~(blank.all(axis=1).to_numpy() | header)]


def _codes(frame: Any, names: list[str], unit: str) -> np.ndarray:
    """Ids as numbers, in order of first appearance."""
    ids = frame[names]
    if (blank := ids.isna().any(axis=1)).any():
        raise DtjaxError(f"{unit} {blank.idxmax()} has no '{names[-1]}'; give every row its id.")
    ids = ids.apply(lambda c: c if c.dtype.kind in "biuf" else c.astype("str").str.strip())
    return np.asarray(ids.groupby(names, sort=False).ngroup())


def _order(values: dict[str, np.ndarray], places: Any, unit: str) -> np.ndarray:
    """Brings interleaved episodes together, each in the order of its step numbers."""
    if "episode" not in values or "step" not in values:
        ids = values.get("episode", values.get("env", np.zeros(len(places))))
        order = np.argsort(ids, kind="stable")
        if "step" in values and (same := np.diff(values["step"][order, 0]) == 0).mean() > 0.25:
            raise DtjaxError(
                f"{unit} {places[order[same.argmax() + 1]]} repeats a step number, so episodes "
                "seem interleaved; add an episode id, or name it with --columns episode=NAME."
            )
        return order
    step = values["step"][:, 0]
    unnumbered = np.isnan(step) & ~np.isnan(values["reward"][:, 0])
    order = np.lexsort((step, values["episode"]))
    repeats = (np.diff(values["episode"][order]) == 0) & (np.diff(step[order]) == 0)
    if unnumbered.any() or repeats.any():
        row = unnumbered.argmax() if unnumbered.any() else order[repeats.argmax() + 1]
        raise DtjaxError(
            f"{unit} {places[row]} has no step number, or one that its episode already has; "
            "give each episode its own id and each of its rows its own step."
        )
    return order


def _without_final_observations(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """An episode's last row may hold only what was seen after its last step."""
    blank = np.isnan(values["action"]).all(axis=1) & np.isnan(values["reward"]).all(axis=1)
    if not blank.any():
        return values
    flags = [role for role in _FLAGS[:-1] if role in values]
    if "episode" in values:
        last = np.diff(values["episode"], append=-1) != 0
        final = blank & last & ~np.roll(last, 1)
    else:
        ended = np.any([np.zeros(len(blank)), *(values[role][:, 0] == 1 for role in flags)], axis=0)
        final = blank & (ended | np.roll(ended, 1)) & ~np.roll(blank, 1)
    rows = np.flatnonzero(final)
    for role in flags:
        values[role][rows - 1] = np.fmax(values[role][rows - 1], values[role][rows])
    return {role: column[~final] for role, column in values.items()}
