"""The `ecd` model type: encoders, a combiner and decoders."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from colonnade.config.resolve import Config
from colonnade.engine.runtime import module_mode
from colonnade.errors import ComponentError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.model.batch import TableBatch, blank_batch
from colonnade.model.encoders import Encoders
from colonnade.model.model_type import ModelType
from colonnade.nn.members import build, join, member_tensors
from colonnade.registry import lookup, register_model_type

PROBE_ROWS = 3


@register_model_type("ecd")
class Network(ModelType):
    """Encoders, a combiner and decoders, once for each member of the ensemble."""

    has_combiner = True

    def __init__(self, config: Config, layout: Layout) -> None:
        super().__init__(config, layout)
        assert config.combiner is not None
        combiner = lookup("combiner", config.combiner["type"])
        self.members = members = config.combiner["num_members"] if hasattr(combiner.cls, "plan") else 1
        # Each part's width is measured on a few blank rows, so no component has to declare it.
        probe = {key: x[None] for key, x in blank_batch(layout, PROBE_ROWS).inputs.items()}
        self.encoders = Encoders(layout, members)
        with torch.no_grad(), module_mode(self.encoders, training=False):
            self.input_sizes, encoded = self.encoders.widths(probe), self.encoders(probe).flat
        self.combiner = build(
            combiner, config.combiner, members, input_size=encoded.shape[-1], input_sizes=self.input_sizes
        )
        hidden = _probe(self.combiner, encoded)
        outputs = {feature.name: feature for feature in layout.outputs}
        self.order = [outputs[name] for name in config.output_order()]
        self.decoders = nn.ModuleList()
        for feature in self.order:
            width = hidden.shape[-1] + sum(outputs[name].output_size for name in feature.output.dependencies)
            component = lookup("decoder", feature.output.decoder["type"], feature.type)
            self.decoders.append(
                build(component, feature.output.decoder, members, input_size=width, feature=feature)
            )
            found = _probe(self.decoders[-1], torch.zeros(members, PROBE_ROWS, width)).shape[-1]
            if found != feature.output_size:
                raise ComponentError(
                    f"The {component} must give the output {quote(feature.name)} logits of shape "
                    f"[batch, {feature.output_size}] (feature.output_size), but gave [batch, {found}]."
                )

    def member_logits(self, batch: TableBatch) -> dict[str, Tensor]:
        return self._logits(batch.inputs, self.members if batch.dealt else 1)

    def _logits(self, inputs: Mapping[str, Tensor], runs: int) -> dict[str, Tensor]:
        hidden = self.combiner(
            self.encoders({key: x.view(runs, -1, *x.shape[1:]) for key, x in inputs.items()}).flat
        )
        logits: dict[str, Tensor] = {}
        answers: dict[str, Tensor] = {}
        for feature, decoder in zip(self.order, self.decoders, strict=True):
            logits[feature.name] = decoder(
                join([hidden, *(answers[name] for name in feature.output.dependencies)])
            )
            if any(feature.name in other.output.dependencies for other in self.order):
                answers[feature.name] = _activate(feature, logits[feature.name])
        return logits

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The ensemble's logits, `[batch, output_size]`, for each output."""
        logits = self._logits(inputs, 1)
        return {feature.name: _pool(feature, logits[feature.name]) for feature in self.order}

    def member_tensors(self, member: int) -> list[Tensor]:
        parts = (self.encoders, self.combiner, self.decoders)
        return [tensor for part in parts for tensor in member_tensors(part, member)]


def _probe(module: nn.Module, x: Tensor) -> Tensor:
    with torch.no_grad(), module_mode(module, training=False):
        return module(x)


def _activate(feature: FeatureType, logits: Tensor) -> Tensor:
    if feature.activation is None:
        return logits
    return logits.sigmoid() if feature.activation == "sigmoid" else logits.softmax(-1)


def _pool(feature: FeatureType, logits: Tensor) -> Tensor:
    """The logits whose activation is the mean of the members' activations."""
    if len(logits) == 1 or feature.activation is None:
        return logits.mean(0)
    if feature.activation == "sigmoid":
        return functional.logsigmoid(logits).logsumexp(0) - functional.logsigmoid(-logits).logsumexp(0)
    return logits.log_softmax(-1).logsumexp(0).log_softmax(-1)
