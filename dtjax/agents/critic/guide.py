"""A run's helpers, as the agent that they guide uses them."""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jaxtyping import Array, Float

from dtjax.agents.advantage import tilt
from dtjax.agents.advantage.moments import Moment
from dtjax.agents.advantage.settings import ADVANTAGE
from dtjax.agents.critic.settings import CRITIC
from dtjax.base import Helper, Params
from dtjax.nn.heads import ActionHead

_CRITICS_SHARE = 0.5  # of a judgement; it looks further than the advantages, and errs more
_TOLERATED = 0.3  # of the difference that the logger's choices make to the critic


def fixed_pull_critic(params: Params) -> Helper | None:
    critic = params.helpers.get(CRITIC)
    return critic if critic and critic.learner.config.cloning else None


class Guide(NamedTuple):
    """Judges actions by the advantages and, if there is one, by the critic."""

    advantage: Helper
    critic: Helper | None

    @staticmethod
    def of(params: Params) -> Guide | None:
        helpers = params.helpers
        if ADVANTAGE not in helpers or fixed_pull_critic(params):
            return None
        return Guide(helpers[ADVANTAGE], helpers.get(CRITIC))

    def is_outside(self, moment: Moment) -> Array:
        """Of the logged range, in a column that is not constant."""
        scaling = self.advantage.learner.scaling
        beyond = (moment.vector < scaling.low) | (moment.vector > scaling.high)
        return jnp.any(beyond & (scaling.high > scaling.low), axis=-1)

    def trust(self, moment: Moment) -> Array:
        """It is 0 outside the logged range, where only the logger's habits can lead back."""
        learner, weights = self.advantage
        return jnp.where(self.is_outside(moment), 0, learner.trust(weights))

    @property
    def tolerance(self) -> Array:
        """The gain, in real units, that makes up for an action being e times less likely."""
        learner, weights = self.advantage
        if self.critic is None:
            return jnp.asarray(learner.tolerance(weights))
        return _TOLERATED * jnp.asarray(self.critic.learner.size(self.critic.weights)) + 1e-20

    def table(self, moment: Moment, points: Array) -> Array:
        """A `tilt.Table` in real units, as far as the log gives evidence for it."""

        def verdicts(points: Array) -> Array:
            judges = self._judges
            return jnp.stack(
                [part * own.table(weights, moment, points) for part, (own, weights) in judges]
            )

        found = verdicts(points)
        if len(found) > 1 and points.shape[-1]:
            # Points that were never logged are guessed at, so a move is worth the lesser guess.
            logged = verdicts(self.logger(moment)[0][..., : points.shape[-1]])
            logged = jnp.expand_dims(logged, range(1, 1 + found.ndim - logged.ndim))
            found = logged + (found - logged).min(axis=0)
        return self.trust(moment)[..., None] * found.sum(axis=0)

    def gain(self, head: ActionHead, moment: Moment, encoded: Array) -> Array:
        """Of an action, over what the values expect of that moment."""
        usual = sum(
            share * learner.usual(weights, moment) for share, (learner, weights) in self._judges
        )
        table = self.table(moment, head.split(encoded)[0])
        return tilt.worth(head, table, encoded) - self.trust(moment) * usual

    def logger(self, moment: Moment) -> tuple[Array, Array]:
        """The outputs and spread of a small model of the logger."""
        learner, weights = self.advantage
        return cast(tuple[Array, Array], learner.logger(weights, learner.seen(moment)))

    def steadied(self, head: ActionHead, moment: Moment, outputs: Array) -> Array:
        """Another model of the logger, with its points held near this one's.

        One with a long history repeats its last actions, so that each tilt would add to the last.
        """
        (points, logits), (logged, spread) = head.split(outputs), self.logger(moment)
        reach = jnp.where(self.trust(moment) > 0, spread, jnp.inf)
        reach, centre = jnp.where(self.is_outside(moment), 0, reach), head.split(logged)[0]
        return jnp.concatenate([jnp.clip(points, centre - reach, centre + reach), logits])

    def hint(self, head: ActionHead, moment: Moment) -> Float[Array, " size"] | None:
        """The outputs of the critic's own network, held within the log's support."""
        if self.critic is None:
            return None
        learner, weights = self.critic
        outputs = learner.outputs(weights, moment)
        logged, spread = self.logger(moment)
        return jnp.where(
            self.trust(moment) > 0, tilt.held_near(head, logged, spread, outputs), logged
        )

    def improved(
        self, head: ActionHead, moment: Moment, outputs: Array, spread: Array, explores: bool = True
    ) -> Array:
        """One step's outputs, tilted towards better actions."""

        def table(points: Array) -> Array:
            return self.table(moment, points) / self.tolerance

        def cautious(points: Array) -> Array:
            """The critic's own slope leads into its errors."""
            return self._replace(critic=None).table(moment, points) / self.tolerance

        hint = self.hint(head, moment)
        return tilt.tilted(head, outputs, spread, table, hint, cautious if explores else None)

    @property
    def _judges(self) -> list[tuple[Array | float, Helper]]:
        if self.critic is None:
            return [(1, self.advantage)]
        if self.advantage.learner.profile.paid_at_end:  # whole returns cannot stitch episodes
            return [(1, self.critic)]
        # Values grow with how far they look ahead.
        ours, theirs = (
            self.critic.learner.config.discount,
            self.advantage.learner.statistics["discount"],
        )
        share = _CRITICS_SHARE
        return [
            (share, self.critic),
            ((1 - share) * jnp.minimum((1 - theirs) / (1 - ours + 1e-6), 1), self.advantage),
        ]
