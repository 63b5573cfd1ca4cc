"""The `hyperopt` section of a config that is not being searched."""

import logging
from collections.abc import Mapping
from typing import Any

logger = logging.getLogger("colonnade")


def check_search(raw: Mapping[str, Any]) -> None:
    """`raw` is the whole config, as written."""
    if raw.get("hyperopt") is None:
        return
    from colonnade.config.study import resolve_search  # It resolves the configs that the section describes.

    resolve_search(raw)
    logger.warning("The hyperopt section is used by the hyperopt command alone. Training doesn't search.")
