"""Column types and a config, worked out from a table."""

from colonnade.features.detect.inferred import Inferred, infer_config
from colonnade.features.detect.table import TableProfile, profile

__all__ = ["Inferred", "TableProfile", "infer_config", "profile"]
