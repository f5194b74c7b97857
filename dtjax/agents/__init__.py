"""The built-in agents, one per folder. Importing this defines them, and loads no JAX."""

from dtjax.agents.dt.settings import BC, DT  # isort: skip
from dtjax.agents.tt.settings import TT  # isort: skip
from dtjax.agents.critic.settings import Critic  # isort: skip
from dtjax.agents.advantage.settings import Advantage  # isort: skip
from dtjax.agents.world.settings import WorldEnsemble  # isort: skip

__all__ = ["BC", "DT", "TT", "Advantage", "Critic", "WorldEnsemble"]
