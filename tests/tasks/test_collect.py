import numpy as np
import pytest

import dtjax


def test_a_saved_set_equals_the_one_in_memory(tmp_path):
    minari = pytest.importorskip("minari")
    saved = dtjax.collect("pendulum", tmp_path / "set", steps=900)
    assert saved.steps == 1000 and saved.task.id == "Pendulum-v1"
    assert saved.fingerprint() == dtjax.collect("pendulum", steps=900).fingerprint()
    assert saved.fingerprint() != dtjax.collect("pendulum", steps=900, seed=1).fingerprint()
    assert minari.MinariDataset(tmp_path / "set/data")[0].observations.shape == (201, 3)
    with pytest.raises(dtjax.DtjaxError, match="already exists"):
        dtjax.collect("pendulum", tmp_path / "set")


@pytest.mark.parametrize("task", ["maze", "pointmaze-medium"])
def test_no_walk_leads_from_the_start_to_the_goal(task):
    if task != "maze":
        pytest.importorskip("gymnasium_robotics")
    data = dtjax.collect(task, steps=4000)
    position, goal = data.observations.vector[:, :2], data.observations.vector[:, 2:4]
    travelled = np.abs(position[data.ends - 1] - position[data.ends - data.lengths]).sum(axis=1)
    assert 2 < travelled.max() < 4.5 and (goal == goal[0]).all()
    np.testing.assert_array_equal(data.returns == 1, data.terminated)
    assert data.terminated.any()


def test_a_replica_resembles_d4rl(reference):
    pytest.importorskip("mujoco")
    data = dtjax.collect(reference / "d4rl/hopper_medium-v2.hdf5", steps=20_000)
    assert data.task.id == "dtjax/D4RLHopper-v0"
    assert data.returns.mean() == pytest.approx(1422, rel=0.12)
