"""Importing this registers the built-in metrics."""

from colonnade.metrics import classification, ranking, regression, sequences, sets, texts

__all__ = ["classification", "ranking", "regression", "sequences", "sets", "texts"]
