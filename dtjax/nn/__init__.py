"""The transformer block with its cache, and the networks built from it."""
