"""The critic's own policy."""

from jaxtyping import Array

from dtjax.agents.bases import BasePolicy
from dtjax.trees import Key, Tree


class CriticPolicy(BasePolicy):
    def choose(self, memory: Tree, observation: Tree, key: Key) -> tuple[Array, Tree]:
        state = self.learner.state(self.flatten(observation).vector)
        return self.learner.head.likeliest(self.learner.outputs(self.params.trained, state)), ()
