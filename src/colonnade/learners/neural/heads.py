"""What each output's decoder is given."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from colonnade.config.config import Config
from colonnade.config.steps import reads_steps
from colonnade.errors import ComponentError, ConfigError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.learners.neural.layers.members import Copies, Steps, build, join
from colonnade.learners.neural.layers.steps import Reduce, masked, side_by_side
from colonnade.learners.neural.sequence_outputs import Generation, Tags
from colonnade.registry import lookup

Value = Tensor | Steps
COMBINED = "combined"  # A generator's name for the steps of a combiner that gives some.


def _reduction(value: Value, kind: Any, members: int) -> nn.Module:
    if not isinstance(value, Steps):
        return nn.Identity()
    return Reduce("mean" if kind in (None, "none") else kind, value.values.shape[-1], members)


class Head(nn.Module):
    """Joins the combiner's vector and the answers that the output depends on, and calls its decoder."""

    def __init__(
        self, feature: FeatureType, members: int, hidden: Value, answers: Mapping[str, Value]
    ) -> None:
        super().__init__()
        self.feature, self.members, output = feature, members, feature.output
        self.component = lookup("decoder", output.decoder["type"], feature.type)
        self.reductions = nn.ModuleList(
            [
                _reduction(hidden, output.reduce_input, members),
                *(
                    _reduction(answers[name], output.reduce_dependencies, members)
                    for name in output.dependencies
                ),
            ]
        )

    def _given(
        self, hidden: Value, sequences: dict[str, Steps], answers: Mapping[str, Value]
    ) -> tuple[Value, dict[str, Steps]]:
        output = self.feature.output
        values = zip(self.reductions, (hidden, *(answers[name] for name in output.dependencies)), strict=True)
        x = join([reduce(*own) if isinstance(own, Steps) else own for reduce, own in values])
        if output.source is not None:
            steps = sequences[output.source]
            if isinstance(hidden, Steps):  # Its steps go on for as long as any input's do.
                steps = Steps(hidden.values[:, :, : steps.mask.shape[2]], steps.mask)
            return side_by_side([steps, x]), {}
        if isinstance(hidden, Steps):
            return x, {COMBINED: Steps(masked(*hidden), hidden.mask)}
        return x, sequences

    def decoder(self, hidden: Value, sequences: dict[str, Steps], answers: Mapping[str, Value]) -> nn.Module:
        """Build the output's decoder, sized by examples of what it will be given.

        `hidden` is the combiner's output, `sequences` the encoders' steps, and `answers` the earlier outputs'
        answers.
        """
        if self.feature.stepwise and "members" in self.component.parameters:
            raise ComponentError(
                f"The {self.component} writes tokens, so it can't take `members`. Remove it."
            )
        with torch.no_grad():
            x, steps = self._given(hidden, sequences, answers)
        return build(
            self.component,
            self.feature.output.decoder,
            self.members,
            input_size=(x.values if isinstance(x, Steps) else x).shape[-1],
            input_sizes={name: own.values.shape[-1] for name, own in steps.items()},
            feature=self.feature,
        )

    def forward(
        self, decoder: nn.Module, hidden: Value, sequences: dict[str, Steps], answers: Mapping[str, Value]
    ) -> Tensor | Tags | Generation:
        feature: Any = self.feature
        x, steps = self._given(hidden, sequences, answers)
        if isinstance(x, Steps):
            logits = decoder(*x)
            if isinstance(logits, Steps) and logits.values.shape[-1] == feature.output_size:
                return Tags(*logits)
            raise self._misshapen(logits.values if isinstance(logits, Steps) else logits, "batch, length")
        if feature.stepwise:
            assert isinstance(decoder, Copies)
            return Generation.start(decoder, x, steps, feature.output_size, feature.vocabulary.limit)
        logits = decoder(x)
        if logits.shape[-1] != feature.output_size:
            raise self._misshapen(logits, "batch")
        return logits

    def _misshapen(self, logits: Tensor, wanted: str) -> ComponentError:
        found = "batch" if logits.ndim == 3 else "batch, length"
        return ComponentError(
            f"The {self.component} must give the output {quote(self.feature.name)} logits of shape "
            f"[{wanted}, {self.feature.output_size}] (feature.output_size), "
            f"but gave [{found}, {logits.shape[-1]}]."
        )


def check_steps(
    config: Config, layout: Layout, probe: Mapping[str, Tensor], sequences: dict[str, Steps]
) -> None:
    """Raise unless the encoders give the steps that taggers and the combiner read.

    `sequences` is what they gave for `probe`, a batch with no padding.
    """
    for output in config.output_features:
        if output.source is not None:
            steps, tokens = sequences.get(output.source), probe[layout.places[output.source][0]]
            if steps is None or steps.mask.shape[2] != tokens.shape[3] or not steps.mask.all():
                raise ConfigError(
                    f"The tagger of {quote(output.name)} needs one vector for each token of "
                    f"{quote(output.source)}, which that input's encoder doesn't give. Remove its `encoder`, "
                    "or choose one that keeps every step, with no strides or pooling."
                )
    if config.combiner and reads_steps(config.combiner):
        main = config.combiner.get("main_sequence_feature")
        if not sequences or (main is not None and main not in sequences):
            raise ConfigError(
                f"The combiner {quote(config.combiner['type'])} needs {quote(main) if main else 'an input'} "
                "to be a sequence, text, timeseries or audio whose encoder has reduce_output: null."
            )
