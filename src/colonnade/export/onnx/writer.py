"""Writing an ONNX file."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from colonnade.config.config import NETWORK
from colonnade.errors import missing_extra, quote
from colonnade.export.columns import ColumnsModule
from colonnade.export.compression import Compressed
from colonnade.export.declared import Declared
from colonnade.export.failures import ExportError
from colonnade.export.learned import BlendModule, graph_of
from colonnade.export.packed import packed
from colonnade.export.subject import Arrays, Subject, any_length
from colonnade.features.layout import Layout
from colonnade.features.types.number import Number
from colonnade.learners.onnx_graph import MAX_BYTES, OPSET, GraphBuilder, ints
from colonnade.predict.blend import Part
from colonnade.predict.graph import open_session
from colonnade.predict.recipe import METADATA_KEY, RAW_TYPES

try:
    import onnx
    import onnxruntime
    import onnxscript.optimizer

    from colonnade.export.onnx import edges
except ImportError as error:
    raise missing_extra("onnx", "Export to ONNX") from error

MAX_FOLDED = 64  # In values. Folding a larger constant would store a packed weight unpacked.
RAW_RECIPES = {
    "float64": "The number as it is. NaN is a missing value.",
    "string": "The label as it is written. The empty string is a missing value.",
}


def convert(program: ExportedProgram) -> Any:
    """Convert a captured program to an optimized ONNX program, without folding its packed weights."""
    with any_length():
        converted = torch.onnx.export(
            program, dynamo=True, opset_version=OPSET, optimize=False, verbose=False
        )
    assert converted is not None
    onnxscript.optimizer.optimize(converted.model, input_size_limit=MAX_FOLDED)
    return converted


def _tidy(graph: Any) -> None:
    """Drop the exporter's notes, which have this machine's paths and can outweigh a small model."""
    del graph.value_info[:]
    for each in (graph, *graph.node, *graph.initializer):
        del each.metadata_props[:]
    for node in graph.node:
        node.name = ""
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _tidy(attribute.g)


def _inputs(graph: GraphBuilder, subject: Subject, names: list[str]) -> list[dict[str, Any]]:
    """Feed the network's inputs, which have those names. Returns their entries of the metadata."""
    features: list[Any] = subject.task.layout.inputs if isinstance(subject, Declared) else names
    entries = []
    for port, name, feature, entry in zip(
        subject.inputs, names, features, subject.metadata["inputs"], strict=True
    ):
        if type(feature) not in RAW_TYPES:
            value = graph.input(port.name, port.dtype, port.shape)
        else:
            if isinstance(feature, Number):
                dtype, value = "float64", edges.raw_number(graph, port.name, feature)
            else:
                written = (text for probe in subject.probes for text in probe.raw[port.name])
                dtype, value = "string", edges.raw_label(graph, port.name, feature, written)
            entry = entry | {"dtype": dtype, "raw": True, "recipe": RAW_RECIPES[dtype]}
        graph.op("Identity", value, name=name)
        entries.append(entry)
    return entries


def _learners(
    graph: GraphBuilder, layout: Layout, parts: list[Part], columns: list[str], results: list[str]
) -> None:
    """Add the parts' graphs, from the inputs' encoded `columns` to logits that are named `results`."""
    named, groups = dict(zip((each.name for each in layout.inputs), columns, strict=True)), {}
    for key, features in layout.groups.items() if parts else ():
        own = [named[each.name] for each in features]
        if not layout.is_ragged(key):
            own = [graph.op("Concat", *(graph.op("Unsqueeze", each, ints(1)) for each in own), axis=1)]
        groups[key] = graph.op(
            "Cast", own[0], to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(layout.forms[key][0]))
        )
    for at, (part, result) in enumerate(zip(parts, results, strict=True)):
        prefix = f"{edges.PREFIX}learner {at}/"
        learned = onnx.compose.add_prefix_graph(graph_of(part), prefix, inplace=True)
        for key, name in groups.items():
            graph.op("Identity", name, name=prefix + key)
        graph.nodes += learned.node
        graph.constants += learned.initializer
        graph.op("Identity", learned.output[0].name, name=result)


