"""`colonnade inspect`."""

import logging
from typing import Annotated, Any

from colonnade.cli.flags import DATASET, MODEL_PATH, AsJson
from colonnade.cli.terminal import count, emit, say, table, to_json
from colonnade.errors import ConfigError
from colonnade.tables.options import DELIMITERS, ReadOptions

logger = logging.getLogger("colonnade")


def inspect(
    *,
    dataset: Annotated[list[str] | None, DATASET] = None,
    model_path: Annotated[str | None, MODEL_PATH] = None,
    as_json: AsJson = False,
    reading: ReadOptions,
) -> None:
    """Show how a table is read, or what a model holds."""
    if bool(dataset) == (model_path is not None):
        raise ConfigError("Say what to inspect, with either --dataset or --model_path, and not both.")
    found = _dataset(dataset or [], reading) if model_path is None else _model(model_path)
    if as_json:
        emit(to_json(found))
    else:
        say(*(_dataset_text(found) if model_path is None else _model_text(found)))


def _dataset(dataset: list[str], reading: ReadOptions) -> dict[str, Any]:
    from colonnade.features.detect import profile
    from colonnade.tables.open import open_source

    found = profile(open_source(dataset, reading))
    for notice in found.notices:
        logger.warning(notice)
    return found.to_dict()


def _dataset_text(found: dict[str, Any]) -> list[str]:
    read, columns = found["read"], found["columns"]
    delimiters = {mark: name for name, mark in DELIMITERS.items()}
    facts: list[Any] = [
        read.get("format"),
        read.get("compression"),
        read.get("encoding"),
        read.get("files") and count(read["files"], "file"),
        read.get("sheet") and f"sheet {read['sheet']!r}",
        (mark := read.get("delimiter")) and f"delimiter {delimiters.get(mark, repr(mark))}",
        read.get("header") is False and "no header",
        (line := read.get("first_data_line")) and f"data from line {line:,}",
    ]
    heading = f"{read['name']}: {count(found['rows'], 'row')}, {count(len(columns), 'column')}"
    header = [
        "column",
        "type",
        "missing",
        "distinct",
        "left out as" * any(each["left_out"] for each in columns),
    ]
    rows = [
        [each["name"], each["type"], each["missing"], _or_many(each["distinct"]), each["left_out"]]
        for each in columns
    ]
    return [
        f"{heading}\nRead as: {', '.join(filter(None, facts)) or read['dialect']}",
        table(header, rows),
    ]


def _or_many(distinct: int | None) -> int | str:
    return "many" if distinct is None else distinct


def _model(model_path: str) -> dict[str, Any]:
    from colonnade.storage.folder import FILES, MANIFEST, locate
    from colonnade.storage.load import load

    folder, model = locate(model_path), load(model_path)
    network = model.learned.module
    layers = [
        {
            "name": name,
            "type": type(module).__name__,
            "parameters": sum(weight.numel() for weight in own.values()),
            "shapes": {key: list(weight.shape) for key, weight in own.items()},
        }
        for name, module in network.named_modules()
        if (own := dict(module.named_parameters(recurse=False)))
    ]
    files = {name: (folder / name).stat().st_size for name in (MANIFEST, *FILES) if (folder / name).exists()}
    return {
        "path": str(folder),
        "model_type": network.config.model_type,
        "members": network.members,
        "needs_torch": (model.blend is None or model.blend.uses_network) and model.graph() is None,
        "learners": {
            name: {part.name: part.weight for part in parts}
            for name, parts in (model.blend.parts if model.blend else {}).items()
        },
        "inputs": [{"name": each.name, "type": each.type} for each in network.layout.inputs],
        "outputs": [{"name": each.name, "type": each.type} for each in network.layout.outputs],
        "layers": layers,
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "trainable_parameters": sum(
            weight.numel() for weight in network.parameters() if weight.requires_grad
        ),
        "bytes": sum(files.values()),
        "files": files,
    }


def _model_text(found: dict[str, Any]) -> list[str]:
    outputs = ", ".join(f"{each['name']!r} ({each['type']})" for each in found["outputs"])
    ensemble = f", with a network that is an ensemble of {found['members']}" if found["members"] > 1 else ""
    blended = "".join(
        f"\n{name!r} is a blend of "
        + ", ".join(f"{weight:.2f} x {learner}" for learner, weight in own.items())
        for name, own in found["learners"].items()
    )
    rows = [
        [
            each["name"],
            each["type"],
            each["parameters"],
            ", ".join(f"{key} {'x'.join(map(str, shape))}" for key, shape in each["shapes"].items()),
        ]
        for each in found["layers"]
    ]
    heading = (
        f"{found['path']} predicts {outputs} from {count(len(found['inputs']), 'input')}{ensemble}.{blended}"
    )
    if not rows:
        return [heading, f"It has no network, and takes {count(found['bytes'], 'byte')} on disk."]
    return [
        heading,
        table(["layer", "type", "parameters", "shapes"], rows),
        f"{count(found['parameters'], 'parameter')} ({found['trainable_parameters']:,} trainable), "
        f"{count(found['bytes'], 'byte')} on disk.",
    ]
