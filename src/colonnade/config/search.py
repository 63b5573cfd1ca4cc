"""The `hyperopt` section."""

from collections.abc import Mapping
from typing import Any


def check_search(raw: Mapping[str, Any]) -> None:
    """`raw` is the whole config, as written."""
