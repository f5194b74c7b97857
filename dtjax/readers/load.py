"""`dtjax.load`: sends every source down the one path."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from dtjax.data.joining import join, joined_name
from dtjax.data.trajectories import Task, Trajectories
from dtjax.envs.catalog import EnvLike, as_task, make
from dtjax.envs.compatibility import check_spaces
from dtjax.errors import DtjaxError
from dtjax.readers.build import build
from dtjax.readers.faults import reading_from
from dtjax.readers.joined import joined
from dtjax.readers.names import Columns
from dtjax.readers.options import Reading
from dtjax.readers.part import Part
from dtjax.readers.sources import is_named, lasting_name, name_of, parts_of


def load(
    *sources: Any,
    columns: Columns | None = None,
    types: Mapping[str, Literal["continuous", "discrete"]] | None = None,
    reward: str | None = None,
    decimal: Literal[".", ","] | None = None,
    best: float | None = None,
    delay_rewards: bool = False,
    env: EnvLike | None = None,
) -> Trajectories:
    """Reads, joins and checks logs. `notes` of the result says what was interpreted.

    Args:
        sources: Files, folders, patterns such as "logs/*.csv", or Minari ids; dicts of flat
            arrays; lists of episodes or of steps; DataFrames; or `MinariDataset`s.
        columns: Names for roles that are not found by themselves, such as
            `{"observation": "x,y,joint_*", "time": "when"}`. With "", no column has that role.
        types: Whether a column is continuous or discrete, where its values would not tell.
        reward: A formula of columns, such as `"price * sold - abs(level - 5)"`.
        decimal: A table's decimal mark, where its numbers leave that open.
        best: Keep this fraction of the episodes, those with the highest returns.
        delay_rewards: Move each episode's return to its last step.
        env: The data's environment, checked against the data: an id, an instance or a factory.
    """
    options = {"columns": columns, "types": types, "reward": reward, "decimal": decimal}
    return load_with(sources, options | {"best": best, "delay_rewards": delay_rewards}, env)


def load_with(
    sources: Sequence[Any],
    options: Mapping[str, Any],
    env: EnvLike | None = None,
    as_first_released: bool = False,
) -> Trajectories:
    """`options` are those of `load`, as a recipe keeps them."""
    if len(sources) == 1 and isinstance(sources[0], (list, tuple)) and _all_whole(sources[0]):
        sources = sources[0]
    if not sources:
        raise DtjaxError("No data was given; pass a file, a Minari id or arrays.")
    about = {name: options.get(name) for name in ("columns", "types", "reward", "decimal")}
    reading = dataclasses.replace(Reading.of(**about), as_first_released=as_first_released)
    sets: list[Trajectories] = []
    tasks: list[tuple[str, Task]] = []
    together = (list(g) for _, g in itertools.groupby(sources, lambda s: type(s) is Trajectories))
    for own in ([source] for source in sources) if as_first_released else together:
        if not isinstance(own[0], Trajectories):
            parts = (part for source in own for part in parts_of(source, reading))
            found = list(from_parts(_noting_tasks(parts, tasks), reading))
            if not found:
                raise DtjaxError(f"{joined_name(list(map(name_of, own)))}: it has no episodes.")
            own = found
        elif len(own) == len(sources) and any(about.values()):
            raise DtjaxError(
                f"{own[0].name} is loaded already; give those options when reading it."
            )
        sets += own
        tasks += [(data.name, data.task) for data in own if data.task]
    data = dataclasses.replace(
        join(sets), task=_common_task(tasks, insists=env is None and not as_first_released)
    )
    if not all(isinstance(source, Trajectories) for source in sources):
        data = dataclasses.replace(data, name=joined_name(list(map(name_of, sources))))
    if options.get("best") is not None:
        data = data.best(options["best"])
    if options.get("delay_rewards"):
        data = data.delayed()
    if env is not None:
        data = with_environment(data, env)
    if all(map(is_named, sources)):
        recipe = {"sources": list(map(lasting_name, sources)), **options}
        data = dataclasses.replace(data, recipe=recipe)
    return data


def from_parts(parts: Iterable[Part], reading: Reading) -> Iterator[Trajectories]:
    """One set for each run of parts with the same columns."""
    for log in joined(parts, reading):
        with reading_from(log.name):
            yield build(log, reading)


def with_environment(data: Trajectories, env: EnvLike) -> Trajectories:
    task = as_task(env, data.task)
    with make(task) as simulator:
        check_spaces(data.observation_space, data.action_space, simulator, data.name, task.id)
    return dataclasses.replace(data, task=task)


def _all_whole(items: Any) -> bool:
    """Each is a source of its own, and not an episode or a step."""
    whole = (isinstance(i, (str, os.PathLike, Trajectories)) or hasattr(i, "iloc") for i in items)
    return len(items) > 0 and all(whole)


def _noting_tasks(parts: Iterable[Part], tasks: list[tuple[str, Task]]) -> Iterator[Part]:
    for part in parts:
        tasks += [(part.source, part.task)] if part.task else []
        yield part


def _common_task(tasks: list[tuple[str, Task]], insists: bool) -> Task | None:
    for name, task in tasks:
        if task.id != tasks[0][1].id and insists:
            raise DtjaxError(
                f"{name} is from {task.id}, but {tasks[0][0]} is from {tasks[0][1].id}; join only "
                "data from one task or, if they are one, name it with --env."
            )
        if (task.id, task.options) != (tasks[0][1].id, tasks[0][1].options):
            return None
    return tasks[0][1] if tasks else None
