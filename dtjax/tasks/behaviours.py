"""The policies that log data. They follow the Policy protocol, so evaluation's driver runs them."""

from pathlib import Path
from typing import Any, NamedTuple

import h5py
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.sparse.csgraph import shortest_path

from dtjax.data.spaces import Space
from dtjax.errors import DtjaxError
from dtjax.nn.heads import ActionHead
from dtjax.trees import Key, Pytree, Tree, static


class Behaviour(Pytree):
    observation_space: Space = static()
    action_space: Space = static()
    working_bytes = 1

    def init(self) -> Tree:
        return ()


class AtRandom(Behaviour):
    """Uniform over the legal actions."""

    can_mask = True

    def act(
        self, state: Tree, observation: Tree, reward: Array, key: Key, mask: Tree = None
    ) -> Tree:
        space = self.action_space
        own = np.equal(space.choices, 0)
        low, high = np.hstack([[field.low, field.high] for field in space.fields])[:, own]
        head = ActionHead(space.choices, low, high, jnp.ones(sum(space.choices), bool)).within(mask)
        draws = jax.random.uniform(key, (head.size,), minval=-1, maxval=1)
        return space.unflatten(head.likeliest(draws)), (), ()


class SwingUp(Behaviour):
    """A Pendulum controller of mixed quality: each episode draws how often it acts at random."""

    def init(self) -> Tree:
        return jnp.float32(-1)

    def act(self, state: Tree, observation: Tree, reward: Array, key: Key) -> Tree:
        draws = jax.random.uniform(key, (3,))
        sloppiness = jnp.where(state < 0, jnp.sqrt(draws[0]), state)
        cos, sin, speed = observation
        missing_energy = 15 * (1 - cos) - speed**2 / 2
        pump = jnp.where(speed < 0, -1, 1) * missing_energy
        torque = jnp.where(cos > 0.85, -10 * sin - 2 * speed, pump)
        torque = jnp.where(draws[1] < sloppiness, 4 * draws[2] - 2, torque)
        return jnp.clip(torque, -2, 2)[None], sloppiness, ()


class GaussianMLP(Behaviour):
    """A stochastic policy network, as D4RL's files store the one that logged them."""

    layers: Tree  # (weight [in, out], bias) of each hidden layer, the mean and the log deviation
    activation: Any = static(default=jax.nn.relu)
    squash: Any = static(default=jnp.tanh)

    def act(self, state: Tree, observation: Tree, reward: Array, key: Key) -> Tree:
        x = observation
        for weight, bias in self.layers[:-2]:
            x = self.activation(x @ weight + bias)
        mean, log_deviation = (x @ weight + bias for weight, bias in self.layers[-2:])
        noise = jnp.exp(jnp.clip(log_deviation, -20, 2)) * jax.random.normal(key, mean.shape)
        return self.squash(mean + noise), (), ()


def stored_layers(path: Path) -> Tree:
    if not h5py.is_hdf5(path):
        raise DtjaxError(f"{path} is not an HDF5 file; pass a D4RL -v2 file or a built-in task.")
    with h5py.File(path, "r") as file:
        names = [f"metadata/policy/{name}" for name in ("fc0", "fc1", "last_fc", "last_fc_log_std")]
        if not all(name in file for name in names):
            raise DtjaxError(
                f"{path} stores no behaviour policy; D4RL's medium and expert -v2 files do."
            )
        return [(file[name]["weight"][()].T, file[name]["bias"][()]) for name in names]


class _Walk(NamedTuple):
    cell: Array  # where the walk ends; -1 before one is chosen
    offset: Array  # of the waypoints from their cells' centres


class Waypoints(Behaviour):
    """Walks to a random nearby cell by the shortest way, with noise, and never heeds the goal.

    Its info tells the driver to cut the episode off.
    """

    centres: Tree  # [cells, 2], in the environment's coordinates
    distance: Tree  # [cells, cells]
    gain: float
    longest: int = static()  # cells in a walk
    one_walk: bool = static()  # per episode

    @staticmethod
    def routes(centres: np.ndarray) -> np.ndarray:
        apart = np.abs(centres[:, None] - centres).sum(axis=-1)
        return np.asarray(shortest_path(np.isclose(apart, 1), unweighted=True), np.float32)

    def init(self) -> Tree:
        return _Walk(jnp.int32(-1), jnp.zeros(2))

    def act(self, state: Tree, observation: Tree, reward: Array, key: Key) -> Tree:
        keys, position = jax.random.split(key, 3), observation["achieved_goal"]
        velocity = observation["observation"][2:] if "observation" in observation else 0
        here = jnp.argmin(jnp.linalg.norm(self.centres - position, axis=-1))
        in_reach = (self.distance[here] >= 1) & (self.distance[here] <= self.longest)
        fresh = _Walk(
            jax.random.categorical(keys[0], jnp.log(in_reach.astype(float))),
            jax.random.uniform(keys[1], (2,), minval=-0.2, maxval=0.2),
        )
        walk = jax.tree.map(lambda new, old: jnp.where(state.cell < 0, new, old), fresh, state)
        onward = jnp.argmin(jnp.where(self.distance[here] <= 1, self.distance[walk.cell], jnp.inf))
        gap = self.centres[onward] + walk.offset - position
        action = jnp.clip(self.gain * gap - velocity, -1, 1) + 0.5 * jax.random.normal(
            keys[2], (2,)
        )
        arrived = (here == walk.cell) & (jnp.linalg.norm(gap) < 0.25)
        walk = walk._replace(cell=jnp.where(arrived, -1, walk.cell))
        return jnp.clip(action, -1, 1), walk, arrived & self.one_walk
