"""`dtjax.estimate`."""

import os
from collections.abc import Sequence
from typing import Any, overload

from dtjax.agents.world.settings import WorldEnsemble
from dtjax.base import Policy
from dtjax.console import progress_bar, tell
from dtjax.data.joining import in_spaces
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError
from dtjax.estimation.judge import Judge
from dtjax.estimation.result import Worth
from dtjax.estimation.world import obstacle, world_of
from dtjax.evaluation.deciders import Actable
from dtjax.evaluation.step import episode_seeds
from dtjax.folders import PathLike
from dtjax.runs import sources
from dtjax.runs.agent import Agent, restore
from dtjax.runs.folder import open_run

type Estimable = Actable | Agent | PathLike


@overload
def estimate(policies: Estimable, data: Any = None, **options: Any) -> Worth: ...


@overload
def estimate(
    policies: list[Any] | tuple[Any, ...], data: Any = None, **options: Any
) -> list[Worth]: ...


def estimate(
    policies: Any,
    data: Any = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    world: WorldEnsemble | None = None,
    models: PathLike | None = None,
    progress: bool = True,
    **options: Any,
) -> Worth | list[Worth]:
    """How much better than the logger each policy would do, judged from the log alone.

    Each runs in an ensemble of world models, which is trained on first use and then kept.

    Args:
        policies: One, or a list: policies, plain functions of an observation, agents or run
            folders. A folder keeps its estimate, for `report`.
        data: Trajectories, or anything that `load` takes. By default the runs' own, all of it.
        episodes: To imagine for each policy; by default those of about 150,000 steps.
        seed: Of those episodes.
        world: The model's settings.
        models: The folder that keeps models; by default `~/.cache/dtjax/worlds`.
        options: For the policies of agents and runs, as `agent.policy` takes them.

    Returns:
        A `Worth`, or one for each of a list.
    """
    is_list = isinstance(policies, (list, tuple))
    given = list(policies) if is_list else [policies]
    opened = [restore(each) if isinstance(each, (str, os.PathLike)) else each for each in given]
    if not opened or not all(isinstance(e, (Agent, Policy)) or callable(e) for e in opened):
        raise DtjaxError("estimate takes a policy, a function, an agent, a run or a list of them.")
    agents = [each for each in opened if isinstance(each, Agent)]
    if options and not agents:
        raise DtjaxError(f"estimate takes no {min(options)} here; pass it to agent.policy.")
    episode_seeds(seed, 1 if episodes is None else episodes)
    acting = [
        [each.policy(own, **options) for own in each.seeds] if isinstance(each, Agent) else [each]
        for each in opened
    ]
    data = _log(data, agents)
    if reason := obstacle(data):
        raise DtjaxError(f"Nothing can be estimated: {reason}")
    tell(data.notes * progress)
    wanted = dict.fromkeys(_spaces(each[0], data) for each in acting)
    numbered = {spaces: in_spaces(data, *spaces, "the policy") for spaces in wanted}
    judges = {
        spaces: Judge(
            world_of(log, world or WorldEnsemble(), models, progress), log, seed, episodes
        )
        for spaces, log in numbered.items()
    }
    found = []
    with progress_bar("Estimating", len(acting), show=progress) as advance:
        for source, agent, each in zip(given, opened, acting, strict=True):
            found.append(judges[_spaces(each[0], data)].worth(each))
            if source is not agent:
                asked = {name: str(value) for name, value in options.items()}
                about = {"step": agent.step, "options": asked, "data": data.name}
                open_run(source).store("estimates", [about | found[-1].to_json()])
            advance()
    return found if is_list else found[0]


def _spaces(policy: Any, data: Trajectories) -> tuple[Any, Any]:
    """A run may order the columns, or number their words, differently from this log."""
    owner = policy if isinstance(policy, Policy) else data
    return owner.observation_space, owner.action_space


def _log(data: Any, agents: Sequence[Agent]) -> Trajectories:
    """Read as the first run read its own, but whole: `--best` is no part of the logger."""
    recipes = [agent.run.data.get("recipe") or {} for agent in agents] or [{}]
    if data is not None:
        return sources.load_like(recipes[0], data)
    if not all(recipes):
        raise DtjaxError("Only a run that was trained on files knows its log; pass it as --data.")
    if len({repr((recipe["sources"], recipe.get("reward"))) for recipe in recipes}) > 1:
        raise DtjaxError("These runs learned from different logs or rewards; pass one as --data.")
    return sources.load_like(recipes[0], recipes[0]["sources"])
