"""`colonnade export`."""

import math
from collections.abc import Mapping
from dataclasses import asdict, make_dataclass
from typing import Annotated, Any

from colonnade.cli.flags import ModelPath, Threshold, group_flags, option, thresholds
from colonnade.cli.terminal import count, say, table
from colonnade.report.findings import positive_sentence
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions

MAX_TENSORS_SHOWN = 12

# The reading flags, less --format, which here is the export's.
Reading = make_dataclass(
    "Reading",
    [
        (each.name, each.annotation, each.default)
        for each in group_flags(ReadOptions)
        if each.name != "format"
    ],
)


def export(
    *,
    model_path: ModelPath,
    output: Annotated[str, option("output", "PATH", "A .onnx or .pt2 file, an .mlpackage or a folder.")],
    dataset: Annotated[
        list[str] | None, option("dataset", "PATH...", "The table to check and score the export on.")
    ] = None,
    format: Annotated[
        str | None, option("format", "NAME", "onnx, coreml, torch or transformers. Default: by the name.")
    ] = None,
    compress: Annotated[
        str | None,
        option("compress", "METHOD", "fp16, int8, palette8, 6, 4 or 2, prune50, prune50+int8, ..."),
    ] = None,
    max_drop: Annotated[
        float | None,
        option("max_drop", "X", "The most that the main metric may fall. Alone, it picks the compression."),
    ] = None,
    deployment_target: Annotated[
        str | None, option("deployment_target", "NAME", "For Core ML. Default: iOS18.")
    ] = None,
    compute_precision: Annotated[
        str | None, option("compute_precision", "NAME", "For Core ML: float32, or float16 for the network.")
    ] = None,
    finetune_epochs: Annotated[
        int, option("finetune_epochs", "N", "Train on --training_set under compression.", min=0)
    ] = 0,
    training_set: Annotated[
        list[str] | None, option("training_set", "PATH...", "The table to fine-tune on.")
    ] = None,
    threshold: Threshold = None,
    threads: Annotated[int | None, option("threads", "N", "For the network. Default: 1.", min=1)] = None,
    reading: Reading,  # type: ignore[valid-type]
) -> None:
    """Write a model as ONNX, Core ML or torch.export, and check the written file."""
    for path in (output, f"{output}.report.json"):
        check_apart(path, [*(dataset or ()), *(training_set or ())])
    from colonnade.export import api
    from colonnade.model import Model
    from colonnade.storage.folder import locate

    check_apart(output, [str(locate(model_path))])
    report = api.export(
        Model.load(model_path, device="cpu"),
        output,
        dataset or None,
        format=format,
        compress=compress,
        max_drop=max_drop,
        deployment_target=deployment_target,
        compute_precision=compute_precision,
        finetune_epochs=finetune_epochs,
        training_set=training_set or None,
        threshold=thresholds(threshold),
        threads=threads,
        **asdict(reading),
    )
    if report["format"] == "transformers":
        check = report["check"]
        say(
            f"The check passed. It was run by {check['ran_by']} on {count(check['rows'], 'prompt')}, and the "
            f"largest error in a probability is {check['largest_error']:.1e}.",
            f"Export: {report['path']}\nReport: {report['path']}{api.REPORT_SUFFIX}",
        )
        return
    say(*_sizes(report), *_costs(report), _check(report["check"]), _written(report, api.REPORT_SUFFIX))


def _sizes(report: Mapping[str, Any]) -> list[str]:
    parameters, sizes = report["parameters"], report["bytes"]
    rows = [
        *([["parameters", parameters["before"], parameters["after"]]] if report["tensors"] else []),
        ["bytes on disk", sizes["before"], sizes["after"]],
        ["bytes of weights", None, sizes["weights"]],
    ]
    largest = sorted(report["tensors"], key=lambda each: -math.prod(each["shape"]))
    tensors = [
        [each["name"], math.prod(each["shape"]), each["stored_as"], each["distinct_values"], each["sparsity"]]
        for each in largest[:MAX_TENSORS_SHOWN]
    ]
    rest = len(largest) - len(tensors)
    more = f"\nThe report has {count(rest, 'smaller tensor')} too." if rest else ""
    return [
        table(["", "model", "export"], rows),
        table(["tensor", "values", "stored as", "distinct", "sparsity"], tensors) + more if tensors else "",
    ]


def _costs(report: Mapping[str, Any]) -> list[str]:
    tried = [[each["compression"], each["drop"]] for each in report["tried"]]
    outputs = [
        [
            name,
            "exact" if own["psnr"] == math.inf else own["psnr"],
            own["largest_error"],
            own["changed_share"],
        ]
        for name, own in report["outputs"].items()
    ]
    keys = ("metric", "before", "after", "drop")
    metrics = [[name, *(own[key] for key in keys)] for name, own in report["metrics"].items()]
    return [
        table(["tried", "drop"], tried) if len(tried) > 1 else "",
        table(["under compression", "PSNR, dB", "largest error", "changed predictions"], outputs)
        if report["tensors"]
        else "",
        table(["output", *keys], metrics)
        if metrics
        else "The table has no true answers, so nothing is scored.",
        "\n".join(
            f"{name}: {positive_sentence(own['positive_class'], own['threshold'])}"
            for name, own in report["thresholds"].items()
        ),
    ]


def _check(check: Mapping[str, Any]) -> str:
    rows = [
        [
            each["against"],
            each["values"],
            ", ".join(map(str, each["batch_sizes"])),
            each["largest_error"],
            f"{each['bound']:.0e}",
        ]
        for each in check["findings"]
    ]
    header = ["against", "values", "batch sizes", "largest error", "bound"]
    return f"The check passed. It was run by {check['ran_by']}.\n{table(header, rows)}"


def _written(report: Mapping[str, Any], suffix: str) -> str:
    epochs = report["finetune_epochs"]
    tuned = f", fine-tuned for {count(epochs, 'epoch')}" if epochs else ""
    path, tuned = report["path"], tuned + ", computed in float16" * (report["compute_precision"] == "float16")
    return f"Export: {path} (compression: {report['compression']}{tuned})\nReport: {path}{suffix}"
