"""A trained Trajectory Transformer as an `Environment`, so that any policy can run in it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dtjax.agents.tt import imagine
from dtjax.agents.tt.model import Nodes
from dtjax.agents.tt.network import REWARD
from dtjax.agents.tt.policy import TTPolicy
from dtjax.base import Transition
from dtjax.data.trajectories import Trajectories
from dtjax.envs.compatibility import as_gymnasium
from dtjax.errors import DtjaxError
from dtjax.planning.sampling import sample
from dtjax.runs.agent import Agent
from dtjax.trees import Key, Tree, take

_MOST_STARTS = 4096  # they are constants of the compiled program
_STRETCH = 500  # steps of an unbroken log that stand for an episode


@dataclasses.dataclass(frozen=True, eq=False)
class Simulator:
    """Its state is the model's node, a batch of one."""

    world: TTPolicy
    starts: imagine.Past
    max_steps: int

    @property
    def observation_space(self) -> Any:
        return as_gymnasium(self.world.observation_space)

    @property
    def action_space(self) -> Any:
        return as_gymnasium(self.world.action_space)

    def reset(self, key: Key) -> tuple[Nodes, Tree]:
        index = jax.random.randint(key, (), 0, len(self.starts.vectors))
        past = take(jax.tree.map(jnp.asarray, self.starts), index)
        world, memory = imagine.continuing(self.world, past)
        return world.root(memory, past.vectors[-1]), self._observed(past.vectors[-1])

    def step(self, state: Nodes, action: Tree, key: Key) -> tuple[Nodes, Transition]:
        model, learner = self.world.model, self.world.learner
        at = jax.random.uniform(key, (learner.slots + 1, 1, 1))
        acted = model.follow(state, self.world.action_space.received(action, xp=jnp).vector)
        state, token = model.draw_outcome(acted, sample, at[:-1])
        reward = learner.bins.centres[REWARD][token[0, 0]]
        ended = at[-1, 0, 0] < acted.proposal.ending[0, 0]
        return state, Transition(self._observed(state.state[0]), reward, ended)

    def _observed(self, vector: Float[Array, " S"]) -> Tree:
        return self.world.observation_space.unflatten(vector)


def simulator(agent: Agent, data: Trajectories, max_steps: int | None = None) -> Simulator:
    """An environment that draws each reward, ending and next state from a trained TT.

    Args:
        data: Episodes begin as its episodes do or, in an unbroken log, at any of its steps.
        max_steps: By default the longest logged episode, and 500 for an unbroken log.
    """
    world = imagine.world_model(agent)
    if world.learner.goal:
        raise DtjaxError(
            "A goal model predicts only the way to its goal; train TT without --goals."
        )
    if any(field.origin for field in world.observation_space.fields):
        raise DtjaxError("A simulator's float32 would blur this log's large values; centre them.")
    data, unbroken = imagine.as_modelled(agent, data), world.profile.continuing
    rows = np.arange(data.steps) if unbroken else data.ends - data.lengths
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _MOST_STARTS), replace=False)
    longest = min(world.profile.longest, _STRETCH) if unbroken else world.profile.longest
    return Simulator(world, imagine.logged_past(world, data, rows), max_steps or longest)
