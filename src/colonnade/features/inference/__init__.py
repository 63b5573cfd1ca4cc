"""Column types and a config, worked out from a table."""

from colonnade.features.inference.inferred import Inferred, infer_config
from colonnade.features.inference.table import TableProfile, profile

__all__ = ["Inferred", "TableProfile", "infer_config", "profile"]
