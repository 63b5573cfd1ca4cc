"""The export formats, and how a finished file or package is moved into place."""

import importlib
import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from colonnade.errors import ConfigError, DataError, quote, suggest
from colonnade.export.compression import Method
from colonnade.export.coreml import targets
from colonnade.system.atomic import atomic_file, atomic_folder


class ExportFormat(NamedTuple):
    """A file format: its name in options, its title in messages, and the module that writes it."""

    name: str
    title: str
    suffix: str
    home: str  # A module with `write`, `runner` and `weight_bytes`.

    def load(self) -> Any:
        """Import and return the format's module, which may need an optional library."""
        return importlib.import_module(f"colonnade.export.{self.home}")


ONNX = ExportFormat("onnx", "ONNX", ".onnx", "onnx.writer")
CORE_ML = ExportFormat("coreml", "Core ML", ".mlpackage", "coreml.backend")
TORCH = ExportFormat("torch", "torch.export", ".pt2", "torch_file")
FORMATS = {each.name: each for each in (ONNX, CORE_ML, TORCH)}


def find(name: str | None, path: Path) -> ExportFormat:
    """Return the format of that name or, with no name, the one that the path's suffix stands for."""
    if name is None:
        for each in FORMATS.values():
            if path.suffix.lower() == each.suffix:
                return each
        raise ConfigError(
            f"The name {quote(path.name)} doesn't tell the format. End it in .onnx, .mlpackage or .pt2, or "
            "give a format (--format)."
        )
    if name not in FORMATS:
        raise ConfigError(f"There is no export format {quote(name)}. {suggest(name, FORMATS)}")
    return FORMATS[name]


def check_place(kind: ExportFormat, path: Path, method: Method, target: str | None) -> None:
    """Raise if this format, method and deployment target can't be written to `path`."""
    if kind is CORE_ML:
        targets.check(path, method, target)
        if path.exists() and not (path / "Manifest.json").is_file():
            raise DataError(f"{path} exists and is not a Core ML package. Choose another name.")
    elif target is not None:
        raise ConfigError(f"A deployment target is for Core ML, and the format is {kind.name}. Leave it out.")
    elif path.is_dir():
        raise DataError(f"Can't write {path}: it is a folder. Give the name of a {kind.suffix} file.")


@contextmanager
def placing(written: Path, path: Path) -> Iterator[None]:
    """Copy the checked file or package to `path` in one step, if the block ends without an error."""
    with atomic_folder(path) if written.is_dir() else atomic_file(path) as temporary:
        if written.is_dir():
            shutil.copytree(written, temporary, dirs_exist_ok=True)
        else:
            shutil.copyfile(written, temporary)
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """Silence logs and warnings. The exporters warn about their insides, and print graphs when they fail."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)
