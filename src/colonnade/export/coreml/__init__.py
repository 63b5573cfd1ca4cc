"""Reading and running a Core ML package that `export` wrote. coremltools loads on first use."""

from colonnade.export.coreml.package import metadata, stored_tensors, weight_bytes
from colonnade.export.coreml.running import runner

__all__ = ["metadata", "runner", "stored_tensors", "weight_bytes"]
