"""Trains every method with no options, on logs like real ones, and scores it against the log.

python -m experiments.suite [PATTERN ...]

Patterns such as "inventory/*" or "*/tt/0" choose by task, method and training seed. Settings were
tuned on episode seeds from 5000; scores use the seeds from 0.
"""

import dataclasses
import fnmatch
import functools
import sys
from typing import Any, NamedTuple

import dtjax
from dtjax.agents.critic.settings import CRITIC
from dtjax.algorithm import MAIN
from dtjax.runtime import compiler
from experiments import record
from experiments.datasets import reference, sources
from experiments.plants import PLANTS

SEEDS = (0, 1, 2)
METHODS: dict[str, tuple[Any, dict[str, Any]]] = {
    "bc": (dtjax.BC, {}),
    "dt": (dtjax.DT, {"critic": "off"}),
    "tt": (dtjax.TT, {"critic": "off"}),
    "critic": (dtjax.Critic, {}),
    "dt-critic": (dtjax.DT, {}),
    "tt-critic": (dtjax.TT, {}),
    "tt-shallow": (dtjax.TT, {"critic": "off", "horizon": 1}),
    "tt-critic-shallow": (dtjax.TT, {"horizon": 1}),
}
_IMPROVING = tuple(METHODS)[1:]
_STITCHING = ("critic", "dt-critic", "tt-critic", "tt-critic-shallow")


class Case(NamedTuple):
    methods: tuple[str, ...] = _IMPROVING
    episodes: int = 0  # by default the plant's own number
    seeds: tuple[int, ...] = SEEDS


STEADY = {
    "expert-pendulum": Case(tuple(METHODS)[:6], 100),
    "building": Case(tuple(METHODS)[:6]),
    "idle-start": Case(tuple(METHODS)[:6]),
}
IMPROVABLE = {name: Case() for name in PLANTS if name not in STEADY}
BENCHMARKS = {
    "hopper-medium": Case(_IMPROVING[:6], 20),
    "hopper-medium-delayed": Case(("dt",), 50),
    "hopper-medium-expert-delayed": Case(("dt",), 20),
    "key-door": Case(("dt",), 200),
    "pointmaze-rooms": Case(_STITCHING, 20),
    "pointmaze-halls": Case(_STITCHING, 20),
}
CASES = STEADY | IMPROVABLE | BENCHMARKS


@functools.lru_cache(1)
def log(task: str) -> dtjax.Trajectories:
    if task in PLANTS:
        return dtjax.load(PLANTS[task].log())
    if task == "expert-pendulum":
        return dtjax.load(reference("stable-baselines/expert_pendulum.npz"), env="Pendulum-v1")
    name = task.removesuffix("-delayed")
    return dtjax.load(*sources(name), delay_rewards=name != task)


def with_critic(agent: dtjax.Agent, critic: dtjax.Agent) -> dtjax.Agent:
    """What `train(..., critic=True)` gives, as a transformer's own training ignores its helpers."""

    def joined(stages: dict[str, Any], last: Any) -> dict[str, Any]:
        return {CRITIC if name == MAIN else name: each for name, each in stages.items()} | {
            MAIN: last
        }

    learner = dataclasses.replace(agent.learner, config=agent.config.replace(advantage=True))
    run = dataclasses.replace(agent.run, learners=joined(critic.run.learners, learner))
    return dtjax.Agent(run, joined(critic.checkpoints, agent.checkpoints[MAIN]))


def trained(task: str, config: dtjax.Algorithm, seed: int) -> dtjax.Agent:
    out = record.WORK / "suite" / f"{task}-{type(config).__name__.lower()}-{seed}"
    if not out.exists():
        dtjax.train(config, log(task), seeds=[seed], progress=False).save(out)
    return dtjax.restore(out)


def policy(task: str, method: str, seed: int) -> Any:
    """A task's methods share the stages that they have in common."""
    kind, options = METHODS[method]
    if kind in (dtjax.BC, dtjax.Critic) or "critic" not in CASES[task].methods:
        return trained(task, kind(), seed).policy()
    critic = trained(task, dtjax.Critic(), seed)
    return with_critic(trained(task, kind(advantage=False), seed), critic).policy(**options)


def episodes(task: str) -> int:
    return CASES[task].episodes or PLANTS[task].evaluated_episodes


def _rule(task: str, rule: str) -> dict[str, Any]:
    if task in PLANTS:
        return {"returns": PLANTS[task].returns(rule, range(episodes(task))).tolist()}
    return {"returns": log(task).returns.tolist()}


def _score(task: str, method: str, seed: int) -> dict[str, Any]:
    env = PLANTS.get(task) or log(task).task
    result = dtjax.evaluate(policy(task, method, seed), env, episodes(task), progress=False)
    return {"returns": result.returns.tolist(), "env": result.env}


def main(patterns: list[str]) -> None:
    compiler.keep_compiled_programs()
    for task, case in CASES.items():
        rules = ["logger"] * (task not in BENCHMARKS) + ["best"] * (task in IMPROVABLE)
        work = {f"{task}/{rule}": functools.partial(_rule, task, rule) for rule in rules}
        for seed in case.seeds:
            for method in case.methods:
                work[f"{task}/{method}/{seed}"] = functools.partial(_score, task, method, seed)
        for key, measure in work.items():
            if any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns or ["*"]):
                record.once("suite", key, measure)


if __name__ == "__main__":
    main(sys.argv[1:])
