"""A language model as a folder that transformers loads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colonnade.errors import ConfigError, DataError, quote
from colonnade.export import measures
from colonnade.export.failures import ExportError
from colonnade.features.reader import Reader
from colonnade.learners.neural.batch import to_tensor
from colonnade.model import Model
from colonnade.system.atomic import atomic_folder
from colonnade.tables.open import open_source
from colonnade.tables.options import read_options
from colonnade.tables.write import write_json

NAME = "transformers"
CHECKED_ROWS = 8


def applies(model: Any, format: str | None, place: Path) -> bool:
    """Return whether the model is an LLM, and raise if the format doesn't fit. An LLM has only this one."""
    is_llm = isinstance(model, Model) and model.fitted.config.model_type == "llm"
    if format == NAME and not is_llm:
        raise ConfigError(f"The format {NAME} is for the model type 'llm'. Choose onnx, coreml or torch.")
    if is_llm and format != NAME and (format or place.suffix in (".onnx", ".mlpackage", ".pt2")):
        raise ConfigError(
            f"The model type 'llm' can't be exported as {quote(format or place.suffix)}. Use the format "
            f"{NAME}, whose folder other tools convert."
        )
    return is_llm


def export(
    model: Any,
    place: Path,
    data: Any,
    reading: Mapping[str, Any],
    others: Mapping[str, Any],
    report_path: str,
) -> dict[str, Any]:
    """Write an LLM with its adapter merged in, check it on a few rows of `data`, and return the report.

    `others` holds the options of the other formats, which must all be None.
    """
    for name in (name for name, value in others.items() if value is not None):
        raise ConfigError(f"{name} is not for the format {NAME}. Leave it out.")
    network, prompts = model.fitted.learned.module, None
    # Only an earlier export is replaced. The base's own folder looks just like one, but has no report.
    if place.is_dir() and any(place.iterdir()) and not _is_earlier(place, Path(report_path)):
        raise DataError(f"{place} holds other files, and the export would remove them. Choose a new folder.")
    if data is not None:
        layout = network.layout
        source = open_source(data, read_options(reading), [each.spec.column for each in layout.inputs])
        reader = Reader(layout.inputs, source)
        if (batch := next(source.batches(reader.names, rows=CHECKED_ROWS), None)) is not None:
            [prompts] = map(to_tensor, reader.inputs(layout, batch).values())
    with atomic_folder(place) as folder:
        check = network._write_pretrained(folder, prompts)
        if not check["largest_error"] <= check["bound"]:
            raise ExportError(
                f"The merged model's probabilities are {check['largest_error']:.2g} from the model's own, so "
                "it is not kept. Its adapter can't be merged."
            )
        report = {
            "path": str(place),
            "format": NAME,
            "files": sorted(path.name for path in folder.iterdir()),
            "bytes": {"after": measures.bytes_on_disk(folder)},
            "check": check | {"passed": True},
        }
        write_json(report_path, report)  # First, since the next export knows the folder by it.
    return report


def _is_earlier(place: Path, report: Path) -> bool:
    try:
        return {path.name for path in place.iterdir()} <= set(json.loads(report.read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
