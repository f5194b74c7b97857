import gymnasium
import h5py
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import dtjax
from dtjax.data.trajectories import Task
from dtjax.envs import catalog
from dtjax.envs.compatibility import into_space
from dtjax.envs.grids import KeyDoor, Maze
from dtjax.evaluation.compiled import Program
from tests.support import TINY, arrays, policy_of, random_agent


def test_the_functional_pendulum_matches_gymnasiums():
    env = gymnasium.make("Pendulum-v1")
    pure = catalog.jax_form(Task("Pendulum-v1"), False)
    env.reset(seed=0)
    for action in np.linspace(-2, 2, 20, dtype=np.float32)[:, None]:
        _, ours = pure.step(np.float32(env.unwrapped.state), action, jax.random.key(0))
        observation, reward, *_ = env.step(action)
        np.testing.assert_allclose(
            [*ours.observation, ours.reward], [*observation, reward], atol=1e-4
        )


@pytest.mark.parametrize("env_id", ["dtjax/KeyDoor-v0", "dtjax/Maze-v0"])
def test_built_in_tasks_follow_gymnasiums_rules(env_id):
    check_env(gymnasium.make(env_id).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("has_key", [False, True])
def test_the_door_pays_only_with_the_key(has_key):
    state, _ = KeyDoor().reset(jax.random.key(0))
    state = state._replace(
        step=np.int32(25), agent=np.array([1, 1]), item=np.array([0, 1]), has_key=np.bool(has_key)
    )
    _, found = KeyDoor().step(state, 0, jax.random.key(0))
    assert (found.reward, found.terminated) == (has_key, True)


def test_maze_walls_block_and_let_the_point_slide():
    position, _ = Maze().step(np.float32([1.4, 3]), np.float32([1, 1]), None)
    np.testing.assert_allclose(position, [1.4, 3 + 1 / 3], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "robot"),
    [("hopper", "Hopper"), ("walker2d", "Walker2d"), ("halfcheetah", "HalfCheetah")],
)
def test_d4rl_robots_replay_the_real_logs(reference, name, robot):
    pytest.importorskip("mujoco")
    path = reference / f"d4rl/{name}_medium-v2.hdf5"
    task = dtjax.load(path).task
    assert task.id == f"dtjax/D4RL{robot}-v0"

    def typical_error(task):
        env, errors = catalog.make(task).unwrapped, []
        with h5py.File(path) as file:
            keys = "infos/qpos", "infos/qvel", "actions", "next_observations", "rewards"
            for position, velocity, action, following, reward in zip(
                *(file[k][:300] for k in keys), strict=True
            ):
                env.set_state(position, velocity)
                found = env.step(action)
                errors.append(max(np.abs(found[0] - following).max(), abs(found[1] - reward)))
        return np.quantile(errors, 0.25)  # half the steps touch the ground, where solvers differ

    assert typical_error(task) < 1e-4 < typical_error(Task(f"{robot}-v5"))


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["dtjax/D4RLHopper-v0"])
def test_an_mjx_step_matches_gymnasiums(env_id):
    pytest.importorskip("mujoco.mjx")
    from experiments.mjx_agreement import step_errors

    assert step_errors(env_id, steps=40).max() < 1e-3


@pytest.mark.slow
def test_tts_whole_loop_on_mjx_lowers_for_every_platform_without_callbacks():
    pytest.importorskip("mujoco.mjx")
    agent = random_agent(TINY["step"], dtjax.load(arrays(states=11, actions=3)))
    env = catalog.jax_form(Task("Hopper-v5"), with_mjx=True)
    policies = jax.tree.map(lambda leaf: np.asarray(leaf)[None], policy_of(agent))
    traced = jax.jit(Program(env)).trace(policies, np.arange(2, dtype=np.uint32))
    for platform in ("cpu", "cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text and "callback" not in text
    assert text.count("HIGHEST") > 20  # the physics, where the policy's sampler has only a few


def test_building_a_robot_prints_and_writes_nothing(tmp_path, monkeypatch, capfd):
    pytest.importorskip("mujoco")
    monkeypatch.chdir(tmp_path)
    catalog.make(catalog.d4rl_task("HalfCheetah")).close()
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("space", "action", "expected"),
    [
        (spaces.Box(0, 9, (2,), np.int64), np.float32([2.8, 9.4]), [3, 9]),
        (spaces.MultiDiscrete([3, 3], np.int8), np.int32([0, 2]), [0, 2]),
        (spaces.Box(-1, 1, (1, 2)), np.float32([0.5, 2]), [[0.5, 1]]),
    ],
)
def test_actions_reach_an_environment_in_its_own_space(space, action, expected):
    assert into_space(action, space) in space and into_space(action, space).tolist() == expected
