"""Column types and a config, worked out from a table."""

from colonnade.features.detect.inferred import Inferred, Wanted, infer_config, task_sentence
from colonnade.features.detect.table import TableProfile, profile

__all__ = ["Inferred", "TableProfile", "Wanted", "infer_config", "profile", "task_sentence"]
