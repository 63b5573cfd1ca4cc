"""Importing this registers the built-in encoders.

An encoder whose constructor takes `features` serves all the columns that share its settings in one call.
It is given `[members, batch, columns, ...]`, and its `widths` say which part of its output is whose.
An encoder of cells that differ in length is given them padded with zeros, and their mask.
"""

from colonnade.learners.neural.encoders import (
    attention,
    bags,
    categories,
    convolutions,
    dates,
    images,
    ngrams,
    numbers,
    plain,
    pretrained,
    recurrent,
    sequences,
    series,
)

__all__ = [
    "attention",
    "bags",
    "categories",
    "convolutions",
    "dates",
    "images",
    "ngrams",
    "numbers",
    "plain",
    "pretrained",
    "recurrent",
    "sequences",
    "series",
]
