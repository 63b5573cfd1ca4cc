"""A blend as torch modules, for the formats that hold only tensor operations.

A learner's graph is run node by node, so an export computes just what `predict` does.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from colonnade.config.config import NETWORK
from colonnade.errors import quote
from colonnade.export.failures import ExportError
from colonnade.learners.neural.graph import ACTIVATIONS
from colonnade.predict.blend import Blend, Part

DIGITS = 2**12  # Keys are compared as two such digits and the rest, since float32 holds no large integer.


def _take(table: Tensor, rows: Tensor) -> Tensor:
    """Index a table of `[rows, n]`, in the one way that every format converts."""
    return functional.embedding(rows.int(), table)


def _gather(data: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if indices.ndim == 1:
        return data.index_select(axis, indices)
    if data.ndim == 2 and data.is_floating_point():
        return _take(data, indices)
    return (
        _take(data.reshape(len(data), -1).float(), indices)
        .reshape(*indices.shape, *data.shape[1:])
        .to(data.dtype)
    )


def _log_sum_exp(x: Tensor, axes: list[int], keepdims: int) -> Tensor:
    top = x.amax(axes, keepdim=True)
    total = top + (x - top).exp().sum(axes, keepdim=True).log()
    return total if keepdims else total.squeeze(axes[0])


def _slice(x: Tensor, starts: list[int], stops: list[int], axes: list[int]) -> Tensor:
    return x.narrow(axes[0], starts[0], min(stops[0], x.shape[axes[0]]) - starts[0])


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Cast": lambda x, to: x.float() if to == onnx.TensorProto.FLOAT else x.long(),
    "Clip": lambda x, low, high: torch.minimum(torch.maximum(x, low), high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Div": torch.div,
    "Equal": torch.eq,
    "Exp": torch.exp,
    "Flatten": lambda x, axis=1: x.flatten(0, axis - 1).flatten(1) if x.ndim > 1 else x[:, None],
    "Gather": _gather,
    "Gemm": lambda x, weight, bias=0.0: x @ weight + bias,
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "LayerNormalization": lambda x, weight, bias, epsilon: functional.layer_norm(
        x, weight.shape, weight, bias, epsilon
    ),
    "LogSoftmax": lambda x: x.log_softmax(-1),
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "Mean": lambda *parts: torch.stack(parts).mean(0),
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "ReduceL2": lambda x, axes: x.square().sum(axes, keepdim=True).sqrt(),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSum": lambda x, axes, keepdims: x.sum(axes),
    "Reshape": torch.reshape,
    "Slice": _slice,
    "Softplus": lambda x: x.clamp(min=0) + (1 + (-x.abs()).exp()).log(),
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Transpose": lambda x: x.permute(*reversed(range(x.ndim))),
    "Unsqueeze": lambda x, axes: x.unsqueeze(axes[0]),
    "Where": torch.where,
    **{name: activation() for activation, name in ACTIVATIONS.items()},
}
# After their first argument, these take axes or sizes, which torch must know before it has any rows.
SHAPED = ("ReduceL2", "ReduceLogSumExp", "ReduceSum", "Reshape", "Slice", "Unsqueeze")


class Lookup(nn.Module):
    """Finds each key's place among sorted keys by halving, or gives 0, as the trees' `LabelEncoder` does."""

    table: Tensor

    def __init__(self, keys_int64s: list[int], **unused: Any) -> None:
        super().__init__()
        self.steps = len(keys_int64s).bit_length()
        keys = np.pad(keys_int64s, (0, 2**self.steps - len(keys_int64s)), constant_values=2**31 - 1)
        self.register_buffer("table", torch.tensor(np.stack(np.divmod(keys, DIGITS), 1), dtype=torch.float32))

    def _keys(self, places: Tensor) -> Tensor:
        digits = _take(self.table, places).int()
        return digits[..., 0] * DIGITS + digits[..., 1]

    def forward(self, keys: Tensor) -> Tensor:
        keys = keys.int()
        places = keys * 0
        for step in reversed(range(self.steps)):
            places = torch.where(self._keys(places + 2**step) <= keys, places + 2**step, places)
        return torch.where(self._keys(places) == keys, places, places * 0)


class TensorTrees(nn.Module):
    """Walks all trees at once, a level at a time. It takes the attributes of a `TreeEnsembleRegressor`."""

    nodes: Tensor  # For each node: its column, its threshold, and its two children. A leaf is its own child.
    leaves: Tensor
    roots: Tensor
    targets: Tensor
    start: Tensor

    def __init__(self, n_targets: int, **lists: Any) -> None:
        super().__init__()
        own: dict[str, NDArray[Any]] = {key: np.array(each) for key, each in lists.items()}
        roots, is_leaf = np.flatnonzero(own["nodes_nodeids"] == 0), own["nodes_truenodeids"] == 0
        firsts, numbers = roots[own["nodes_treeids"]], np.arange(len(is_leaf))
        left, right = (
            np.where(is_leaf, numbers, firsts + own[f"nodes_{side}nodeids"]) for side in ("true", "false")
        )
        leaves, targets = np.zeros(len(is_leaf)), np.zeros((len(roots), n_targets))
        leaves[is_leaf], targets[own["target_treeids"], own["target_ids"]] = own["target_weights"], 1
        level, self.depth = roots, 0
        while len(level := level[~is_leaf[level]]):
            level, self.depth = np.concatenate([left[level], right[level]]), self.depth + 1
        nodes = np.stack([own["nodes_featureids"], own["nodes_values"], left, right], 1)
        arrays = {
            "nodes": nodes,
            "leaves": leaves[:, None],
            "roots": roots,
            "targets": targets,
            "start": own["base_values"],
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        at = self.roots + (x[:, :1] > 0).float() * 0
        for _ in range(self.depth):
            node = _take(self.nodes, at)
            at = torch.where(x.gather(1, node[..., 0].long()) <= node[..., 1], node[..., 2], node[..., 3])
        return _take(self.leaves, at)[..., 0] @ self.targets + self.start


MODULES: dict[str, type[nn.Module]] = {"LabelEncoder": Lookup, "TreeEnsembleRegressor": TensorTrees}


def graph_of(part: Part) -> Any:
    """Return a learner's ONNX graph, or refuse a learner that has none."""
    if part.graph is None:
        raise ExportError(
            f"The learner {quote(part.name)} is Python code, so it can't be exported. Distill the model and "
            "export that, or use `colonnade serve`."
        )
    return onnx.load_model_from_string(part.graph.content).graph


