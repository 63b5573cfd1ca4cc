"""Importing this registers the built-in combiners."""

from colonnade.learners.neural.combiners import concat, ensemble, tabnet, transformers

__all__ = ["concat", "ensemble", "tabnet", "transformers"]
