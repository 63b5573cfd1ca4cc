"""Importing this registers the built-in decoders."""

from colonnade.learners.neural.decoders import projections, tokens

__all__ = ["projections", "tokens"]
