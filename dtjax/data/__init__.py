"""Trajectories, spaces, returns, windows, scaling and bins. No file is read here."""
