"""Equivalents of built-in modules in plain operations, which every format converts.

Each is a subclass that takes over an existing module, so the weights and their names stay as they are. No
constructor runs, so one that needs further buffers makes them in its `adopt` method.
"""

import copy
from collections.abc import Mapping
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from colonnade.errors import ComponentError
from colonnade.features.base import FeatureType
from colonnade.features.token_codes import RESERVED
from colonnade.features.types.date import NUMBERS
from colonnade.learners.neural.compression.training import RoundedCurves
from colonnade.learners.neural.encoders.categories import OneHot, Table
from colonnade.learners.neural.encoders.dates import DateParts
from colonnade.learners.neural.encoders.ngrams import NgramEncoder
from colonnade.learners.neural.encoders.numbers import NumberCurves, PiecewiseLinear
from colonnade.learners.neural.feeds import Feed
from colonnade.learners.neural.layers.bags import BagTable
from colonnade.learners.neural.layers.dense import Linear
from colonnade.learners.neural.layers.members import join, tuned
from colonnade.learners.neural.network import Network
from colonnade.learners.neural.sequence_outputs import Tags

Module = TypeVar("Module", bound=nn.Module)


def _take(values: Tensor, places: Tensor) -> Tensor:
    return functional.embedding(places, values[:, None]).squeeze(-1)


def _log_sum_exp(x: Tensor, axis: int) -> Tensor:
    top = x.amax(axis, keepdim=True)
    return (x - top).exp().sum(axis, keepdim=True).log() + top


def log_sigmoid(x: Tensor) -> Tensor:
    """Compute a stable log-sigmoid. Converters take the log of a sigmoid, which loses small probabilities."""
    return x.clamp(max=0) - (1 + (-x.abs()).exp()).log()


class TabledCurves(PiecewiseLinear):
    """A `PiecewiseLinear` whose parts are summed into one vector for each knot. It can still be trained."""

    def adopt(self) -> None:
        """Replace the curve's parts with the table of their sum."""
        rounded = self._buffers.pop("rounded", None)  # A `RoundedCurves` has its table ready.
        table = self.table()[:, : self.line.shape[-1]] if rounded is None else rounded
        self.values = tuned(table.detach().clone(), decay=False)
        buffers = "levels", "inside", "is_gap", "is_spike"
        for name in ("line", "frequencies", "phases", "amplitudes", "steps", "spikes", *buffers):
            delattr(self, name)
        self._kept = None

    def forward(self, x: Tensor) -> Tensor:
        missing = x.isnan()
        x = torch.where(missing, self.medians, x).maximum(self.bounds[0]).minimum(self.bounds[1])
        gap = (x[..., None] > self.knots).float().sum(-1).int()
        own, rows = gap + self.offsets[0], gap + self.offsets
        along = ((x - _take(self.starts, own)) * _take(self.slopes, own))[..., None]
        value = functional.embedding(rows, self.values)
        embedded = value + along * (functional.embedding(rows + 1, self.values) - value)
        if self.missing is not None:
            embedded = embedded + missing[..., None].float() * self.missing
        return embedded.flatten(2)


