"""The Decision Transformer and the Trajectory Transformer on JAX.

Names load on first use, so importing dtjax sets no flags and loads neither JAX nor any extra.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "agents.agent": ["Agent"],
    "agents.imagine": ["imagine"],
    "agents.model_fit": ["log_likelihood"],
    "base": ["Proposal", "Transition"],
    "data.returns": ["returns_to_go"],
    "data.trajectories": ["Task", "Trajectories"],
    "envs.classic": ["Functional"],
    "errors": ["DtjaxError"],
    "evaluation.actor": ["Actor"],
    "evaluation.compiled": ["rollout"],
    "evaluation.evaluate": ["Result", "evaluate"],
    "io.export": ["export"],
    "io.huggingface": ["import_huggingface"],
    "io.load": ["load"],
    "io.runs": ["restore"],
    "planning.beam": ["Plan", "beam_search"],
    "settings": ["BC", "DT", "TT", "Critic", "Search"],
    "tasks.collect": ["collect"],
    "training.api": ["resume", "train"],
    "viz.report": ["report"],
    "viz.video": ["record_video"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dtjax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dtjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
