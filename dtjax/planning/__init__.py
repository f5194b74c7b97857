"""Beam search, token sampling and beam scores. Nothing here knows of transformers."""
