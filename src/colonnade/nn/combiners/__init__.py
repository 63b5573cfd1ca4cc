"""Importing this registers the built-in combiners."""

from colonnade.nn.combiners import concat, ensemble, tabnet, transformers

__all__ = ["concat", "ensemble", "tabnet", "transformers"]
