"""Importing this registers the built-in column types."""

from colonnade.features.types import (
    audio,
    bag,
    binary,
    category,
    date,
    image,
    number,
    sequence,
    set,
    text,
    timeseries,
    vector,
)

__all__ = [
    "audio",
    "bag",
    "binary",
    "category",
    "date",
    "image",
    "number",
    "sequence",
    "set",
    "text",
    "timeseries",
    "vector",
]
