"""Importing this registers the built-in combiners."""

from colonnade.nn.combiners import concat, ensemble

__all__ = ["concat", "ensemble"]
