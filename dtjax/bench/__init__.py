"""Benchmarks of planning, training, acting and evaluation."""
