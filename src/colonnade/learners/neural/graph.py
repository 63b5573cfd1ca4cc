"""A trained network as an ONNX graph, which predicts without torch.

Each built-in module that the default model uses has a method here, which writes what the module's `forward`
computes outside training. A network with any other module has no graph, and predicts through torch.

A value is a list with one name for each member of the ensemble, each of `[batch, width]`. So every product is
of plain matrices with a constant on the right, which is what ONNX Runtime is fastest at.
"""

from copy import deepcopy
from functools import singledispatchmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import TensorProto
from torch import Tensor, nn

from colonnade.features.base import FeatureType
from colonnade.features.types.date import NUMBERS
from colonnade.learners.neural.combiners.concat import Concat
from colonnade.learners.neural.combiners.ensemble import Ensemble
from colonnade.learners.neural.decoders.projections import Projection
from colonnade.learners.neural.encoders.bags import Members
from colonnade.learners.neural.encoders.categories import Hashed, Mixed, OneHot, Table
from colonnade.learners.neural.encoders.dates import DateParts
from colonnade.learners.neural.encoders.ngrams import NgramEncoder
from colonnade.learners.neural.encoders.numbers import PiecewiseLinear
from colonnade.learners.neural.encoders.plain import Dense, Ignore, Passthrough, Squash
from colonnade.learners.neural.feeds import Feed
from colonnade.learners.neural.layers.dense import DenseStack, Linear, Normalize
from colonnade.learners.neural.model_type import ModelType
from colonnade.learners.neural.network import Network
from colonnade.learners.onnx_graph import MAX_BYTES, GraphBuilder, from_log, ints
from colonnade.predict.graph import ROW_VALUES
from colonnade.predict.losses import LOSSES, deviance_power, log_ends
from colonnade.registry import TORCH_KINDS

Each = list[str]  # A value's name for each member.

USUAL_CODES = 128  # The n-grams of a sentence, by which a batch of texts or sets is sized.
ACTIVATIONS = {
    nn.ReLU: "Relu",
    nn.GELU: "Gelu",
    nn.ELU: "Elu",
    nn.SELU: "Selu",
    nn.LeakyReLU: "LeakyRelu",
    nn.Mish: "Mish",
    nn.Tanh: "Tanh",
    nn.Sigmoid: "Sigmoid",
}
FAR_BELOW = -1e30  # No scaled value is near it.


class _NoGraphError(Exception):
    """A module has no method here."""


def to_graph(network: ModelType) -> bytes | None:
    """Return the network as an ONNX model from its layout's groups to its logits, or None if it can't be."""
    own = any(each.kind in TORCH_KINDS and not each.built_in for each in network.config.components())
    losses = {feature.output.loss["type"] for feature in network.layout.outputs}
    if own or type(network) is not Network or not losses <= LOSSES.keys():
        return None
    # A curve's table is about twice the size of the weights that it is summed from.
    if 2 * sum(weight.nbytes for weight in network.parameters()) > MAX_BYTES:
        return None
    try:
        with torch.no_grad():
            return _Writer(network).write().SerializeToString()
    except _NoGraphError:
        return None


def _array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


