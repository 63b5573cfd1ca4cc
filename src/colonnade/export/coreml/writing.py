"""Writes a subject as an `.mlpackage`."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from torch.export import ExportedProgram

from colonnade.export.compression import Compressed
from colonnade.export.coreml.classifier import LABEL, SCORES, Classifier
from colonnade.export.coreml.library import coremltools, own_temporary_folder
from colonnade.export.coreml.names import identifiers
from colonnade.export.coreml.targets import check, check_brought
from colonnade.export.subject import Subject
from colonnade.learners.neural.compression.forms import floats
from colonnade.predict.recipe import METADATA_KEY
from colonnade.report.findings import positive_sentence

# Core ML wants a bound on each flexible axis, and may set memory aside for it.
MAX_BATCH_SIZE, MAX_LENGTH = 1024, 8192
_FIRST_ROW = "first_row_scores"  # The tensor that a classifier's label is chosen from.


def write(
    subject: Subject, compressed: Compressed, path: Path, target: str | int | None = None, half: bool = False
) -> None:
    """Write the module with the weights in their stored forms.

    All arithmetic is in float32, but with `half`, that of the learned layers is in float16.
    """
    release = check(path, compressed.method, target)
    check_brought(compressed, subject.rounds_activations, release)
    about = _metadata(subject, compressed, release) | {"compute_precision": "float16" if half else "float32"}
    with coremltools() as library, own_temporary_folder():
        model = _converted(library, subject, compressed, about, release)
        _describe(model, about)
        _save(model, path)


def convert(program: ExportedProgram) -> None:
    """Convert a program only to see whether that raises. Tried on a model's parts, it finds the culprit."""
    with coremltools() as library:
        from colonnade.export.coreml.capture import lowered
        from colonnade.export.coreml.recurrence import has_layer
        from colonnade.export.coreml.translations import translations

        if not has_layer(program):  # `write` captures that otherwise, so a failure here would tell nothing.
            with translations():
                library.convert(
                    lowered(program),
                    convert_to="milinternal",
                    minimum_deployment_target=library.target.iOS18,
                    pass_pipeline=library.PassPipeline.EMPTY,
                )


def _metadata(subject: Subject, compressed: Compressed, release: int) -> dict[str, Any]:
    about, taken = dict(subject.metadata), []
    if classifier := Classifier.of(about["outputs"]):
        output, taken = subject.outputs[classifier.at].name, [LABEL, SCORES, _FIRST_ROW]
        about["classifier"] = {
            "output": output,
            "label": LABEL,
            "scores": SCORES,
            "labels": classifier.labels,
        }
    names = iter(
        identifiers(taken + [port.name for port in (*subject.inputs, *subject.outputs)])[len(taken) :]
    )
    for side in ("inputs", "outputs"):
        about[side] = [entry | {"coreml_name": next(names)} for entry in about[side]]
    lengths = [
        size
        for probe in subject.probes
        for port in subject.inputs
        for size, own in zip(probe.arrays[port.name].shape[1:], port.shape[1:], strict=True)
        if own is None
    ]
    return about | {
        "compression": compressed.method.name,
        "target": f"iOS{release}",
        "max_batch_size": MAX_BATCH_SIZE,
        "max_length": max([MAX_LENGTH, *lengths]),
    }


def _converted(
    library: Any, subject: Subject, compressed: Compressed, about: dict[str, Any], release: int
) -> Any:
    from colonnade.export.coreml import precision, untyped
    from colonnade.export.coreml.capture import capture
    from colonnade.export.coreml.translations import translations
    from colonnade.export.coreml.weights import PASS

    batch, inputs = library.RangeDim(1, MAX_BATCH_SIZE, default=1), []
    for entry, example in zip(about["inputs"], subject.example, strict=True):
        sizes = [
            library.RangeDim(1, about["max_length"], default=usual) if size is None else size
            for size, usual in zip(entry["shape"][1:], example.shape[1:], strict=True)
        ]
        inputs.append(
            library.TensorType(entry["coreml_name"], [batch, *sizes], np.dtype(entry["dtype"]).type)
        )
    outputs = [
        library.TensorType(entry["coreml_name"], dtype=np.dtype(entry["dtype"]).type)
        for entry in about["outputs"]
    ]
    pipeline = library.PassPipeline.DEFAULT
    # A reciprocal rounds otherwise than the division, which can move a value across a threshold.
    pipeline.remove_passes({"common::divide_to_multiply"})
    pipeline.insert_pass(0, PASS)
    pipeline.set_options(PASS, {"compressed": compressed, "release": release})
    if about["compute_precision"] == "float16":
        # It runs while the weights still have the values by which it knows them. It needs distinct names.
        for at, name in enumerate(["common::dedup_op_and_var_names", precision.PASS], 1):
            pipeline.insert_pass(at, name)
        pipeline.set_options(precision.PASS, {"weights": list(map(floats, subject.module.parameters()))})
    classifier, labelling = Classifier.of(about["outputs"]), None
    if classifier:
        outputs.append(library.TensorType(_FIRST_ROW, dtype=np.float32))
        labelling = library.ClassifierConfig(classifier.labels, LABEL, _FIRST_ROW)
        pipeline.append_pass(untyped.PASS)
    with translations():
        return library.convert(
            capture(subject, classifier),
            classifier_config=labelling,
            source="pytorch",
            convert_to="mlprogram",
            inputs=inputs,
            outputs=outputs,
            minimum_deployment_target=getattr(library.target, f"iOS{release}"),
            compute_precision=library.precision.FLOAT32,
            pass_pipeline=pipeline,
            skip_model_load=True,
        )


def _describe(model: Any, about: dict[str, Any]) -> None:
    """Set the descriptions that Xcode shows, and the metadata that an app reads."""
    model.short_description = (
        f"Exported by Colonnade. The metadata's {METADATA_KEY!r} entry says how to prepare the inputs."
    )
    model.user_defined_metadata[METADATA_KEY] = json.dumps(about, ensure_ascii=False, default=str)
    for entry in about["inputs"]:
        model.input_description[entry["coreml_name"]] = f"{entry['name']}. {entry.get('recipe', '')}".strip()
    for entry in about["outputs"]:
        name = entry["coreml_name"]
        model.output_description[name] = entry["name"]
        if "classes" in entry:
            labels = json.dumps(entry["classes"], ensure_ascii=False, default=str)
            model.user_defined_metadata[f"{name}.classes"] = labels
            model.output_description[name] += f", in the order of the metadata's '{name}.classes'"
        if "positive_class" in entry:
            model.output_description[name] += (
                f". {positive_sentence(entry['positive_class'], entry['threshold'])}"
            )
    if "classifier" in about:
        model.output_description[LABEL] = "The predicted class of the first row"
        model.output_description[SCORES] = "The first row's score for each class, of which the largest wins"


def _save(model: Any, path: Path) -> None:
    model._mil_program = None  # Or coremltools adds a map for debuggers, which it can't make of a loop.
    model.save(str(path))
    for each in path.rglob("*.mlmodel"):  # It began as a temporary file, that only we can read.
        shutil.copymode(path / "Manifest.json", each)
