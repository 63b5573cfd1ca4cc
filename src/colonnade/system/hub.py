"""Pretrained models, in a folder or on the Hugging Face hub."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from colonnade.errors import ColonnadeError, ConfigError, missing_extra, quote
from colonnade.system import downloads

KEY = "pretrained_model_name_or_path"


def refused(name: str, problem: str) -> ConfigError:
    """Return the error for a pretrained model, in which `problem` ends a sentence that names it."""
    return ConfigError(f"{KEY}: {quote(name, 200)} {problem}")


@contextmanager
def reading(name: str, part: str) -> Iterator[None]:
    """Turns the many ways in which the libraries fail to load a part of a model into one error."""
    try:
        yield
    except (ColonnadeError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split("\n")[0].split())[:300]
        raise refused(name, f"has no {part} that can be loaded. {type(error).__name__}: {reason}") from error


@contextmanager
def transformers() -> Iterator[Any]:
    """Yield the `transformers` library, with its progress bars and its reports of unused weights off."""
    try:
        import transformers
    except ImportError:
        raise missing_extra("text", "A pretrained encoder") from None
    logs = transformers.utils.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


def located(name: str, weights: bool = False) -> str:
    """Check that the name is a model's, and return its folder. A hub's model is downloaded if need be.

    Its safetensors weights are downloaded only with `weights`.
    """
    folder = _folder(name, weights)
    if not (folder / downloads.CONFIG).is_file():
        raise refused(name, "has no config.json, so it isn't a model that transformers saved.")
    return str(folder)


def _folder(name: str, weights: bool = False) -> Path:
    if (folder := Path(os.path.expanduser(name))).is_dir():
        return folder
    return downloads.snapshot(name, partial(refused, name), weights=downloads.SAFETENSORS if weights else ())


def model_file(name: str, file: str) -> Path | None:
    """Return the path of a model's config, tokenizer or processor file, or None if it has no such file."""
    return path if (path := _folder(name) / file).is_file() else None


def has_safetensors(name: str) -> bool:
    """Return whether a model has safetensors weights, which are downloaded if need be."""
    folder = _folder(name, weights=True)
    return any((folder / file).is_file() for file in downloads.SAFETENSORS)


def model_json(name: str, file: str) -> dict[str, Any]:
    """Read one of a model's JSON files. The result is empty if the model has no such file."""
    path = model_file(name, file)
    with reading(name, file):
        return dict(json.loads(path.read_bytes())) if path else {}
