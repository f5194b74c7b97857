"""The critic: an agent of its own, and a guide for the others."""
