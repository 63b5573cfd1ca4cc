"""Compression of a torch module's weights, so that its cost can be measured before any file is written."""

from colonnade.config.compression import CANDIDATES, Method, parse
from colonnade.export.compression.weights import Compressed, compress
from colonnade.learners.neural.compression.forms import MIN_VALUES, Stored

__all__ = ["CANDIDATES", "MIN_VALUES", "Compressed", "Method", "Stored", "compress", "parse"]
