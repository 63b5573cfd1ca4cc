"""The `ecd` model type: encoders, a combiner and decoders."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from colonnade.config.config import Config
from colonnade.config.protocols import PlansEnsemble
from colonnade.config.steps import reads_steps
from colonnade.engine.runtime import module_mode
from colonnade.features.base import FeatureType
from colonnade.features.decoding import from_log
from colonnade.features.layout import Layout
from colonnade.learners.neural.batch import TableBatch, blank_batch
from colonnade.learners.neural.feeds import Encoded, Encoders
from colonnade.learners.neural.heads import Head, check_steps
from colonnade.learners.neural.layers.levels import Anchors
from colonnade.learners.neural.layers.members import Steps, build, member_tensors
from colonnade.learners.neural.layers.steps import side_by_side
from colonnade.learners.neural.losses import Ordinal
from colonnade.learners.neural.model_type import ModelType
from colonnade.learners.neural.sequence_outputs import Generation, Tags
from colonnade.predict.blend import trend_of
from colonnade.predict.losses import deviance_power, log_ends
from colonnade.registry import lookup, register_model_type

PROBE_ROWS, FEW_LOGITS = 3, 64


@register_model_type("ecd")
class Network(ModelType):
    """Encoders, a combiner and decoders, once for each member of the ensemble."""

    has_combiner = True

    def __init__(self, config: Config, layout: Layout) -> None:
        super().__init__(config, layout)
        assert config.combiner is not None
        combiner = lookup("combiner", config.combiner["type"])
        self.members = members = (
            config.combiner["num_members"] if isinstance(combiner.cls, PlansEnsemble) else 1
        )
        self.reads_steps = reads_steps(config.combiner)
        # Each part's width is measured on a few blank rows, so no component has to declare it.
        probe = {key: x[None] for key, x in blank_batch(layout, PROBE_ROWS).inputs.items()}
        self.encoders = Encoders(layout, members)
        with torch.no_grad(), module_mode(self.encoders, training=False):
            self.input_sizes, encoded = self.encoders.widths(probe), self.encoders(probe)
        check_steps(config, layout, probe, encoded.sequences)
        self.combiner = build(
            combiner,
            config.combiner,
            members,
            input_size=encoded.flat.shape[-1],
            input_sizes=self.input_sizes,
            layout=layout,
        )
        with torch.no_grad(), module_mode(self.combiner, training=False):
            hidden = self._combine(encoded)
        outputs = {feature.name: feature for feature in layout.outputs}
        self.order = [outputs[name] for name in config.output_order()]
        self.decoders, self.heads = nn.ModuleList(), nn.ModuleList()
        self.anchors = Anchors(layout)
        answers: dict[str, Tensor | Steps] = {}
        for feature in self.order:
            head = Head(feature, members, hidden, answers)
            decoder = head.decoder(hidden, encoded.sequences, answers)
            with torch.no_grad(), module_mode(decoder, training=False):
                logits = head(decoder, hidden, encoded.sequences, answers)
            if not isinstance(logits, Generation):
                answers[feature.name] = _activate(feature, logits)
            self.heads.append(head)
            self.decoders.append(decoder)

    def _combine(self, encoded: Encoded) -> Tensor | Steps:
        if not self.reads_steps:
            return self.combiner(encoded.flat)
        vectors = zip(self.input_sizes, encoded.flat.split(list(self.input_sizes.values()), -1), strict=True)
        return self.combiner(*side_by_side([encoded.sequences.get(name, own) for name, own in vectors]))

    def member_logits(self, batch: TableBatch) -> dict[str, Any]:
        return self._logits(batch.inputs, self.members if batch.dealt else 1)

    def _logits(self, inputs: Mapping[str, Tensor], runs: int) -> dict[str, Any]:
        trends = {
            name: trend_of(torch, own, inputs).view(runs, -1, 1) for name, own in self.trends.items() if own
        }
        inputs = {key: x.view(runs, -1, *x.shape[1:]) for key, x in inputs.items()}
        encoded = self.encoders(inputs)
        hidden = self._combine(encoded)
        logits: dict[str, Any] = {}
        answers: dict[str, Tensor | Steps] = {}
        for feature, head, decoder in zip(self.order, self.heads, self.decoders, strict=True):
            own = head(decoder, hidden, encoded.sequences, answers)
            if feature.name in encoded.shortcuts:
                own = own + encoded.shortcuts[feature.name]
            if deviance_power(feature) is not None:
                own = from_log(torch, own.float(), *log_ends(feature))
            if isinstance(loss := self._loss_of[feature.name], Ordinal):
                own = loss.class_logits(own.float())
            logits[feature.name] = self.anchors(feature.name, own, inputs)
            if any(feature.name in other.output.dependencies for other in self.order):
                answers[feature.name] = _activate(feature, logits[feature.name])
        return logits | {name: logits[name] + own for name, own in trends.items()}

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """Return each output's logits, `[batch, output_size]`, or if it is stepwise, its `SequenceOutput`."""
        logits = self._logits(inputs, 1)
        return {
            each.name: logits[each.name] if each.stepwise else _pool(each, logits[each.name])
            for each in self.order
        }

    def member_tensors(self, member: int) -> list[Tensor]:
        """Return views of all that one member learns, so that its best weights can be kept apart."""
        parts = (self.encoders, self.combiner, self.heads, self.decoders)
        return [tensor for part in parts for tensor in member_tensors(part, member)]


class NoNetwork(ModelType):
    """Stands in for the network of a model whose `learners` leave it out."""

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        return {}


def _activate(feature: FeatureType, logits: Tensor | Tags) -> Tensor | Steps:
    if isinstance(logits, Tags):
        return Steps(logits.logits.softmax(-1), logits.mask)
    if feature.activation is None:
        return logits
    return logits.sigmoid() if feature.activation == "sigmoid" else logits.softmax(-1)


def _pool(feature: FeatureType, logits: Tensor) -> Tensor:
    """The logits whose activation is the mean of the members' activations."""
    if len(logits) == 1 or feature.activation is None:
        return logits.mean(0)
    if feature.activation == "sigmoid":
        sides = functional.logsigmoid(torch.stack([logits, -logits]))
        # On a few values, the running sum's one call is quicker than the several that logsumexp makes.
        true, false = sides.logcumsumexp(1)[:, -1] if logits.numel() <= FEW_LOGITS else sides.logsumexp(1)
        return true - false
    return logits.log_softmax(-1).logsumexp(0).log_softmax(-1)
