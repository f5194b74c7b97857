"""The driver for Gymnasium environments: Python steps them around the same compiled decision.

Workers share out the episodes. XLA and MuJoCo release the interpreter lock, so one worker's
decisions overlap with another's physics.
"""

import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from dtjax import hardware
from dtjax.base import Policy, Tree
from dtjax.envs.compatibility import into_space
from dtjax.errors import DtjaxError
from dtjax.evaluation.step import Outcomes, blank, decide_many

MAX_EPISODE_STEPS = 1_000_000


@dataclasses.dataclass
class Episode:
    """One episode as it runs. Observations, actions and rewards are kept only when recording."""

    index: int
    env: Any
    earned: float = 0.0
    length: int = 0
    terminated: bool = False
    observations: list[Any] = dataclasses.field(default_factory=list)
    actions: list[Any] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)


@functools.cache
def _decisions() -> Any:
    def step(policy: Policy, states: Tree, inputs: Tree) -> Tree:
        actions, states, info = decide_many(policy, states, inputs)
        return actions, states, getattr(info, "give_up", None)

    return hardware.jit(step, "small", donate_argnums=1)


@dataclasses.dataclass
class Hosted:
    """Runs episodes in environments from `make_env`."""

    make_env: Callable[[], Any]
    batch_size: int | None = None  # the most episodes that run at once
    thread_safe: bool = False  # whether two environments may step at the same time
    record: bool = False
    on_episode: Callable[[Episode], None] = lambda _: None

    def run(self, policies: Sequence[Policy], seeds: np.ndarray) -> Outcomes:
        """Outcomes of shape [policies, episodes]."""
        shape = len(policies), len(seeds)
        self._outcomes = Outcomes(np.zeros(shape), np.zeros(shape, int), np.zeros(shape, bool))
        self._seeds = seeds
        self._stop = threading.Event()
        self._lock = threading.Lock()
        self._stepping: Any = contextlib.nullcontext() if self.thread_safe else threading.Lock()
        self._width = hardware.side_by_side(policies[0].working_bytes)
        devices = jax.local_devices()
        most = min(self.batch_size or math.inf, math.prod(shape))
        workers = max(len(devices), hardware.workers(policies[0].working_bytes))
        workers = int(min(workers, math.ceil(most / max(self._width // 4, 1))))
        live = int(min(self._width, math.ceil(most / workers)))
        queues = [iter(range(len(seeds))) for _ in policies]

        def work(worker: int) -> None:
            spare: list[Any] = []
            try:
                with jax.default_device(devices[worker % len(devices)]):
                    for row in np.roll(np.arange(len(policies)), -worker).tolist():
                        self._run_policy(policies[row], row, queues[row], live, spare)
            except BaseException:
                self._stop.set()
                raise
            finally:
                for env in spare:
                    env.close()

        self._compiling = threading.Lock()
        if workers == 1:  # rendering must stay on the caller's thread
            work(0)
            return self._outcomes
        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(work, range(workers)))
            finally:
                self._stop.set()
        return self._outcomes

    def _run_policy(
        self, policy: Policy, row: int, queue: Iterator[int], live: int, envs: list[Any]
    ) -> None:
        states, inputs = blank(policy, (self._width,))
        policy, states = jax.device_put(jax.device_get(policy)), jax.device_put(states)
        with self._compiling:  # the first worker compiles, and the others find it cached
            _, states, _ = _decisions()(policy, states, inputs)

        def observe(slot: int, episode: Episode, observation: Any, reward: float) -> None:
            fields = policy.observation_space.leaves(observation)
            for column, field in zip(inputs.observation, fields, strict=True):
                column[slot] = np.reshape(field, column.shape[1:])
            inputs.reward[slot], inputs.step[slot] = reward, episode.length
            if self.record:
                episode.observations.append(jax.tree.map(np.array, observation))

        def begin(slot: int) -> None:
            with self._lock:
                index = next(queue, None)
                if index is not None and slot == len(envs):
                    envs.append(self.make_env())
            if index is None:
                running.pop(slot, None)
                return
            running[slot] = Episode(index, envs[slot])
            inputs.seed[slot] = self._seeds[index]
            with self._stepping:
                observation, _ = envs[slot].reset(seed=int(self._seeds[index]))
            observe(slot, running[slot], observation, 0.0)

        running: dict[int, Episode] = {}
        for slot in range(live):
            begin(slot)
        while running and not self._stop.is_set():
            if not all(
                np.isfinite(column).all() for column in [inputs.reward, *inputs.observation]
            ):
                raise DtjaxError(
                    "The environment returned NaN or infinity; check its step function."
                )
            actions, states, give_up = _decisions()(policy, states, inputs)
            actions, give_up = np.asarray(actions), jax.device_get(give_up)
            for slot, episode in list(running.items()):
                observation, reward, over = self._step(episode, actions[slot])
                observe(slot, episode, observation, reward)
                if over or (give_up is not None and give_up[slot]):
                    self._finish(row, episode)
                    begin(slot)

    def _step(self, episode: Episode, action: np.ndarray) -> tuple[Any, float, bool]:
        action = into_space(action, episode.env.action_space)[()]
        with self._stepping:
            observation, reward, episode.terminated, truncated, _ = episode.env.step(action)
        episode.earned += float(reward)
        episode.length += 1
        if self.record:
            episode.actions.append(np.array(action))
            episode.rewards.append(float(reward))
        if episode.length >= MAX_EPISODE_STEPS:
            raise DtjaxError(
                f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps; "
                "register the environment with max_episode_steps."
            )
        return observation, reward, episode.terminated or truncated

    def _finish(self, row: int, episode: Episode) -> None:
        values = episode.earned, episode.length, episode.terminated
        with self._lock:
            for column, value in zip(self._outcomes, values, strict=True):
                column[row, episode.index] = value
            self.on_episode(episode)


def is_thread_safe(env: Any) -> bool:
    """MuJoCo keeps no global state; nothing is assumed about other simulators."""
    return type(getattr(env.unwrapped, "model", None)).__name__ == "MjModel"
