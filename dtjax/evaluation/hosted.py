"""The driver for Gymnasium environments: Python steps them around the same compiled decision.

Workers share out the episodes. XLA and MuJoCo release the interpreter lock, so one worker's
decisions overlap with another's physics.
"""

import contextlib
import dataclasses
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from dtjax.base import Policy, TrainedPolicy
from dtjax.console import warn
from dtjax.evaluation.deciders import Actable, Compiled, Plain
from dtjax.evaluation.pool import Pool
from dtjax.evaluation.step import Outcomes
from dtjax.runtime import hardware
from dtjax.runtime.team import Team

_CAP_FACTOR, _LOWEST_CAP = 5, 1000
_CAP_WITHOUT_LOG = 10_000
_MOST_SLOTS = 32  # of a worker, which steps their environments one after another


@dataclasses.dataclass
class Episode:
    """One episode as it runs. Observations, actions and rewards are kept only when recording."""

    index: int
    env: Any
    earned: float = 0.0
    length: int = 0
    terminated: bool = False
    mask: Any = None  # the environment's latest `action_mask`
    masks: list[Any] = dataclasses.field(default_factory=list)
    observations: list[Any] = dataclasses.field(default_factory=list)
    actions: list[Any] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Hosted:
    pool: Pool
    batch_size: int | None = None  # the most episodes that run at once
    max_steps: int | None = None
    on_episode: Callable[[Episode], None] = lambda _: None
    record: bool = False
    policy_stops: bool = False  # its info is a flag that cuts the episode off

    def run(self, policies: Sequence[Actable], seeds: np.ndarray) -> Outcomes:
        """Outcomes of shape [policies, episodes]. The policies are all of one shape."""
        shape, first = (len(policies), len(seeds)), policies[0]
        self._outcomes = Outcomes(np.zeros(shape), np.zeros(shape, int), np.zeros(shape, bool))
        self._seeds, self._stop, self._lock = seeds, threading.Event(), threading.Lock()
        self._stepping: Any = (
            contextlib.nullcontext() if self.pool.thread_safe else threading.Lock()
        )
        self._cap, self._cap_told = self._step_cap(first), self.max_steps is not None
        is_plain = not isinstance(first, Policy)
        working = first.working_bytes if isinstance(first, Policy) else 1
        most = 1 if is_plain else min(self.batch_size or math.prod(shape), math.prod(shape))
        self._width = 1 if is_plain else hardware.side_by_side(working, min(most, _MOST_SLOTS))

        def team_for(episodes: int) -> Team:
            return Team.for_python(math.ceil(episodes / max(self._width // 4, 1)), working)

        envs = self.pool.take(min(most, team_for(most).size * min(self._width, len(seeds))))
        team, queues = team_for(len(envs)), [iter(range(len(seeds))) for _ in policies]

        def work(worker: int) -> None:
            own = envs[worker :: team.size][: self._width]
            for row in np.roll(np.arange(len(policies)), -worker).tolist():
                self._run_policy(policies[row], row, queues[row], own)

        team.each(work, self._stop.set)
        return self._outcomes

    def _step_cap(self, policy: Actable) -> float:
        if self.max_steps or self.pool.has_time_limit:
            return self.max_steps or math.inf
        if isinstance(policy, TrainedPolicy):
            return max(_LOWEST_CAP, _CAP_FACTOR * policy.profile.longest)
        return _CAP_WITHOUT_LOG

    def _run_policy(self, policy: Actable, row: int, queue: Iterator[int], envs: list[Any]) -> None:
        space = self.pool.example.action_space
        decider: Compiled | Plain = (
            Compiled(policy, self._width, space, self.policy_stops)
            if isinstance(policy, Policy)
            else Plain(policy, space)
        )
        running: dict[int, Episode] = {}

        def observe(slot: int, observation: Any, reward: float) -> None:
            episode = running[slot]
            decider.restrict(slot, episode.mask)
            decider.observe(slot, observation, reward, self._seeds[episode.index], episode.length)

        def begin(slot: int) -> None:
            with self._lock:
                index = next(queue, None)
            if index is None:
                running.pop(slot, None)
                return
            running[slot] = Episode(index, envs[slot])
            with self._stepping:
                observation, info = envs[slot].reset(seed=int(self._seeds[index]))
            self._keep(running[slot], observation, info)
            observe(slot, observation, 0.0)

        for slot in range(len(envs)):
            begin(slot)
        while running and not self._stop.is_set():
            slots = list(running)
            for slot, (action, stop) in zip(slots, decider.decide(slots), strict=True):
                episode = running[slot]
                observation, reward, over = self._step(episode, action)
                if over or stop:
                    self._finish(row, episode)
                    begin(slot)
                else:
                    observe(slot, observation, reward)

    def _keep(self, episode: Episode, observation: Any, info: dict[str, Any]) -> None:
        episode.mask = info.get("action_mask")
        if self.record:
            episode.masks += [] if episode.mask is None else [np.hstack(episode.mask)]
            episode.observations.append(jax.tree.map(np.array, observation))

    def _step(self, episode: Episode, action: Any) -> tuple[Any, float, bool]:
        if self.record:
            episode.actions.append(jax.tree.map(np.array, action))
        with self._stepping:
            observation, reward, episode.terminated, truncated, info = episode.env.step(action)
        episode.earned += float(reward)
        episode.length += 1
        self._keep(episode, observation, info)
        if self.record:
            episode.rewards.append(float(reward))
        over = episode.terminated or truncated
        if episode.length >= self._cap and not (over or self._cap_told):
            self._cap_told = True
            warn(
                f"An episode has not ended after {episode.length:,} steps, so episodes are cut off "
                "there; set another limit with --max-steps."
            )
        return observation, reward, over or episode.length >= self._cap

    def _finish(self, row: int, episode: Episode) -> None:
        values = episode.earned, episode.length, episode.terminated
        with self._lock:
            for column, value in zip(self._outcomes, values, strict=True):
                column[row, episode.index] = value
            self.on_episode(episode)
