"""`export`: compress, write, check and report."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from colonnade.engine.runtime import Runtime
from colonnade.errors import ColonnadeError, ComponentError, ConfigError, DataError, quote, suggest
from colonnade.export import cost, formats, measures, pretrained
from colonnade.export.check import check, check_copy
from colonnade.export.compression import CANDIDATES, Method, parse
from colonnade.export.declared import Declared
from colonnade.export.failures import ExportError, culprit, reason
from colonnade.export.own import Own
from colonnade.export.subject import Subject
from colonnade.model import Model
from colonnade.predict.scores import check_max_drop
from colonnade.predict.thresholds import Threshold
from colonnade.system.temporary import temporary_folder
from colonnade.tables.write import write_json

logger = logging.getLogger("colonnade")

REPORT_SUFFIX = ".report.json"
PRECISIONS = ("float32", "float16")
NO_WEIGHTS = (
    "Only a network's weights can be compressed or computed in float16, and a warm-started model or a blend "
    "without its network has none. It is written in float32. For a small file, distill it first."
)


def export(
    model: Model | nn.Module,
    path: str | os.PathLike[str],
    data: Any = None,
    *,
    example: Any = None,
    classes: Sequence[Any] | None = None,
    reference: nn.Module | None = None,
    format: str | None = None,
    compress: str | None = None,
    max_drop: float | None = None,
    deployment_target: str | None = None,
    compute_precision: str | None = None,
    finetune_epochs: int = 0,
    training_set: Any = None,
    threshold: Threshold = None,
    threads: int | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Write a model, check the written file, and return the report that is saved as `<path>.report.json`.

    The model stays as it is. A file that fails its check raises an `ExportError`, and replaces nothing.

    Args:
        model: A trained `colonnade.Model`, or any torch module. One that `coremltools.optimize.torch` has
            compressed and finalized keeps that compression.
        path: The file or folder to write.
        data: What the file is checked and scored on. For a `Model`, a table. For a module, optionally a
            Dataset, DataLoader or list of batches, each with the module's arguments and then the targets.
        example: For a module, a batch of its arguments: a tensor, or a tuple or dict of tensors.
        classes: For a module, the labels of its first output's values.
        reference: For a module, the one that the report and `max_drop` compare with, such as the same
            network before it was compressed in training. Default: the module itself.
        format: onnx, coreml or torch. By default it follows from .onnx, .mlpackage or .pt2. An LLM has only
            the format transformers: a folder, with its adapter merged in. `data` is optional there.
        compress: none, fp16, int8, palette8, 6, 4 or 2, or pruning, as in prune50 and prune50+palette4.
            Default: the `trainer.compression` of a `Model`'s config, or none.
        max_drop: How far each output's main metric may fall, or by what share an error may rise. Without
            `compress`, the smallest variant within it is written.
        deployment_target: For Core ML, the oldest system that is to run it. Default: iOS18.
        compute_precision: For Core ML, float32, or float16 for the learned layers. Default: float32.
        finetune_epochs: How many epochs to train under compression, to win back what it costs.
        training_set: The rows or batches to fine-tune on. Give it with `finetune_epochs`.
        threshold: For a `Model`, as for its `predict`. The file predicts by it.
        threads: torch's threads. Default: one, which is fastest for a small model.
        **reading: Settings that overrule how a table's file is read.

    Returns:
        The report: the sizes before and after, how each tensor is stored, how far the outputs and metrics
        moved, and what the check found. An LLM's has only its files, their size and the check.

    Examples:
        >>> import colonnade
        >>> from colonnade.export import OnnxModel, export
        >>> config = {
        ...     "input_features": [{"name": "x", "type": "number"}],
        ...     "output_features": [{"name": "y", "type": "number"}],
        ...     "learners": ["linear"],
        ... }
        >>> table = {"x": list(range(100)), "y": list(range(0, 300, 3))}
        >>> model = colonnade.Model(config, progress=False)
        >>> statistics = model.train(table)
        >>> report = export(model, "model.onnx", table)
        >>> round(OnnxModel("model.onnx").predict({"x": [10]})["y_predictions"][0].as_py())
        30
    """
    place = Path(path).expanduser()
    if threshold is not None and not isinstance(model, Model):
        raise ConfigError("threshold: a torch module has no binary output. Give a colonnade.Model, or none.")
    if threshold is not None and isinstance(model, Model):
        model = Model(model.fitted.with_threshold(threshold), device="cpu", workers=1, progress=False)
    if pretrained.applies(model, format, place):
        others = {
            "example": example,
            "classes": classes,
            "reference": reference,
            "compute_precision": compute_precision,
            "compress": compress,
            "max_drop": max_drop,
            "deployment_target": deployment_target,
            "finetune_epochs": finetune_epochs or None,
            "training_set": training_set,
            "threshold": threshold,
        }
        with Runtime.choose("cpu", threads).session():
            return pretrained.export(model, place, data, reading, others, f"{place}{REPORT_SUFFIX}")
    kind = formats.find(format, place)
    half = _is_half(compute_precision, kind)
    if compress is None and max_drop is None and isinstance(model, Model):
        compress = model.fitted.config.trainer.compression
    methods = _methods(compress, max_drop, finetune_epochs, training_set)
    methods = _allowed(methods, kind, place, deployment_target)
    backend = kind.load()
    runtime = Runtime.choose("cpu", threads)
    with replace(runtime, threads=runtime.threads or 1).session(), temporary_folder() as folder:
        original = _subject(model, example, classes, data, training_set, reading)
        _check_apart(original, place)
        check_copy(original)
        compared = original if reference is None else _reference(original, reference, example, data)
        if next(original.module.parameters(), None) is None:
            if half or methods != [Method()]:
                logger.warning(NO_WEIGHTS)
            methods, half = [Method()], False
        variant, tried = cost.choose(original, methods, finetune_epochs, max_drop, compared)
        subject, compressed = variant.subject, variant.compressed
        written = Path(folder, f"model{kind.suffix}")
        logger.info(f"Writing {kind.title}, and checking it.")
        with formats.quietly():
            _write(kind, backend, variant, written, deployment_target, half)
            try:
                ran_by, run = backend.runner(written)
            except Exception as error:
                raise ExportError(
                    f"The written file can't be run, and is not kept: {reason(error)}. Try another format."
                ) from error
            findings = check(subject, run, raw=kind is formats.ONNX, exact=not compressed.tensors, half=half)
            # The torch module shows what our own compression costs. Only the file shows the rest.
            changed = subject.run if compressed.tensors or compared is not original else None
            outputs = cost.output_changes(compared, variant, run if half or compressed.brought else changed)
        report = {
            "path": str(place),
            "format": kind.name,
            "compression": compressed.method.name,
            "compressed_before": sorted({compressed.stored_as(name) for name in compressed.brought}),
            "compute_precision": "float16" if half else "float32",
            "finetune_epochs": compressed.epochs,
            "parameters": {
                "before": measures.parameter_count(
                    model.fitted.learned.module if isinstance(model, Model) else model
                ),
                "after": measures.parameter_count(subject.module),
            },
            "bytes": {
                "before": _saved_bytes(model if reference is None else reference, Path(folder, "saved")),
                "after": measures.bytes_on_disk(written),
                "weights": backend.weight_bytes(written),
            },
            "tensors": cost.tensors(variant),
            "outputs": outputs,
            "metrics": variant.metrics,
            "thresholds": {
                entry["feature"]: {key: entry[key] for key in ("positive_class", "threshold")}
                for entry in subject.metadata["outputs"]
                if "positive_class" in entry
            },
            "max_drop": max_drop,
            "tried": tried,
            "check": {"ran_by": ran_by, "passed": True, "findings": findings},
        }
        with formats.placing(written, place):
            write_json(f"{place}{REPORT_SUFFIX}", report)
    return report


