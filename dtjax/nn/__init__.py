"""The parts that agents are built from: encoders, conditions, a transformer and action heads."""

from dtjax.nn.conditions import Condition, Goal, ReturnToGo
from dtjax.nn.encoders import ObservationEncoder
from dtjax.nn.heads import ActionHead
from dtjax.nn.layers import MLP, Dropout
from dtjax.nn.losses import expectile_loss
from dtjax.nn.transformer import Transformer

__all__ = [
    "MLP", "ActionHead", "Condition", "Dropout", "Goal", "ObservationEncoder",
    "ReturnToGo", "Transformer", "expectile_loss",
]  # fmt: skip
