"""Joining two fitted models into one, whose logits are a weighted sum of theirs.

Each becomes one graph that reads the joined features, so the result predicts, is saved and is exported as any
blend is.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import pyarrow as pa

from colonnade.config.config import NETWORK
from colonnade.features.base import HELD_OUT, FeatureType
from colonnade.features.layout import Layout, build_feature
from colonnade.features.matrix import LABELS, InputMatrix
from colonnade.features.ngrams import Ngrams
from colonnade.features.notes import Notes
from colonnade.features.token_codes import PADDING, UNKNOWN
from colonnade.learners.matrix_graph import MatrixGraph
from colonnade.learners.onnx_graph import ints
from colonnade.predict.blend import TREND_REACH, Blend, Part, Trend
from colonnade.predict.fitted import FittedModel
from colonnade.predict.graph import Graph
from colonnade.tables import strings
from colonnade.training.warm.features import united

EARLIER, NEW = "earlier model", "new rows"  # The names of the two parts.


def has_graphs(model: FittedModel) -> bool:
    """Return whether every part of a model is a graph over the built-in types' arrays."""
    parts = (
        [part for own in model.blend.parts.values() for part in own]
        if model.blend
        else [Part({"type": NETWORK}, 1)]
    )
    own_types = any(each["kind"] == "feature_type" for each in model.plugins)
    return not own_types and all(model.graph() if part.name == NETWORK else part.graph for part in parts)


def joined(earlier: FittedModel, new: FittedModel, shares: Mapping[str, float], rows: int) -> FittedModel:
    """Return the model in which `new` has that share of each output, and answers for the classes it added.

    `rows` is the number of new rows.
    """
    if min(shares.values()) == 1:
        return new
    new_leads = float(np.mean(list(shares.values()))) >= 0.5
    inputs = [united(*pair, new_leads) for pair in zip(earlier.layout.inputs, new.layout.inputs, strict=True)]
    pairs = zip(earlier.layout.outputs, new.layout.outputs, strict=True)
    layout = Layout(inputs, [_calibrated(old, own, shares[own.name] >= 0.5) for old, own in pairs])
    layout.forms, parts = dict(new.layout.forms), {}
    for at, output in enumerate(layout.outputs):
        share, own = shares[output.name], []
        for name, weight in ((EARLIER, 1 - share), (NEW, share)):
            if weight:
                graph = _JoinedGraph(InputMatrix(layout))
                shifts = _rarer(earlier.layout.outputs[at], output, share, rows)
                logits = (
                    graph.earlier(earlier, new, at, shifts)
                    if name == EARLIER
                    else graph.op("Add", graph.logits(new, at), shifts)
                )
                own.append(Part({"type": name}, weight, graph.state(logits, output.output_size)))
        parts[output.name] = own
    # The networks are within the graphs now, so the config must not ask for one.
    learners = [each for each in new.config.learners if each["type"] != NETWORK] or [{"type": "linear"}]
    config, profile = replace(new.config, learners=learners), new.profile
    if earlier.profile and new.profile and not new_leads:
        profile = earlier.profile
    blend = Blend(parts, {name: [] for name in parts})
    return FittedModel(config, layout, new.requested, profile, new.plugins, new.run, blend)


def _rarer(old: Any, new: Any, share: float, rows: int) -> Any:
    """Return what is added to the new model's logits, so that a few rows of a new class don't make it common.

    Such rows are often gathered on purpose. So the new classes count as no more common than an average one,
    unless the new model's share of the weight supports more.
    """
    shifts = np.zeros(new.output_size, np.float32)
    if new.activation == "softmax" and (added := new.counts[len(old.classes) :]):
        seen = min(sum(added) / rows, 1 - 1 / (rows + 1))
        usual = min(seen, max(share * seen, len(added) / len(new.classes)))
        shifts[len(old.classes) :] = np.log(usual / (1 - usual) * (1 - seen) / seen)
    return shifts


def _calibrated(old: Any, new: Any, new_leads: bool) -> FeatureType:
    """The graphs hold the temperatures. Thresholds and intervals are those of the model that counts most."""
    state, before = new.state(), old.state()
    if not new_leads and old.type == new.type:
        state |= {HELD_OUT: before[HELD_OUT]} if HELD_OUT in before else {}
        if "thresholds" in state:
            state["thresholds"] = old.thresholds + new.thresholds[len(old.thresholds) :]
    feature = build_feature(new.spec)
    feature.load_state(state | ({"temperature": 1.0} if "temperature" in state else {}))
    feature.convention = new.convention
    return feature


