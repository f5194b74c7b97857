"""Times the PyTorch peers and dtjax in turns, on the same cores, at Hopper's shape.

python -m experiments.peers.compare [PATTERN ...]

The first run builds the peers' environment under runs/peers; DTJAX_PEER_PYTHON names another.
"""

import contextlib
import dataclasses
import fnmatch
import functools
import json
import os
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import dtjax
from dtjax.bench import measure
from dtjax.data.noise import box, noise
from dtjax.envs.catalog import d4rl_task, make
from dtjax.runtime.hardware import device_name
from experiments import record

HERE, ROUNDS = Path(__file__).parent, 9
HOPPER = {"observations": 11, "actions": 3}
PENDULUM = {"observations": 3, "actions": 1}
Timer = Callable[[], list[float]]  # seconds per unit of work


def peer_python() -> str:
    folder = record.WORK / "peers"
    if "DTJAX_PEER_PYTHON" not in os.environ and not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [folder / "bin/pip", "install", "-qr", HERE / "requirements.txt"], check=True
        )
        (folder / "ready").touch()
    return os.environ.get("DTJAX_PEER_PYTHON", str(folder / "bin/python"))


@contextlib.contextmanager
def _peers() -> Iterator[tuple[Callable[..., list[float]], dict[str, str]]]:
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([peer_python(), HERE / "worker.py"], **pipes) as worker:

        def ask(work: str, settings: dict[str, Any], calls: int) -> list[float]:
            print(
                json.dumps({"work": work, "settings": settings, "calls": calls}),
                file=worker.stdin,
                flush=True,
            )
            return json.loads(worker.stdout.readline())

        yield ask, json.loads(worker.stdout.readline())


def _data(shape: dict[str, int]) -> dtjax.Trajectories:
    return noise(*map(box, shape.values()))


def _acting(config: Any, calls: int, **search: int) -> Timer:
    actor = dtjax.Actor(measure.untrained(config, _data(HOPPER)).policy(**search)).warm_up()

    def timed(observation: np.ndarray) -> float:
        start = time.perf_counter()
        actor.act(observation, 1.0)
        return time.perf_counter() - start

    return lambda: [timed(row) for row in np.random.default_rng(0).uniform(-1, 1, (calls, 11))]


def _training(config: Any, calls: int) -> Timer:
    """The start of a whole `dtjax.train`, by the clock between its rows of metrics."""

    def timer() -> list[float]:
        clock: list[float] = []

        def note(_: Any) -> None:
            clock.append(time.perf_counter())
            if len(clock) == 3:  # the first row includes compilation
                raise InterruptedError

        with contextlib.suppress(InterruptedError):
            dtjax.train(config, _data(HOPPER), callback=note, log_every=calls, progress=False)
        return list(np.diff(clock) / calls)

    return timer


def _evaluating(config: Any, shape: dict[str, int], env: Any, episodes: int) -> Timer:
    """Whole `evaluate` calls, with building the environments but without compilation."""
    guidance = 3 if config.predicts_return else 0  # its costliest form
    policy = measure.untrained(config, _data(shape)).policy(guidance=guidance)
    dtjax.evaluate(policy, env, episodes if isinstance(env, str) else 1, progress=False)

    def timer() -> list[float]:
        start = time.perf_counter()
        steps = dtjax.evaluate(policy, env, episodes, progress=False).lengths.sum()
        return [(time.perf_counter() - start) / steps]

    return timer


@dataclasses.dataclass
class Case:
    ours: Callable[[], Timer]
    peers: list[str]
    settings: dict[str, Any]
    calls: int
    rounds: int = ROUNDS


def _cases() -> dict[str, Case]:
    dt, tt, call = dtjax.DT, dtjax.TT, functools.partial
    wide, narrow = {"beam_width": 128, "horizon": 15}, {"beam_width": 32, "horizon": 5}
    # As for the peer, an untrained Hopper does not fall; 100 steps keep the benchmark short.
    hopper = call(make, d4rl_task("Hopper"), terminate_when_unhealthy=False, max_episode_steps=100)
    loop, in_hopper = ["d3rlpy_dt_step"], HOPPER | {"env": "Hopper-v5"}
    return {
        "Paper-size TT, beam 128, horizon 15": Case(
            call(_acting, tt.paper(), 2, **wide), ["tt_plan"], HOPPER | wide, 1
        ),
        "Default TT, beam 128, horizon 15": Case(
            call(_acting, tt(), 30, **wide), ["tt_plan"], HOPPER | wide, 1
        ),
        "Default TT, beam 32, horizon 5": Case(
            call(_acting, tt(), 200, **narrow), ["tt_plan"], HOPPER | narrow, 3
        ),
        "Paper-size DT, one action": Case(
            call(_acting, dt.paper(), 500), ["transformers_dt_act", "d3rlpy_dt_act"], HOPPER, 200
        ),
        "Paper-size DT, training step": Case(
            call(_training, dt.paper(), 6),
            ["transformers_dt_train", "d3rlpy_dt_train"],
            HOPPER | {"batch_size": 64},
            5,
        ),
        "Paper-size TT, training step": Case(
            call(_training, tt.paper(batch_size=32), 2),
            ["tt_train"],
            HOPPER | {"batch_size": 32},
            3,
        ),
        "Default DT, step of 400 Hopper episodes": Case(
            call(_evaluating, dt(), HOPPER, hopper, 400), loop, in_hopper, 500, 3
        ),
        "Paper-size DT, step of 400 Hopper episodes": Case(
            call(_evaluating, dt.paper(), HOPPER, hopper, 400), loop, in_hopper, 500, 2
        ),
        "Default DT, step of 256 JAX Pendulum episodes": Case(
            call(_evaluating, dt(), PENDULUM, "Pendulum-v1", 256),
            loop,
            PENDULUM | {"env": "Pendulum-v1"},
            500,
            3,
        ),
    }


def main(patterns: list[str]) -> None:
    with _peers() as (ask, versions):
        for name, case in _cases().items():
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns or ["*"]):
                continue
            timers = {
                peer: functools.partial(ask, peer, case.settings, case.calls) for peer in case.peers
            }
            timers["dtjax"] = case.ours()
            seconds: dict[str, list[float]] = {who: [] for who in timers}
            for _ in range(case.rounds):
                for who, timer in timers.items():
                    time.sleep(0.2)  # lets the other side's threads stop spinning
                    seconds[who] += timer()
            medians = {who: 1e3 * float(np.median(times)) for who, times in seconds.items()}
            ours = medians.pop("dtjax")
            result = {
                "dtjax_ms": ours,
                "peer_ms": min(medians.values()),
                "ratio": min(medians.values()) / ours,
            }
            record.write(
                "peers",
                f"{name}/{device_name()}",
                result | {"peers": medians, "settings": case.settings, "versions": versions},
            )


if __name__ == "__main__":
    main(sys.argv[1:])
