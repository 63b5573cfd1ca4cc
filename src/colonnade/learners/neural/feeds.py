"""Which encoder reads which columns."""

import json
import math
import typing
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from colonnade.config.features import InputConfig
from colonnade.errors import ConfigError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.learners.neural.encoders.ngrams import NgramEncoder
from colonnade.learners.neural.layers.members import Steps, build, join
from colonnade.learners.neural.layers.pretrained import Pretrained
from colonnade.learners.neural.layers.steps import masked, mean, unpadded
from colonnade.registry import Component, lookup


def _spec(feature: FeatureType) -> InputConfig:
    assert isinstance(feature.spec, InputConfig)
    return feature.spec


class Feed(nn.Module):
    """Picks one encoder's columns out of their group's `[members, batch, columns, ...]`."""

    positions: Tensor
    neutral: Tensor

    def __init__(
        self, layout: Layout, features: list[FeatureType], grouped: bool, reads_missing: bool
    ) -> None:
        super().__init__()
        self.names = [feature.name for feature in features]
        self.group, self.grouped = layout.places[self.names[0]][0], grouped
        self.embedded = f"{self.group} embedded"  # Stands in for the group, where a frozen encoder has run.
        self.whole = len(features) == len(layout.groups[self.group])
        dtype, shape = layout.forms[self.group]
        self.ragged = layout.is_ragged(self.group)
        self.fills = dtype.startswith("float") and not reads_missing and not self.ragged
        self.pixels = dtype == "uint8" and features[0].family == "image"
        self.widens = dtype.startswith("float") and not grouped and not shape
        shape = shape if self.fills else ()
        neutral = np.stack([np.broadcast_to(each.neutral if self.fills else 0, shape) for each in features])
        self.register_buffer("neutral", torch.tensor(neutral, dtype=torch.float32), persistent=False)
        self.register_buffer(
            "positions", torch.tensor([layout.places[name][1] for name in self.names]), persistent=False
        )

    def pick(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        """Return the encoder's arguments. A ragged column is padded with zeros, and its mask follows it."""
        x = inputs[self.group]
        if self.ragged:
            return unpadded(x.squeeze(2), 3)
        if not self.whole:
            x = x.index_select(2, self.positions)
        if self.pixels:
            x = x / 255
        if self.fills:
            x = torch.where(x.isnan(), self.neutral, x)
        return (x if self.grouped or self.widens else x.squeeze(2),)


class Encoded(NamedTuple):
    """What the encoders make of a batch, for the combiner and the decoders."""

    flat: Tensor  # All inputs side by side, `[members, batch, width]`. A sequence counts by its mean.
    sequences: dict[str, Steps]  # Of the inputs whose encoders give one, with zeros at the padding.
    shortcuts: dict[str, Tensor]  # By output, what the encoders add straight to its logits.


class Encoders(nn.Module):
    """Runs each input's encoder."""

    def __init__(self, layout: Layout, members: int) -> None:
        super().__init__()
        self.parts, self.feeds = nn.ModuleList(), nn.ModuleList()
        self.calls: list[tuple[Feed, nn.Module]] = []
        for features, followers in _encoder_groups(layout):
            spec = _spec(features[0])
            component = lookup("encoder", spec.encoder["type"], spec.type)
            _check_reads(component, features[0])
            size = abs(math.prod(layout.forms[layout.places[spec.name][0]][1]))  # Of a cell, or of a step.
            encoder = build(
                component,
                spec.encoder,
                members,
                feature=features[0],
                features=features,
                input_size=size,
                layout=layout,
            )
            self.parts.append(encoder)
            grouped, reads_missing = (
                "features" in component.parameters,
                getattr(component.cls, "reads_missing", False),
            )
            for columns in [features, *([follower] for follower in followers)]:
                feed = Feed(layout, columns, grouped, reads_missing)
                self.feeds.append(feed)
                self.calls.append((feed, encoder))

    def forward(self, inputs: Mapping[str, Tensor]) -> Encoded:
        vectors, sequences = [], {}
        shortcuts: dict[str, Tensor] = {}
        for feed, encoder in self.calls:
            if isinstance(encoder, Pretrained) and feed.embedded in inputs:
                output = encoder.finish(*unpadded(inputs[feed.embedded].squeeze(2), 3))
            else:
                output = encoder(*feed.pick(inputs))
            if isinstance(output, tuple):
                steps = sequences[feed.names[0]] = Steps(masked(*output), output[1])
                output = mean(*steps)
            if isinstance(encoder, NgramEncoder):
                shortcuts |= {
                    name: own + shortcuts.get(name, 0) for name, own in encoder.shortcut(output).items()
                }
            vectors.append(output)
        return Encoded(join(vectors), sequences, shortcuts)

    def widths(self, inputs: Mapping[str, Tensor]) -> dict[str, int]:
        """Run the encoders on some rows, and return each input's width, in the order of `Encoded.flat`."""
        widths: dict[str, int] = {}
        for feed, encoder in self.calls:
            if isinstance(encoder, Pretrained):  # Running one takes up to seconds.
                widths[feed.names[0]] = encoder.width
                continue
            output = encoder(*feed.pick(inputs))
            total = (output[0] if isinstance(output, tuple) else output).shape[-1]
            own = getattr(encoder, "widths", None) if len(feed.names) > 1 else None
            widths |= own or dict.fromkeys(feed.names, total // len(feed.names))
        return widths


def _check_reads(component: Component, feature: FeatureType) -> None:
    """Refuse a built-in encoder that needs statistics which a user's own feature type doesn't keep."""
    argument = component.parameters.get("features")
    for needed in typing.get_args(argument.annotation) if argument and component.built_in else ():
        if isinstance(needed, type) and not isinstance(feature, needed):
            raise ConfigError(
                f"The {component} can't read the input {quote(feature.name)}, since it needs statistics that "
                f"the type {quote(feature.type)} doesn't keep. Use passthrough, or an encoder of your own."
            )


def _encoder_groups(layout: Layout) -> Iterator[tuple[list[FeatureType], list[FeatureType]]]:
    """The columns that one encoder takes in one call, and the tied columns that reuse it."""
    followers: dict[str, list[FeatureType]] = {}
    for feature in layout.inputs:
        if (leader := _spec(feature).tied) is not None:
            followers.setdefault(leader, []).append(feature)
    groups: dict[tuple[str, ...], list[FeatureType]] = {}
    for feature in layout.inputs:
        spec = _spec(feature)
        if spec.tied is None:
            grouped = "features" in lookup("encoder", spec.encoder["type"], spec.type).parameters
            shared = (layout.places[spec.name][0], json.dumps(spec.encoder, sort_keys=True))
            groups.setdefault(shared if grouped and spec.name not in followers else (spec.name,), []).append(
                feature
            )
    return ((features, followers.get(features[0].name, [])) for features in groups.values())