def _outputs(graph: GraphBuilder, subject: Subject, names: list[str]) -> None:
    choices = iter(names[len(subject.outputs) :])
    for at, (port, name) in enumerate(zip(subject.outputs, names, strict=False)):
        if not isinstance(subject, Declared):
            graph.output(port.name, name, port.dtype, port.shape)
        elif (feature := subject.task.layout.outputs[at]).stepwise:
            edges.tag_columns(
                graph, name, next(choices), feature.name, subject.metadata["outputs"][at]["classes"]
            )
        elif feature.has_classes:
            edges.label_columns(
                graph, name, next(choices), feature, subject.metadata["outputs"][at]["classes"]
            )
        else:
            edges.quantity_columns(graph, name, feature)


def write(subject: Subject, compressed: Compressed, path: Path, target: str | None = None) -> None:
    """Write the subject as one ONNX file, with its metadata and its weights in their stored forms.

    A declared model's file takes raw numbers and labels, and gives the columns of `predict`. `target` is
    unused: only Core ML has one.
    """
    module, others, more = subject.module, list[Part](), tuple[torch.Tensor, ...]()
    if isinstance(subject, Declared):
        # ONNX has operators for trees, so the other learners' graphs go in as they are.
        blend = BlendModule(subject.blend, apart=True) if subject.blend else None
        module, others = (
            ColumnsModule(subject.module.network or subject.task, blend, exact=True),
            blend.others if blend else [],
        )
        sizes = {each.name: each.output_size for each in subject.task.layout.outputs}
        owners = (
            [name for name, own in blend.blend.parts.items() for part in own if part.name != NETWORK]
            if blend
            else []
        )
        more = tuple(torch.zeros(len(subject.example[0]), sizes[name]) for name in owners)
    module = packed(module, compressed.tensors)
    if (size := sum(each.nbytes for each in (*module.parameters(), *module.buffers()))) > MAX_BYTES:
        raise ExportError(f"The weights take {size:,} bytes, and one ONNX file holds 2 GB. Compress them.")
    model = convert(subject.program(module, more)).model_proto
    _tidy(model.graph)
    core, graph = (
        onnx.compose.add_prefix_graph(model.graph, edges.PREFIX, inplace=True),
        GraphBuilder(f"{edges.PREFIX}edge/"),
    )
    names, count = [each.name for each in core.input], len(subject.inputs)
    metadata = subject.metadata | {"inputs": _inputs(graph, subject, names[:count])}
    if isinstance(subject, Declared):
        _learners(graph, subject.task.layout, others, names[:count], names[count:])
    graph.nodes += core.node
    _outputs(graph, subject, [each.name for each in core.output])
    ((name, uses),) = Counter(each.name for each in graph.inputs + graph.outputs).most_common(1)
    if uses > 1:
        raise ExportError(f"In ONNX, an input and an output can't both be named {quote(name)}. Rename one.")
    graph.constants += core.initializer
    opsets = {each.domain: each.version for each in model.opset_import}
    whole = graph.model({METADATA_KEY: json.dumps(metadata, separators=(",", ":"))}, opsets)
    whole.functions.extend(model.functions)
    onnx.checker.check_model(whole)
    path.write_bytes(whole.SerializeToString())


def runner(path: Path) -> tuple[str, Callable[[Arrays], Arrays]]:
    """Open the file, and return the runtime's name and a function from input arrays to output arrays."""
    session = open_session(path, torch.get_num_threads(), path)
    names = [each.name for each in session.get_outputs()]

    def run(arrays: Arrays) -> Arrays:
        return dict(zip(names, session.run(names, arrays), strict=True))

    return f"ONNX Runtime {onnxruntime.__version__}", run


def weight_bytes(path: Path) -> int:
    """Return the size of the tensors that the file stores."""
    graph = onnx.load_model_from_string(Path(path).read_bytes()).graph
    return sum(len(each.raw_data) for each in graph.initializer)