class GraphModule(nn.Module):
    """A learner's graph as a module from the groups' tensors to logits. Its buffers are never compressed."""

    def __init__(self, graph: Any) -> None:
        super().__init__()
        self.constants = [each.name for each in graph.initializer]
        for at, each in enumerate(graph.initializer):
            self.register_buffer(f"constant_{at}", torch.tensor(onnx.numpy_helper.to_array(each)))
        self.parts, self.steps = nn.ModuleDict(), []
        shaping = {name for node in graph.node if node.op_type in SHAPED for name in node.input[1:]}
        self.lists = {
            each.name: onnx.numpy_helper.to_array(each).tolist()
            for each in graph.initializer
            if each.name in shaping
        }
        for node in graph.node:
            options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            if node.op_type in MODULES:
                self.parts[node.output[0]], options = MODULES[node.op_type](**options), {}
            self.steps.append((node.op_type, list(node.input), node.output[0], options))

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        values: dict[str, Any] = {
            key: x[:, 0] if x.ndim == 3 and not x.is_floating_point() else x for key, x in inputs.items()
        }
        values |= {
            name: getattr(self, f"constant_{at}") for at, name in enumerate(self.constants)
        } | self.lists
        for kind, given, name, options in self.steps:
            step = self.parts[name] if kind in MODULES else OPERATORS[kind]
            values[name] = step(*(values[each] for each in given), **options)
        return values[name]


class BlendModule(nn.Module):
    """Mixes the network's logits with the other learners', and adds the trends.

    With `apart`, it doesn't run the other learners, and is given their logits in the order of `others`.
    """

    def __init__(self, blend: Blend, apart: bool = False) -> None:
        super().__init__()
        self.blend = blend
        self.others = [part for own in blend.parts.values() for part in own if part.name != NETWORK]
        self.graphs = nn.ModuleList([] if apart else [GraphModule(graph_of(part)) for part in self.others])

    def forward(
        self, inputs: Mapping[str, Tensor], learned: Mapping[str, Tensor], given: list[Tensor]
    ) -> dict[str, Tensor]:
        others = iter(given or [graph(inputs) for graph in self.graphs])
        return {
            name: self.blend.mixed(
                torch, name, [learned[name] if part.name == NETWORK else next(others) for part in own], inputs
            )
            for name, own in self.blend.parts.items()
        }
