"""Run folders, the agents that they hold, and exports."""
