"""Compression of a torch module's weights, so that its cost can be measured before any file is written."""

from colonnade.export.compression.forms import Stored
from colonnade.export.compression.methods import CANDIDATES, Method, parse
from colonnade.export.compression.weights import MIN_VALUES, Compressed, compress

__all__ = ["CANDIDATES", "MIN_VALUES", "Compressed", "Method", "Stored", "compress", "parse"]
