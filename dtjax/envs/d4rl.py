"""D4RL's robots on today's MuJoCo.

The MuJoCo that D4RL was logged on weighed a capsule as a cylinder with half of its caps, so
Gymnasium's robots are heavier than D4RL's. These classes restore the old masses and inertias.
"""

from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.envs.mujoco.walker2d_v5 import Walker2dEnv


def _old_geom(model: Any, geom: Any, density: float) -> tuple[float, np.ndarray]:
    """Mass, and inertia about the geom's centre in its body's axes."""
    radius, half_length = model.geom_size[geom, :2]
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE:
        mass = density * 4 / 3 * np.pi * radius**3
        return mass, np.eye(3) * 0.4 * mass * radius**2
    height = 2 * half_length + radius
    mass = density * np.pi * radius**2 * height
    across = mass * (3 * radius**2 + height**2) / 12
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.geom_quat[geom])
    axes = rotation.reshape(3, 3)
    return mass, axes @ np.diag([across, across, mass * radius**2 / 2]) @ axes.T


def restore_masses(model: Any, density: float = 1000, total_mass: float | None = None) -> None:
    for body in range(1, model.nbody):
        geoms = np.flatnonzero(model.geom_bodyid == body)
        masses, inertias = zip(*(_old_geom(model, geom, density) for geom in geoms), strict=True)
        centre = np.average(model.geom_pos[geoms], axis=0, weights=masses)
        inertia = sum(inertias) + sum(
            mass * (offset @ offset * np.eye(3) - np.outer(offset, offset))
            for mass, offset in zip(masses, model.geom_pos[geoms] - centre, strict=True)
        )
        moments, axes = np.linalg.eigh(inertia)
        model.body_mass[body], model.body_ipos[body] = sum(masses), centre
        model.body_inertia[body] = moments
        mujoco.mju_mat2Quat(model.body_iquat[body], (axes * np.linalg.det(axes)).ravel())
    model.body_sameframe[1:] = 0  # cached facts about the old inertial frames
    model.geom_sameframe[:] = 0
    if total_mass:
        mujoco.mj_setTotalmass(model, total_mass)
    mujoco.mj_setConst(model, mujoco.MjData(model))


class _PaidOnFalling:
    @property
    def healthy_reward(self) -> float:
        """D4RL's environments also paid this on the step that fell."""
        return 1.0


class Hopper(_PaidOnFalling, HopperEnv):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        restore_masses(self.model)


class Walker2d(_PaidOnFalling, Walker2dEnv):
    def __init__(self, **options: Any) -> None:
        super().__init__(xml_file="walker2d.xml", **options)  # -v5 changed a foot's friction
        restore_masses(self.model)


class HalfCheetah(HalfCheetahEnv):
    def __init__(self, **options: Any) -> None:
        # MuJoCo deprecates a line of Gymnasium's model, and would log that to a new file.
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        try:
            super().__init__(**options)
        finally:
            mujoco.set_mju_user_warning(handler)
        restore_masses(self.model, total_mass=14)


class Ant(_PaidOnFalling, AntEnv):
    """Its 84 contact forces are always zero, as they are in D4RL's files."""

    def __init__(self, **options: Any) -> None:
        super().__init__(include_cfrc_ext_in_observation=False, contact_cost_weight=0, **options)
        restore_masses(self.model, density=5)
        self.observation_space = spaces.Box(-np.inf, np.inf, (111,), np.float64)

    def _get_obs(self) -> np.ndarray:
        return np.concatenate([super()._get_obs(), np.zeros(84)])
