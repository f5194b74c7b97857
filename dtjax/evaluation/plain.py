"""A policy as settings and weights, from which any later release can build it again."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from dtjax import stages
from dtjax.algorithm import MAIN, Options
from dtjax.base import Helper, Params, Policy
from dtjax.data.spaces import nest, walk

_PARTS = ("learner", "params", "options", "mask")  # a policy's other fields are stored as arrays


def to_plain(policy: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
    """None for a policy that holds code: a scoring function, or a class that no agent names."""
    learner = getattr(policy, "learner", None)
    if learner is None or type(policy) is not learner.config.policy:
        return None
    parts = {**policy.params.helpers, MAIN: Helper(learner, policy.params.trained)}
    learners = {stage: part.learner for stage, part in parts.items()}
    options = {"kind": type(policy.options).__name__, "values": vars(policy.options)}
    try:
        described = json.loads(json.dumps(stages.describe(learners) | {"options": options}))
    except TypeError:
        return None
    own = {name: value for name, value in vars(policy).items() if name not in _PARTS}
    if not all(value is None or isinstance(value, jax.Array) for value in own.values()):
        return None
    tree = {"weights": {stage: part.weights for stage, part in parts.items()}, "policy": own}
    arrays = {"/".join(map(str, path)): np.asarray(x) for path, x in walk(tree) if x is not None}
    return described, arrays | stages.statistics(learners)


def from_plain(described: dict[str, Any], arrays: dict[str, np.ndarray]) -> Policy:
    learners = stages.rebuild(described, arrays)
    tree = nest({tuple(name.split("/")): value for name, value in arrays.items()})
    helpers = {stage: Helper(each, tree["weights"][stage]) for stage, each in learners.items()}
    learner, weights = helpers.pop(MAIN)
    kind, stored = learner.config.policy, described["options"]
    names = [field.name for field in dataclasses.fields(kind) if field.name not in _PARTS]
    own = {name: tree.get("policy", {}).get(name) for name in names}
    options = {each.__name__: each for each in _kinds(Options)}[stored["kind"]](**stored["values"])
    return kind(learner, Params(weights, helpers=helpers), options, **own)


def _kinds(base: type[Options]) -> Iterator[type[Options]]:
    yield base
    for kind in base.__subclasses__():
        yield from _kinds(kind)
