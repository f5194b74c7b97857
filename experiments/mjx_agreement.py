"""How far MJX is from Gymnasium's MuJoCo: over one step, and in a trained DT's mean return.

python -m experiments.mjx_agreement
"""

import functools
from typing import Any

import jax
import numpy as np

import dtjax
from dtjax.data.trajectories import Task
from dtjax.envs.catalog import d4rl_task, make
from dtjax.envs.mjx import Physics, locomotion
from experiments import record


def step_errors(env_id: str, steps: int = 300) -> np.ndarray:
    """The largest difference in observation, reward or ending, per step of a random walk."""
    env: Any = make(Task(env_id)).unwrapped
    step, errors = jax.jit(locomotion(env_id).step), []
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        state = Physics(
            *(np.float32(x) for x in (env.data.qpos, env.data.qvel, env.data.qacc_warmstart))
        )
        action = env.action_space.sample()
        _, ours = step(state, action, jax.random.key(0))
        observation, reward, terminated, *_ = env.step(action)
        errors.append(np.abs(np.hstack(ours) - np.hstack([observation, reward, terminated])).max())
        if terminated:
            env.reset()
    return np.array(errors)


def _one_step(env_id: str) -> dict[str, Any]:
    errors = step_errors(env_id)
    return {
        "steps": len(errors),
        "median": np.median(errors).item(),
        "largest": errors.max().item(),
        "share_within_1e-3": np.mean(errors < 1e-3).item(),
    }


def _returns(backend: str) -> dict[str, Any]:
    from experiments.scores import trained

    agent = trained("hopper-medium", "dt")
    return dtjax.evaluate(
        agent.policy(0, guidance=3), agent.task, 32, backend=backend
    ).to_json() | {"returns_by_seed": None}


def main() -> None:
    for robot in ("Hopper", "Walker2d", "HalfCheetah"):
        for env_id in (f"{robot}-v5", d4rl_task(robot).id):
            record.once("mjx", env_id, functools.partial(_one_step, env_id))
    for backend in ("gymnasium", "jax"):
        record.once("mjx", f"DT on {backend}", functools.partial(_returns, backend))


if __name__ == "__main__":
    main()
