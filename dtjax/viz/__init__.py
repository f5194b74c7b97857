"""Plots, the report and video."""
