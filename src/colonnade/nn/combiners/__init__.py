"""Importing this registers the built-in combiners."""

from colonnade.nn.combiners import concat, ensemble, sequence_concat, tabnet, transformers

__all__ = ["concat", "ensemble", "sequence_concat", "tabnet", "transformers"]
