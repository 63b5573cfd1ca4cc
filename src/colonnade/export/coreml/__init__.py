"""Core ML packages: writing one, and running the one that was written. coremltools loads on first use."""

from colonnade.export.coreml.package import metadata, stored_tensors, weight_bytes
from colonnade.export.coreml.running import CORE_ML, REPLAY, runner
from colonnade.export.coreml.targets import DEFAULT_TARGET, TARGETS, check
from colonnade.export.coreml.writing import convert, write

__all__ = [
    "CORE_ML",
    "DEFAULT_TARGET",
    "REPLAY",
    "TARGETS",
    "check",
    "convert",
    "metadata",
    "runner",
    "stored_tensors",
    "weight_bytes",
    "write",
]