def _methods(compress: str | None, max_drop: float | None, epochs: int, training_set: Any) -> list[Method]:
    check_max_drop(max_drop)
    methods = list(CANDIDATES) if compress is None and max_drop is not None else [parse(compress or "none")]
    if bool(epochs) != (training_set is not None):
        raise ConfigError(
            "Fine-tuning takes both finetune_epochs and a training_set, whose rows should not be those that "
            "the export is scored on. Give both, or neither."
        )
    if epochs and methods == [Method()]:
        raise ConfigError("Fine-tuning wins back what compression costs. Give compress or max_drop with it.")
    return methods


def _is_half(precision: str | None, kind: formats.ExportFormat) -> bool:
    if precision not in (None, *PRECISIONS):
        raise ConfigError(
            f"There is no compute_precision {quote(precision)}. {suggest(precision, PRECISIONS)}"
        )
    if precision == "float16" and kind is not formats.CORE_ML:
        raise ConfigError(
            f"compute_precision float16 is for Core ML, and the format is {kind.name}. To store weights in "
            "float16, give compress fp16."
        )
    return precision == "float16"


def _reference(original: Subject, reference: Any, example: Any, data: Any) -> Subject:
    if not isinstance(original, Own) or not isinstance(reference, nn.Module):
        raise ConfigError("reference is a torch module, to compare another torch module with. Leave it out.")
    other = Own(reference, example, data)
    if other.outputs != original.outputs:
        raise ConfigError("The reference must give outputs of the same names and shapes as the module.")
    other.inputs = original.inputs  # Tracing may have renamed the module's arguments.
    return other