class PlainOneHot(OneHot):
    """A `OneHot` that compares codes instead of scattering them."""

    seen: Tensor
    codes: Tensor

    def adopt(self) -> None:
        """Add buffers that say which codes training saw, and which code each slot stands for."""
        codes = (self.slots >= 0).nonzero().squeeze(1) - self.offsets[self.owners]
        self.register_buffer("seen", (self.slots >= 0).float(), persistent=False)
        self.register_buffer("codes", codes.int(), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        if not len(self.centers):
            return codes[..., :0].float()
        seen = _take(self.seen, codes + self.offsets).index_select(2, self.owners)
        return (codes.int().index_select(2, self.owners) == self.codes).float() - seen * self.centers


class PlainTable(Table):
    """A `Table` that uses dense embedding lookups alone."""

    def forward(self, codes: Tensor) -> Tensor:
        rows = codes + self.offsets
        vectors = functional.embedding(rows + self.member_offsets, self.embedding.weight)
        return (vectors * _take(self.trust, rows)[..., None]).flatten(2)


class PlainDateParts(DateParts):
    """A `DateParts` that fills missing dates without `nan_to_num`, and keeps its codes in int32."""

    def forward(self, x: Tensor) -> Tensor:
        cycles = x[..., len(NUMBERS) :].flatten(2)
        codes = torch.where(cycles.isnan(), 0.0, cycles + 1).int()
        encoded = join([self.curves(x[..., : len(NUMBERS)].flatten(2)), self.cycles(codes)])
        return encoded.index_select(2, self.order) if len(self.widths) > 1 else encoded


class PlainBagTable(BagTable):
    """A `BagTable` that looks up every code and sums by a matrix product, instead of by `embedding_bag`."""

    offsets: Tensor

    def adopt(self) -> None:
        """Add a buffer with each member's offset into the table."""
        self.register_buffer("offsets", torch.arange(self.members).view(-1, 1, 1), persistent=False)

    def forward(self, codes: Tensor, weights: Tensor) -> Tensor:  # type: ignore[override]
        vectors = functional.embedding(codes * self.members + self.offsets, self.weight)
        return (weights[:, :, None] @ vectors).squeeze(2)


class PlainNgramEncoder(NgramEncoder):
    """An `NgramEncoder` that normalizes and splits by plain arithmetic and slices."""

    def forward(self, codes: Tensor, mask: Tensor) -> Tensor:
        weights = _take(self.rarities, codes)
        # No n-gram weighs less than a half, so only an empty row meets this floor, which float16 can hold.
        weights = weights / (weights * weights).sum(-1, keepdim=True).sqrt().clamp(min=0.25)
        parts = [*self.scores, *([] if self.vectors is None else [self.vectors])]
        return torch.cat([part(codes, weights) for part in parts], -1)

    def shortcut(self, encoding: Tensor) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        start, parts = 0, list[Any](self.scores)
        for part in parts:
            own = encoding[..., start : start + part.bias.shape[-1]]
            found |= part.by_output(own / part.scale + part.bias.mean(2) / self.texts)
            start += part.bias.shape[-1]
        return found


class PlainLinear(Linear):
    """A `Linear` that is one broadcast matrix product, whatever the number of members."""

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return self.forward(x[None]).squeeze(0)
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


class PlainFeed(Feed):
    """A `Feed` that is given each image flat, and restores its shape.

    With the axes of members and columns, an image would pass Core ML's limit of five axes.
    """

    cell_shape: tuple[int, ...]

    def pick(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        if not self.pixels:
            return super().pick(inputs)
        return (super().pick(inputs)[0].unflatten(-1, self.cell_shape),)


class PlainNetwork(Network):
    """A `Network` that passes images on flat, and averages its members in plain operations."""

    def adopt(self) -> None:
        """Tell each feed the shape of its cells, and note which groups hold images."""
        feeds: list[Any] = [feed for feed, _ in self.encoders.calls]
        for feed in feeds:
            feed.cell_shape = self.layout.forms[feed.group][1]
        self.images = {feed.group for feed in feeds if feed.pixels}

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        logits = self._logits(
            {key: x.flatten(2) if key in self.images else x for key, x in inputs.items()}, 1
        )
        return {each.name: _pool(each, logits[each.name]) for each in self.order}


def _pool(feature: FeatureType, logits: Tensor | Tags) -> Tensor:
    """Average the members as the network does. A tagger gives each step's probabilities, 0 at the padding."""
    if isinstance(logits, Tags):
        return logits.logits.softmax(-1).mean(0)[..., RESERVED:] * logits.mask[0][..., None].float()
    if logits.shape[0] == 1 or feature.activation is None:
        return logits.mean(0)
    if feature.activation == "sigmoid":
        return (_log_sum_exp(log_sigmoid(logits), 0) - _log_sum_exp(log_sigmoid(-logits), 0)).squeeze(0)
    return _log_sum_exp(logits - _log_sum_exp(logits, -1), 0).squeeze(0)


TRAINABLE: dict[type, type] = dict.fromkeys((PiecewiseLinear, NumberCurves, RoundedCurves), TabledCurves)
PLAIN: dict[type, type] = {
    OneHot: PlainOneHot,
    Table: PlainTable,
    DateParts: PlainDateParts,
    BagTable: PlainBagTable,
    NgramEncoder: PlainNgramEncoder,
    Linear: PlainLinear,
    Feed: PlainFeed,
    Network: PlainNetwork,
}


def _swapped(root: Module, equivalents: Mapping[type, type]) -> Module:
    for module in list(root.modules()):
        if kind := equivalents.get(type(module)):
            module.__class__ = kind
            if adopt := getattr(module, "adopt", None):
                adopt()
    return root


def copied(model: Module) -> Module:
    """Return a deep copy on the CPU, in eval mode, whose weights keep their own learning rates."""
    try:
        other = copy.deepcopy(model)
    except Exception as error:
        raise ComponentError(
            f"Export works on a copy, and copy.deepcopy fails on this {type(model).__name__}: {error}. "
            "Remove the attribute that can't be copied."
        ) from error
    for theirs, own in zip(model.parameters(), other.parameters(), strict=True):
        vars(own).update(vars(theirs))
    return other.cpu().eval()


def trainable(network: Module) -> Module:
    """Return a copy of the network that has the weights an export stores, and can still be fine-tuned."""
    return _swapped(copied(network), TRAINABLE)


def plain(network: Module) -> Module:
    """Return a twin of the network in plain operations, which shares its weights, buffers and features."""
    layout: Any = network.layout
    shared = chain(network.parameters(), network.buffers(), [layout, network.config], layout.features)
    return _swapped(copy.deepcopy(network, {id(each): each for each in shared}), PLAIN)
