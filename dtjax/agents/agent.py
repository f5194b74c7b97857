"""A trained model with everything needed to act."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np

from dtjax import hardware
from dtjax.agents.critic import CriticLearner, CriticPolicy, QFunction
from dtjax.agents.dt import DTLearner, DTPolicy
from dtjax.agents.tt import TTLearner
from dtjax.agents.tt_policy import TTPolicy
from dtjax.base import Params, Policy, Tree
from dtjax.console import warn
from dtjax.data.trajectories import Task
from dtjax.data.windows import take
from dtjax.errors import DtjaxError
from dtjax.planning.scores import Score, likelihood
from dtjax.settings import BC, DT, TT, Critic

Target = float | Literal["best", "predicted"]
LEARNERS: dict[type, Any] = {DT: DTLearner, BC: DTLearner, TT: TTLearner, Critic: CriticLearner}


def agent_name(config: Any, has_critic: bool) -> str:
    return type(config).__name__ + ("+critic" if has_critic else "")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Agent:
    """What `train` and `restore` return. Weights have a leading axis over training seeds."""

    learner: Any
    weights: Tree
    seeds: tuple[int, ...]
    data_returns: np.ndarray  # of the episodes that it was trained on
    task: Task | None = None
    critic: QFunction | None = None

    def __repr__(self) -> str:
        return f"Agent({self.name}, seeds={list(self.seeds)})"

    @property
    def config(self) -> Any:
        return self.learner.config

    @property
    def name(self) -> str:
        return agent_name(self.config, self.critic is not None)

    def policy(self, seed: int | None = None, **options: Any) -> Any:
        """The policy of one training seed or, if there are several and none is named, a list.

        DT takes `target_return`: a number, "best" (the data's) or "predicted" (from each state);
        and `guidance`. TT takes every setting of `Search`, and `imitate`, `goal` and `score`.
        With a critic, `critic=False` acts without it and
        `critic="own"` gives the critic's own policy.
        """
        if seed is not None and seed not in self.seeds:
            raise DtjaxError(f"This run has the seeds {list(self.seeds)}, and not {seed}.")
        policies = [
            jax.device_put(self._policy(index, **options))
            for index, own in enumerate(self.seeds)
            if seed in (None, own)
        ]
        return policies[0] if len(policies) == 1 else policies

    def _policy(
        self, index: int, critic: bool | Literal["own"] | None = None, **options: Any
    ) -> Policy:
        if critic and self.critic is None:
            raise DtjaxError("This run has no critic; train it with --critic.")
        guide = None
        if self.critic is not None and critic is not False:
            guide = QFunction(self.critic.learner, take(self.critic.weights, index))
            if critic == "own":
                _refuse_unknown(options, (), "The critic's policy")
                return CriticPolicy(guide.learner, Params(guide.weights))
        params = Params(take(self.weights, index), guide)
        if isinstance(self.config, TT):
            return self._tt_policy(params, **options)
        _refuse_unknown(
            options, () if isinstance(self.config, BC) else ("target_return", "guidance"), self.name
        )
        return self._dt_policy(params, **options)

    def default_target(self) -> Target:
        return "predicted" if self.config.predicts_return else "best"

    def _dt_policy(
        self, params: Params, target_return: Target | None = None, guidance: float = 0.0
    ) -> DTPolicy:
        target = self.default_target() if target_return is None else target_return
        if target == "predicted" and not self.config.predicts_return:
            raise DtjaxError("This model does not predict returns; pass a number as the target.")
        low, high = float(self.data_returns.min()), float(self.data_returns.max())
        if isinstance(target, str) and target in ("best", "predicted"):
            value = high
        elif isinstance(target, str) or not np.isfinite(target):
            raise DtjaxError(
                f"The target return must be a number, best or predicted, not {target}."
            )
        else:
            value, margin = float(target), (high - low) / 2
            if margin and not low - margin <= value <= high + margin:
                warn(
                    f"The target return {value:g} lies far outside the data's returns "
                    f"({low:g} to {high:g}), so the model has never seen such a request."
                )
        if not 0 <= guidance < np.inf:
            raise DtjaxError(f"The guidance must be at least 0, not {guidance}.")
        return DTPolicy(self.learner, params, np.float32(value), target == "predicted", guidance)

    def _tt_policy(
        self,
        params: Params,
        imitate: bool | None = None,
        goal: Tree = None,
        score: Score | None = None,
        **settings: Any,
    ) -> TTPolicy:
        search = self.config.search
        if params.held is not None:
            search = search.replace(discount=params.held.learner.config.discount)
        _refuse_unknown(settings, [*vars(search), "imitate", "goal", "score"], self.name)
        scores: list[Score] = [score] if score else []
        if self.config.goals if imitate is None else imitate:
            scores.insert(0, likelihood)
        policy = TTPolicy(
            self.learner, params, search.replace(**settings), tuple(scores), self._goal(goal)
        )
        needed, limit = policy.working_bytes, hardware.search_memory()
        if needed > limit:
            raise DtjaxError(
                f"This search needs about {needed / 1e9:,.1f} GB and the device allows "
                f"{limit / 1e9:,.1f}; "
                f"a beam width of {int(0.99 * policy.search.beam_width * limit / needed):,} "
                "would fit."
            )
        return policy

    def _goal(self, goal: Tree) -> np.ndarray | None:
        if not self.config.goals:
            if goal is not None:
                raise DtjaxError("This model takes no goal; train it with --goals.")
            return None
        space = self.learner.profile.observation_space
        size = len(self.learner.goal_columns)
        if goal is None and len(space.columns_of("desired_goal")) == size:
            return None
        flat = np.concatenate(
            [np.zeros(0), *map(np.ravel, jax.tree.leaves(goal))], dtype=np.float32
        )
        if len(flat) != size or not np.isfinite(flat).all():
            raise DtjaxError(
                f"This model needs a goal of {size} finite numbers; pass it as --goal."
            )
        return flat


def _refuse_unknown(options: dict[str, Any], known: Sequence[str], owner: str) -> None:
    if unknown := [name for name in options if name not in known]:
        offer = f"it takes {', '.join(known)}" if known else "leave it out"
        raise DtjaxError(f"{owner} takes no {unknown[0]}; {offer}.")
