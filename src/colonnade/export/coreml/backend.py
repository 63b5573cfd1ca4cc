"""The functions that `export` calls to write, run and measure a Core ML package."""

from colonnade.export.coreml import runner, weight_bytes
from colonnade.export.coreml.library import coremltools
from colonnade.export.coreml.writing import convert, write

__all__ = ["convert", "runner", "weight_bytes", "write"]

with coremltools():  # A missing library shouldn't wait for the fine-tuning.
    pass
