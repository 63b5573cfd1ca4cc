"""coremltools, imported on first use and kept quiet."""

import io
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from colonnade.errors import ConfigError, missing_extra
from colonnade.system.temporary import temporary_folder

# The modules that make temporary files during a conversion, and the functions that they make them with.
MAKE_FILES = ("converters.mil.converter", "models.model", "models.utils")
MAKERS = ("mkdtemp", "NamedTemporaryFile", "TemporaryDirectory")


@contextmanager
def coremltools() -> Iterator[Any]:
    """Import and yield coremltools. Inside the block, its progress bars and warnings reach no terminal."""
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            try:
                import coremltools as library
            except ImportError as error:
                if sys.platform == "win32":
                    raise ConfigError(
                        "Core ML: coremltools has no build for Windows. Export on macOS or Linux, or to ONNX."
                    ) from error
                raise missing_extra("coreml", "Core ML") from error
            # Not around the import: the loggers of the libraries that it loads would keep this stream.
            with redirect_stderr(io.StringIO()):
                yield library
    finally:
        logger.setLevel(level)


@contextmanager
def own_temporary_folder() -> Iterator[None]:
    """Send coremltools' temporary copies of the weights to a folder of ours.

    A later run removes that folder if this one is killed. coremltools takes no argument for the place, and
    `tempfile.tempdir` would move other threads' files too, so its modules are patched for the block.
    """
    with temporary_folder() as folder, ExitStack() as undo:
        makers = {name: partial(getattr(tempfile, name), dir=folder) for name in MAKERS}
        for name in MAKE_FILES:
            names = vars(import_module(f"coremltools.{name}"))
            undo.callback(names.update, _tempfile=tempfile)
            names.update(_tempfile=SimpleNamespace(**vars(tempfile) | makers))
        yield
