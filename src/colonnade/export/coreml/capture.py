"""A subject's module as a graph that coremltools reads."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram

from colonnade.export.coreml.classifier import Classifier
from colonnade.export.coreml.decompositions import decompositions
from colonnade.export.coreml.quantizing import Quantizing
from colonnade.export.coreml.recurrence import Recurrences
from colonnade.export.subject import Subject

aten = torch.ops.aten

MAX_RANK = 5  # The most axes that Core ML allows a tensor.
# These keep the order of the values, so one that keeps their number does no more than reshape.
_VIEWS = {aten.view, aten.reshape, aten.unsqueeze, aten.squeeze, aten.select, aten.slice, aten.expand}
_VIEWS |= {aten.flatten, aten.alias, aten.clone}


class _Wrapped(nn.Module):
    def __init__(self, module: nn.Module, classifier: Classifier | None) -> None:
        super().__init__()
        self.module, self.classifier = module, classifier

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        with Recurrences(), Quantizing():
            outputs = self.module(*tensors)
        scores = [self.classifier.scores(outputs)] if self.classifier else []
        return *(each.clone() for each in outputs), *scores  # Each needs a value of its own, to be named.


def capture(subject: Subject, classifier: Classifier | None = None) -> ExportedProgram:
    """Trace the subject's module with torch.export, and return it in ops that coremltools converts.

    A classifier's scores follow the module's outputs.
    """
    with _plain_attention():
        return lowered(subject.program(_Wrapped(subject.module, classifier)))


def lowered(program: ExportedProgram) -> ExportedProgram:
    """Rewrite a program in ops that coremltools converts."""
    with torch.no_grad():
        program = program.run_decompositions(decompositions())
    _skip_high_ranks(program.graph)
    return program


@contextmanager
def _plain_attention() -> Iterator[None]:
    """Turn off torch's fast path, which would make a transformer layer one fused op."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _shape(node: fx.Node) -> list[str]:
    return [str(size) for size in node.meta["val"].shape]


def _viewed(node: Any) -> fx.Node | None:
    """The tensor that this one equals, but for axes of size 1."""
    if node.target is operator.getitem and node.args[0].target is aten.unbind.int:
        source = node.args[0].args[0]
    elif getattr(node.target, "overloadpacket", None) in _VIEWS:
        source = node.args[0]
    else:
        return None
    own, theirs = ([size for size in _shape(each) if size != "1"] for each in (node, source))
    return source if own == theirs and node.meta["val"].dtype == source.meta["val"].dtype else None


def _skip_high_ranks(graph: fx.Graph) -> None:
    """Route views around the tensors that have more axes than Core ML allows.

    An image passes through such tensors, with axes of size 1 for the members and the columns. A view of one
    is taken from what came before it instead, and coremltools drops the rest.
    """
    for node in list(graph.nodes):
        source = nearest = _viewed(node)
        while source is not None and len(_shape(source)) > MAX_RANK:
            source = _viewed(source)
        if source is None or source is nearest or len(_shape(node)) > MAX_RANK:
            continue
        with graph.inserting_before(node):
            if ones := [axis for axis, size in enumerate(_shape(source)) if size == "1"]:
                source = graph.call_function(aten.squeeze.dims, (source, ones))
            for axis in (axis for axis, size in enumerate(_shape(node)) if size == "1"):
                source = graph.call_function(aten.unsqueeze.default, (source, axis))
        node.target, node.args, node.kwargs = aten.clone.default, (source,), {}