class _Writer:
    def __init__(self, network: Network) -> None:
        self.network, self.members, self.graph = network, network.members, GraphBuilder()
        self.op = self.graph.op
        self.row_values = 1  # Of the widest step.

    def write(self) -> Any:
        network, layout = self.network, self.network.layout
        self.graph.take_groups(layout)
        vectors: list[Each] = []
        shortcuts: dict[str, list[Each]] = {feature.name: [] for feature in layout.outputs}
        for feed, encoder in network.encoders.calls:
            if isinstance(encoder, NgramEncoder):
                vectors.append(self.ngrams(encoder, feed.group, shortcuts))
            else:
                vectors.append(self.encoder(encoder, self.pick(feed, encoder)))
        hidden = self.layer(network.combiner, self.join(vectors))
        logits: dict[str, Each] = {}
        by_name = {feature.name: feature for feature in layout.outputs}
        for feature, decoder in zip(network.order, network.decoders, strict=True):
            earlier = [self.activate(by_name[name], logits[name]) for name in feature.output.dependencies]
            own = self.layer(decoder, self.join([hidden, *earlier]))
            for shortcut in shortcuts[feature.name]:
                own = self.each("Add", own, shortcut)
            if deviance_power(feature) is not None:
                own = [from_log(self.graph, each, *log_ends(feature)) for each in own]
            logits[feature.name] = own
        for at, feature in enumerate(layout.outputs):
            pooled = self.pool(feature, logits[feature.name])
            self.graph.output(f"logits {at}", pooled, np.float32, (None, feature.output_size))
        return self.graph.model({ROW_VALUES: str(self.row_values)})

    def each(self, kind: str, *given: Each | Tensor, **attributes: Any) -> Each:
        """Apply an operator for each member. A tensor has the members as its first dimension."""
        values = [_array(each) if isinstance(each, Tensor) else each for each in given]
        return [self.op(kind, *own, **attributes) for own in zip(*values, strict=True)]

    def join(self, parts: list[Each]) -> Each:
        return parts[0] if len(parts) == 1 else self.each("Concat", *parts, axis=1)

    def columns(self, x: str, start: int, stop: int, axis: int = 1) -> str:
        return self.op("Slice", x, ints(start), ints(stop), ints(axis))

    def by_member(self, x: str, width: int) -> Each:
        """Part a value whose second axis has the members side by side."""
        if self.members == 1:
            return [x]
        return [self.columns(x, member * width, (member + 1) * width) for member in range(self.members)]

    def pick(self, feed: Feed, encoder: nn.Module) -> str:
        """The encoder's columns, as `[batch, columns, ...]`, or as padded codes of `[batch, length]`."""
        if feed.pixels or feed.ragged != isinstance(encoder, Members):
            raise _NoGraphError
        x = feed.group if feed.whole else self.op("Gather", feed.group, _array(feed.positions), axis=1)
        if feed.fills:
            x = self.op("Cast", x, to=TensorProto.FLOAT)
            x = self.op("Where", self.op("IsNaN", x), _array(feed.neutral), x)
        return x

    def flat(self, x: str) -> Each:
        return [self.op("Cast", self.op("Flatten", x), to=TensorProto.FLOAT)] * self.members

    # Encoders take one value that all members share.

    @singledispatchmethod
    def encoder(self, module: nn.Module, x: str) -> Each:
        raise _NoGraphError

    @encoder.register
    def _passthrough(self, module: Passthrough, x: str) -> Each:
        return self.flat(x)

    @encoder.register
    def _ignore(self, module: Ignore, codes: str) -> Each:
        return [self.op("Mul", self.flat(codes)[0], np.float32(0))] * self.members

    @encoder.register
    def _squash(self, module: Squash, x: str) -> Each:
        x = self.op("Tanh", self.op("Div", self.flat(x)[0], np.float32(module.REACH)))
        return [self.op("Mul", x, np.float32(module.REACH))] * self.members

    @encoder.register
    def _dense(self, module: Dense, x: str) -> Each:
        return self.stack(module, self.flat(x))

    @encoder.register
    def _curves(self, module: PiecewiseLinear, x: str) -> Each:
        """A curve is its first value, plus each gap's rise times the share of it that the cell has passed.

        The rows are the last axis meanwhile, since ONNX Runtime is slow on a short one.
        """
        op, members, columns, width = self.op, self.members, len(module.medians), module.line.shape[-1]
        starts, slopes = (each.view(columns, -1, 1)[:, :-1] for each in (module.starts, module.slopes))
        table = module.table().view(members, columns, -1, 2, width)
        # A gap that lies before every value adds the first one.
        starts = torch.cat([torch.full_like(starts[:, :1], FAR_BELOW), starts], 1)
        slopes = torch.cat([torch.ones_like(slopes[:, :1]), slopes], 1)
        rises = torch.cat([table[:, :, :1, 0], table[:, :, :-1, 1]], 2).permute(1, 0, 3, 2).flatten(1, 2)
        self.row_values = max(self.row_values, starts.numel())
        x = op("Unsqueeze", op("Transpose", x), ints(1))
        missing = op("IsNaN", x)
        x = op("Where", missing, _array(module.medians.view(-1, 1, 1)), x)
        passed = op(
            "Clip", op("Mul", op("Sub", x, _array(starts)), _array(slopes)), np.float32(0), np.float32(1)
        )
        values = op("MatMul", _array(rises), passed)  # [columns, members * width, batch]
        if module.missing is not None:
            shifts = _array(module.missing[:, 0].transpose(0, 1).reshape(columns, -1, 1))
            values = op("Add", values, op("Mul", shifts, op("Cast", missing, to=TensorProto.FLOAT)))
        own = self.by_member(values, width)
        return self.each("Transpose", self.each("Flatten", own, axis=2))

    @encoder.register
    def _one_hot(self, module: OneHot, codes: str) -> Each:
        op, seen, owners = self.op, module.slots >= 0, _array(module.owners)
        if not len(owners):
            return [self.columns(self.flat(codes)[0], 0, 0)] * self.members
        rows = op("Transpose", op("Add", codes, _array(module.offsets)))  # As for the curves.
        own = op(
            "Cast", op("Equal", op("Gather", rows, owners), _array(seen.nonzero())), to=TensorProto.FLOAT
        )
        centers = op(
            "Mul",
            op("Gather", op("Gather", _array(seen.float()), rows), owners),
            _array(module.centers[:, None]),
        )
        return [op("Transpose", op("Sub", own, centers))] * self.members

    @encoder.register
    def _table(self, module: Table, codes: str) -> Each:
        vectors = module.embedding.weight.view(self.members, len(module.trust), -1) * module.trust[:, None]
        rows = self.op("Add", codes, _array(module.offsets))
        return self.each("Flatten", self.each("Gather", vectors, [rows] * self.members))

    @encoder.register
    def _hashed(self, module: Hashed, codes: str) -> Each:
        return self.encoder(module.table, self.op("Gather", _array(module.buckets), codes))

    @encoder.register
    def _mixed(self, module: Mixed, codes: str) -> Each:
        if len(module.parts) == 1:
            return self.encoder(module.parts[0], codes)
        teams = [self.op("Gather", codes, _array(own), axis=1) for own in module.order.split(module.sizes)]
        return self.join([self.encoder(*each) for each in zip(module.parts, teams, strict=True)])

    @encoder.register
    def _date_parts(self, module: DateParts, x: str) -> Each:
        op = self.op
        numbers = op("Flatten", self.columns(x, 0, len(NUMBERS), axis=2))
        cycles = op("Add", op("Flatten", self.columns(x, len(NUMBERS), 2**31, axis=2)), np.float32(1))
        codes = op("Cast", op("Where", op("IsNaN", cycles), np.float32(0), cycles), to=TensorProto.INT64)
        encoded = self.join([self.encoder(module.curves, numbers), self.encoder(module.cycles, codes)])
        if len(module.widths) == 1:
            return encoded
        return self.each(
            "Gather", encoded, [self.graph.constant(_array(module.order))] * self.members, axis=1
        )

    @encoder.register
    def _members(self, module: Members, codes: str) -> Each:
        table = module.table.weight.view(len(module.scales), self.members, -1)
        return self.stack(module, self.bag(table, codes, self.op("Gather", _array(module.scales), codes)))

    def ngrams(self, module: NgramEncoder, codes: str, shortcuts: dict[str, list[Each]]) -> Each:
        """The encoding. What it adds straight to an output's logits goes into `shortcuts`."""
        op, size = self.op, len(module.rarities)
        weights = op("Gather", _array(module.rarities), codes)
        weights = op("Div", weights, op("Max", op("ReduceL2", weights, ints(1)), np.float32(1e-12)))
        parts = []
        scores: Any
        for scores in module.scores:  # Outside training, the folds' models count by their mean.
            own = self.bag(
                scores.table.weight.view(size, self.members, scores.folds, -1).mean(2), codes, weights
            )
            parts.append([op("Mul", each, np.float32(scores.scale)) for each in own])
            own, start = self.each("Add", own, scores.bias.mean(2) / module.texts), 0
            for name, width in scores.sizes.items():
                shortcuts[name].append([self.columns(each, start, start + width) for each in own])
                start += width
        if module.vectors is not None:
            parts.append(self.bag(module.vectors.weight.view(size, self.members, -1), codes, weights))
        return self.join(parts)

    def bag(self, table: Tensor, codes: str, weights: str) -> Each:
        """The weighted sum of each row's vectors, from a table of `[codes, members, width]`."""
        # Each code's vector is gathered before the sum, which makes this the widest step by far.
        self.row_values = max(self.row_values, USUAL_CODES * table[0].numel())
        width, vectors = table.shape[2], self.op("Gather", _array(table.flatten(1)), codes)
        sums = self.op("Flatten", self.op("MatMul", self.op("Unsqueeze", weights, ints(1)), vectors))
        return self.by_member(sums, width)

    # Layers take each member's own value.

    @singledispatchmethod
    def layer(self, module: nn.Module, x: Each) -> Each:
        if isinstance(module, nn.Dropout):
            return x
        if isinstance(module, nn.SiLU):
            return self.each("Mul", x, self.each("Sigmoid", x))
        if type(module) not in ACTIVATIONS:
            raise _NoGraphError
        return self.each(ACTIVATIONS[type(module)], x)

    @layer.register
    def _linear(self, module: Linear, x: Each) -> Each:
        self.row_values = max(self.row_values, *module.weight.shape[1:])
        return self.each("Gemm", x, module.weight, *([] if module.bias is None else [module.bias[:, 0]]))

    @layer.register
    def _normalize(self, module: Normalize, x: Each) -> Each:
        weight, bias = module.weight[:, 0], module.bias[:, 0]
        if module.options.type == "layer":
            return self.each("LayerNormalization", x, weight, bias, epsilon=module.options.eps)
        gain = weight / (module.running_var + module.options.eps).sqrt()
        return self.each("Add", self.each("Mul", self.each("Sub", x, module.running_mean), gain), bias)

    @layer.register
    def _concat(self, module: Concat, x: Each) -> Each:
        return self.stack(module, x)

    @layer.register
    def _ensemble(self, module: Ensemble, x: Each) -> Each:
        if not module.adds or module.adds[0]:
            return self.stack(module, self.each("Mul", x, module.scale[:, 0]))
        # The scale is folded into the first layer's weights, where it costs nothing.
        scaled: Any = deepcopy(module)
        scaled.layers[0][0].weight.mul_(module.scale.mT)
        return self.stack(scaled, x)

    @layer.register
    def _projection(self, module: Projection, x: Each) -> Each:
        return self.layer(module.projection, self.stack(module.hidden, x))

    def stack(self, module: DenseStack, x: Each) -> Each:
        for parts, adds in zip(module.layers, module.adds, strict=True):
            own = x
            for part in parts.children():
                own = self.layer(part, own)
            x = self.each("Add", x, own) if adds else own
        return x

    def activate(self, feature: FeatureType, logits: Each) -> Each:
        return logits if feature.activation is None else self.each(feature.activation.title(), logits)

    def pool(self, feature: FeatureType, logits: Each) -> str:
        """The logits whose activation is the mean of the members' activations."""
        op = self.op
        if len(logits) == 1 or feature.activation is None:
            return logits[0] if len(logits) == 1 else op("Mean", *logits)
        stacked = op("Reshape", op("Concat", *logits, axis=1), ints(-1, self.members, feature.output_size))

        def added(logs: str) -> str:
            return op("ReduceLogSumExp", logs, ints(1), keepdims=0)

        if feature.activation == "softmax":
            return op("LogSoftmax", added(op("LogSoftmax", stacked)))
        # The log of sigmoid(x) is -softplus(-x).
        true, false = (op("Neg", op("Softplus", side)) for side in (op("Neg", stacked), stacked))
        return op("Sub", added(true), added(false))
