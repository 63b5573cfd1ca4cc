"""Importing this registers the built-in column types."""

from colonnade.features import binary, category, date, number

__all__ = ["binary", "category", "date", "number"]
