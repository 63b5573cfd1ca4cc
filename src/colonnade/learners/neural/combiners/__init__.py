"""Importing this registers the built-in combiners."""

from colonnade.learners.neural.combiners import concat, ensemble, projecting, tabnet, transformers

__all__ = ["concat", "ensemble", "projecting", "tabnet", "transformers"]
