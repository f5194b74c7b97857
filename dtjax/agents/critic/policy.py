"""The critic's own policy."""

from jaxtyping import Array

from dtjax.agents.advantage.moments import Moment
from dtjax.agents.advantage.settings import ADVANTAGE
from dtjax.agents.bases import BasePolicy
from dtjax.agents.critic.guide import Guide
from dtjax.base import Helper
from dtjax.trees import Key, Tree


class CriticPolicy(BasePolicy):
    """Its network sees only the present. The last step serves to keep it near the logger."""

    def init(self) -> Moment:
        return Moment.before_start(self.profile)

    def observe(self, memory: Moment, observation: Tree, reward: Array) -> Moment:
        return memory.then(self.flatten(observation).vector)

    def choose(self, memory: Moment, observation: Tree, key: Key) -> tuple[Array, Tree]:
        learner, weights = self.learner, self.params.trained
        if ADVANTAGE in self.params.helpers:
            guide = Guide(self.params.helpers[ADVANTAGE], Helper(learner, weights))
            logged, spread = guide.logger(memory)
            outputs = guide.improved(self.head, memory, logged, spread, explores=False)
        else:
            outputs = learner.outputs(weights, memory)
        return self.head.likeliest(outputs), ()

    def record(self, memory: Moment, action: Array, info: Tree = ()) -> Moment:
        return memory.after(action)