class _JoinedGraph(MatrixGraph):
    """A graph from the joined features' arrays to one model's logits."""

    def earlier(self, earlier: FittedModel, new: FittedModel, at: int, shifts: Any) -> str:
        """Add the earlier model's logits for one output, in the new model's units and classes."""
        op, logits = self.op, self.logits(earlier, at)
        old: Any = earlier.layout.outputs[at]
        now: Any = new.layout.outputs[at]
        if old.type == "number":
            factor, shift = (
                old.scale.spread / now.scale.spread,
                (old.scale.center - now.scale.center) / now.scale.spread,
            )
            return op("Add", op("Mul", logits, np.float32(factor)), np.float32(shift))
        if not old.has_classes or len(old.classes) == len(now.classes):
            return logits
        known, given = len(old.classes), op("Add", self.logits(new, at), shifts)
        if old.type == "binary":
            logits = op("Mul", logits, np.array([0, 1], np.float32))
        if now.activation == "softmax":
            # The new model says how likely any known class is, and the earlier one shares that out.
            any_known = op("ReduceLogSumExp", self.pick(given, range(known)), ints(1), keepdims=1)
            logits = op("Add", op("LogSoftmax", logits), any_known)
        return self.join([logits, self.pick(given, range(known, len(now.classes)))])

    def logits(self, model: FittedModel, at: int) -> str:
        """Add a model's calibrated logits for the output at this position."""
        output, fed = model.layout.outputs[at], self._arrays(model.layout)
        parts = model.blend.parts[output.name] if model.blend else [Part({"type": NETWORK}, 1.0)]
        terms = [self._trend(each, fed) for each in (model.blend.trends[output.name] if model.blend else ())]
        for part in parts:
            graph, place = (model.graph(), at) if part.name == NETWORK else (part.graph, 0)
            assert graph is not None
            terms.append(self.op("Mul", self._inline(graph, fed)[place], np.float32(part.weight)))
        total = terms[0]
        for term in terms[1:]:
            total = self.op("Add", total, term)
        return self.op("Div", total, np.float32(output.state().get("temperature", 1.0)))

    def _inline(self, graph: Graph, fed: Mapping[str, str]) -> list[str]:
        prefix = f"{next(self._names)}/"
        inner = onnx.compose.add_prefix_graph(
            onnx.load_model_from_string(graph.content).graph, prefix, inplace=True
        )
        for key, name in fed.items():
            self.op("Identity", name, name=prefix + key)
        self.nodes += inner.node
        self.constants += inner.initializer
        return [each.name for each in inner.output]

    def _trend(self, trend: Trend, fed: Mapping[str, str]) -> str:
        """Add what `trend_of` computes for one trend."""
        op, reach = self.op, TREND_REACH * (trend.high - trend.low)
        x = self.pick(op("Flatten", fed[trend.group]), [trend.position])
        x = op("Where", op("IsNaN", x), np.float32(trend.middle), x)
        lows, highs = [trend.low - reach, trend.low, trend.high], [trend.low, trend.high, trend.high + reach]
        pieces = op("Min", op("Max", x, np.array(lows, np.float32)), np.array(highs, np.float32))
        pieces = op("Sub", pieces, np.array([trend.low, trend.middle, trend.high], np.float32))
        return op("MatMul", pieces, np.array([[trend.below], [trend.slope], [trend.above]], np.float32))

    def _arrays(self, own: Layout) -> dict[str, str]:
        """Add the arrays that a model reads, in which labels and tokens have its own codes."""
        joined, fed = self.matrix.layout, {}
        features: dict[str, Any] = {each.name: each for each in joined.inputs}
        for key, group in own.groups.items():
            places = [joined.places[each.name] for each in group]
            if own.is_ragged(key):
                table = _token_codes(group[0], features[group[0].name])
                fed[key] = self.op("Gather", table.astype(own.forms[key][0]), key)
            elif key == LABELS:
                tables = [_label_codes(each, features[each.name]) for each in group]
                starts = np.cumsum([0, *map(len, tables)])[:-1]
                codes = self.op("Add", self.pick(LABELS, [place for _, place in places]), starts)
                fed[key] = self.op("Gather", np.concatenate(tables), codes)
            elif any(name == LABELS for name, _ in places):  # Some of these binaries have become categories.
                columns = [self.pick(name, [place]) for name, place in places]
                fed[key] = self.join(
                    [
                        self.op("Gather", _label_codes(each, features[each.name]), column)
                        if name == LABELS
                        else column
                        for each, (name, _), column in zip(group, places, columns, strict=True)
                    ]
                )
            else:
                fed[key] = key
        return fed


def _label_codes(own: Any, joined: Any) -> Any:
    """Return what a feature encodes each of the joined one's codes to: unseen, missing, and the labels."""
    known = own.encode(pa.concat_arrays([strings.array([None]), strings.array(joined.keys)]), Notes())
    return np.append(known.dtype.type(np.nan if own.type == "binary" else 0), known)


def _token_codes(own: Any, joined: Any) -> Any:
    if not isinstance(own.coder, Ngrams):
        return np.append([PADDING, UNKNOWN], own.coder.codes_of(strings.array(joined.coder.tokens)))
    table = np.zeros(joined.size, np.int64)  # An n-gram that it doesn't know is left out, as padding is.
    table[1 + np.searchsorted(joined.coder.keys, own.coder.keys)] = 1 + np.arange(len(own.coder.keys))
    return table
