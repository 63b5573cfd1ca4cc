"""Importing this registers the built-in encoders.

An encoder whose constructor takes `features` serves all the columns that share its settings in one call.
It is given `[members, batch, columns, ...]`, and its `widths` say which part of its output is whose.
"""

from colonnade.nn.encoders import categories, dates, numbers, plain

__all__ = ["categories", "dates", "numbers", "plain"]