def _allowed(
    methods: list[Method], kind: formats.ExportFormat, path: Path, target: str | None
) -> list[Method]:
    """Return the methods that the deployment target can store. The last is the plainest, and must be one."""
    formats.check_place(kind, path, methods[-1], target)
    allowed = []
    for method in methods:
        try:
            formats.check_place(kind, path, method, target)
        except ConfigError:
            continue
        allowed.append(method)
    return allowed


def _subject(
    model: Any, example: Any, classes: Any, data: Any, training_set: Any, reading: dict[str, Any]
) -> Subject:
    if isinstance(model, Model):
        if data is None or example is not None or classes is not None:
            raise ConfigError(
                "A Model's export takes data (--dataset), a table to check it on, and no example or classes."
            )
        return Declared(model, data, training_set, reading)
    if not isinstance(model, nn.Module):
        raise ConfigError(
            f"export takes a colonnade.Model or a torch module, not {quote(model)}. Open a saved model with "
            "colonnade.Model.load."
        )
    if reading:
        raise ConfigError(f"A torch module's export has no argument {quote(min(reading))}. Leave it out.")
    return Own(model, example, data, training_set, classes)


def _check_apart(subject: Subject, place: Path) -> None:
    sources = (subject.source, subject.training_source) if isinstance(subject, Declared) else ()
    for given in (Path(path) for source in sources if source for path in source.paths):
        for own in (place, Path(f"{place}{REPORT_SUFFIX}")):
            if own.exists() and given.exists() and own.samefile(given):
                raise DataError(f"The output {own} is the input file {given}. Choose another output.")


def _write(
    kind: formats.ExportFormat,
    backend: Any,
    variant: cost.ExportVariant,
    path: Path,
    target: str | None,
    half: bool,
) -> None:
    try:
        backend.write(variant.subject, variant.compressed, path, target, **({"half": True} if half else {}))
    except (OSError, MemoryError):
        raise
    except Exception as error:  # The exporters raise every kind.
        if isinstance(error, ColonnadeError) and not isinstance(error, ComponentError):
            raise
        part = culprit(variant.subject, error, getattr(backend, "convert", None)) or "model"
        raise ExportError(
            f"The {part} can't be exported to {kind.title}: {reason(error)}. Nothing is written. Try another "
            "format, or replace that part."
        ) from error


def _saved_bytes(model: Model | nn.Module, scratch: Path) -> int:
    """Return the size of a Model's saved folder, or of the tensors in a module's state."""
    if isinstance(model, Model):
        model.save(scratch)
        return measures.bytes_on_disk(scratch)
    return sum(each.nbytes for each in model.state_dict().values() if isinstance(each, torch.Tensor))
