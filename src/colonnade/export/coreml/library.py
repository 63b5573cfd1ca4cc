"""coremltools, imported on first use and kept quiet."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from colonnade.errors import missing_extra


@contextmanager
def coremltools() -> Iterator[Any]:
    """The library. Inside the block, its progress bars and its warnings about itself reach no terminal."""
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            try:
                import coremltools as library
            except ImportError as error:
                raise missing_extra("coreml", "Core ML") from error
            # Not around the import: the loggers of the libraries that it loads would keep this stream.
            with redirect_stderr(io.StringIO()):
                yield library
    finally:
        logger.setLevel(level)
