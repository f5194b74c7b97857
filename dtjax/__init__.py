"""The Decision Transformer and the Trajectory Transformer on JAX.

Names load on first use, so importing dtjax sets no flags and loads neither JAX nor any extra.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:  # the same names as below, for editors
    from dtjax import nn as nn
    from dtjax.agents.advantage.settings import Advantage as Advantage
    from dtjax.agents.bases import BaseLearner as BaseLearner, BasePolicy as BasePolicy
    from dtjax.agents.critic.guide import Guide as Guide
    from dtjax.agents.critic.learner import CriticLearner as CriticLearner
    from dtjax.agents.critic.settings import Critic as Critic, Guided as Guided
    from dtjax.agents.dt.huggingface import import_huggingface as import_huggingface
    from dtjax.agents.dt.learner import DTLearner as DTLearner
    from dtjax.agents.dt.network import DecisionNetwork as DecisionNetwork
    from dtjax.agents.dt.policy import DTPolicy as DTPolicy
    from dtjax.agents.dt.settings import BC as BC, DT as DT
    from dtjax.agents.tt.imagine import Futures as Futures, imagine as imagine
    from dtjax.agents.tt.learner import TTLearner as TTLearner
    from dtjax.agents.tt.model_fit import Likelihood as Likelihood, log_likelihood as log_likelihood
    from dtjax.agents.tt.policy import TTPolicy as TTPolicy
    from dtjax.agents.tt.settings import TT as TT
    from dtjax.agents.tt.simulator import simulator as simulator
    from dtjax.agents.world.settings import WorldEnsemble as WorldEnsemble
    from dtjax.algorithm import Algorithm as Algorithm, Options as Options
    from dtjax.base import (
        Environment as Environment,
        Learner as Learner,
        Params as Params,
        Planner as Planner,
        Policy as Policy,
        TrainedPolicy as TrainedPolicy,
        Transition as Transition,
    )
    from dtjax.data.returns import returns_to_go as returns_to_go
    from dtjax.data.trajectories import Task as Task, Trajectories as Trajectories
    from dtjax.data.windows import Split as Split, Steps as Steps
    from dtjax.envs.classic import Functional as Functional
    from dtjax.errors import DtjaxError as DtjaxError
    from dtjax.estimation.api import estimate as estimate
    from dtjax.estimation.auto import train_auto as train_auto
    from dtjax.estimation.reporting import report as report
    from dtjax.estimation.result import Worth as Worth
    from dtjax.evaluation.actor import Actor as Actor
    from dtjax.evaluation.compiled import rollout as rollout
    from dtjax.evaluation.evaluate import evaluate as evaluate
    from dtjax.evaluation.result import Result as Result
    from dtjax.planning.beam import Plan as Plan, beam_search as beam_search
    from dtjax.planning.model import (
        PlanningModel as PlanningModel,
        Proposal as Proposal,
        SamplingModel as SamplingModel,
    )
    from dtjax.readers.load import load as load
    from dtjax.runs.agent import Agent as Agent, restore as restore
    from dtjax.runs.export import export as export
    from dtjax.settings import (
        Architecture as Architecture,
        Episodes as Episodes,
        Monitoring as Monitoring,
        Search as Search,
    )
    from dtjax.tasks.collect import collect as collect
    from dtjax.training.api import resume as resume, train as train
    from dtjax.trees import Pytree as Pytree, static as static
    from dtjax.viz.video import record_video as record_video

_MODULES = {
    "agents.advantage.settings": "Advantage",
    "agents.bases": "BaseLearner BasePolicy",
    "agents.critic.guide": "Guide",
    "agents.critic.learner": "CriticLearner",
    "agents.critic.settings": "Critic Guided",
    "agents.dt.huggingface": "import_huggingface",
    "agents.dt.learner": "DTLearner",
    "agents.dt.network": "DecisionNetwork",
    "agents.dt.policy": "DTPolicy",
    "agents.dt.settings": "BC DT",
    "agents.tt.imagine": "Futures imagine",
    "agents.tt.learner": "TTLearner",
    "agents.tt.model_fit": "Likelihood log_likelihood",
    "agents.tt.policy": "TTPolicy",
    "agents.tt.settings": "TT",
    "agents.tt.simulator": "simulator",
    "agents.world.settings": "WorldEnsemble",
    "algorithm": "Algorithm Options",
    "base": "Environment Learner Params Planner Policy TrainedPolicy Transition",
    "data.returns": "returns_to_go",
    "data.trajectories": "Task Trajectories",
    "data.windows": "Split Steps",
    "envs.classic": "Functional",
    "errors": "DtjaxError",
    "estimation.api": "estimate",
    "estimation.auto": "train_auto",
    "estimation.reporting": "report",
    "estimation.result": "Worth",
    "evaluation.actor": "Actor",
    "evaluation.compiled": "rollout",
    "evaluation.evaluate": "evaluate",
    "evaluation.result": "Result",
    "planning.beam": "Plan beam_search",
    "planning.model": "PlanningModel Proposal SamplingModel",
    "readers.load": "load",
    "runs.agent": "Agent restore",
    "runs.export": "export",
    "settings": "Architecture Episodes Monitoring Search",
    "tasks.collect": "collect",
    "training.api": "resume train",
    "trees": "Pytree static",
    "viz.video": "record_video",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name == "nn":
            return importlib.import_module("dtjax.nn")
        if name not in _HOMES:
            raise AttributeError(f"module 'dtjax' has no attribute '{name}'")
        return getattr(importlib.import_module(f"dtjax.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
