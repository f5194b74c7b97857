"""The Decision Transformer, and behaviour cloning as its special case."""
