"""The formats, and how a file or a package of one takes its place."""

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
    name: str
    title: str
    suffix: str
    home: str  # A module with `write`, `runner` and `weight_bytes`.

    def load(self) -> Any:
        return importlib.import_module(f"colonnade.export.{self.home}")


ONNX = ExportFormat("onnx", "ONNX", ".onnx", "onnx.writer")
CORE_ML = ExportFormat("coreml", "Core ML", ".mlpackage", "coreml.backend")
TORCH = ExportFormat("torch", "torch.export", ".pt2", "torch_file")
FORMATS = {each.name: each for each in (ONNX, CORE_ML, TORCH)}


def find(name: str | None, path: Path) -> ExportFormat:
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
    if kind is CORE_ML:
        targets.check(path, method, target)
        if path.exists() and not (path / "Manifest.json").is_file():
            raise DataError(f"{path} exists and is not a Core ML package. Choose another name.")
    elif target is not None:
        raise ConfigError(f"A deployment target is for Core ML, and the format is {kind.name}. Leave it out.")
    elif path.is_dir():
        raise DataError(f"Can't write {path}: it is a folder. Give the name of a {kind.suffix} file.")


@contextmanager
def placing(draft: Path, path: Path) -> Iterator[None]:
    """A copy of the draft takes the place of `path`, if the block ends without an error."""
    with atomic_folder(path) if draft.is_dir() else atomic_file(path) as temporary:
        if draft.is_dir():
            shutil.copytree(draft, temporary, dirs_exist_ok=True)
        else:
            shutil.copyfile(draft, temporary)
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """No logs or warnings. The exporters warn about their insides, and print whole graphs when they fail."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)
