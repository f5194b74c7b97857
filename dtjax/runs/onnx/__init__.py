"""A policy as one ONNX graph, for machines without JAX. docs/deployment.md has its interface."""
