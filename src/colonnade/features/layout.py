"""A model's features, and how their arrays are grouped."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from colonnade.config.config import Config
from colonnade.config.features import FeatureConfig
from colonnade.config.protocols import own_sections
from colonnade.errors import ComponentError, quote
from colonnade.features.base import FORMAT_VERSION, FeatureType
from colonnade.features.notes import Notes
from colonnade.registry import lookup
from colonnade.system.group import Group
from colonnade.tables.ragged import ANY_LENGTH, Array, Ragged

JOINT = "joint"  # The one group of inputs that are encoded together.


def build_feature(spec: FeatureConfig) -> FeatureType:
    """Return the unfitted feature for one entry of a config's `input_features` or `output_features`."""
    feature: FeatureType = lookup("feature_type", spec.type).build(spec.preprocessing)
    feature.spec, feature.name, feature.type = spec, spec.name, spec.type
    return feature


def encode_column(feature: FeatureType, cells: Any, notes: Notes) -> Array:
    """Return what the feature encodes its cells to, with floats as float32, once its shape is checked."""
    encoded = feature.encode(cells, notes)
    if not isinstance(encoded, np.ndarray | Ragged) or encoded.shape[:1] != (len(cells),):
        raise ComponentError(
            f"The feature type {quote(feature.type)} must encode {len(cells)} cells as a numpy "
            f"array of shape [{len(cells)}, ...], but gave {getattr(encoded, 'shape', type(encoded))}."
        )
    if encoded.dtype != np.float64:
        return encoded
    if isinstance(encoded, Ragged):
        return encoded.with_values(encoded.values.astype(np.float32))
    return encoded.astype(np.float32)


class Joint(Protocol):
    """Encodes all inputs together, as an LLM's prompt does."""

    # Columns that only training reads, such as rejected answers. A batch has their truths among its targets.
    extras: list[FeatureType]

    def fit(self, batches: Iterable[tuple[dict[str, Any], Any]], group: Group) -> None:
        """Learn from whole training rows, if need be: each batch's cells, and a mask of those that count."""

    def go_on_from(self, earlier: Any) -> None:
        """Before `fit`, keep what must outlast a warm start from another of its kind."""

    def adopt(self, fitted: Any) -> None:
        """Take over what another of its kind has learned or loaded."""

    def encode(self, cells: Mapping[str, Any], notes: Mapping[str, Notes]) -> dict[str, Array]:
        """Return a batch's arrays by group, from each input's cells and the notes that count its odd ones."""

    def check(self, truth: Any, inputs: Mapping[str, Array], notes: Notes) -> None:
        """Count the truths that don't fit beside their inputs."""

    def state(self) -> dict[str, Any]:
        """Return what is saved with the model, as JSON values."""

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore what `state` returned."""


class Layout:
    """A model's features, and the groups in which their arrays travel.

    Inputs of a `stacked` type share one array of `[rows, columns, ...]`, so a wide table costs few calls. Any
    other input is a group by itself.

    Args:
        inputs: The input features, in the config's order.
        outputs: The output features, in the config's order.
        joint: What encodes all the inputs together, for a model type that does that.
    """

    def __init__(
        self, inputs: list[FeatureType], outputs: list[FeatureType], joint: Joint | None = None
    ) -> None:
        self.inputs, self.outputs, self.joint = inputs, outputs, joint
        self.groups: dict[str, list[FeatureType]] = {}
        self.places: dict[str, tuple[str, int]] = {}  # Each input's group, and its column there.
        # A cell's dtype and shape, once rows are encoded. A ragged one's shape starts with ANY_LENGTH.
        self.forms: dict[str, tuple[str, tuple[int, ...]]] = {}
        if self.joint:
            self.forms[JOINT] = "int32", (ANY_LENGTH,)
        # By input, what rebuilds its pretrained encoder without the model that it came from.
        self.architectures: dict[str, dict[str, Any]] = {}
        for position, feature in enumerate(self.inputs):
            key = feature.type if feature.stacked else f"{feature.type} {position}"
            key = JOINT if self.joint else key
            group = self.groups.setdefault(key, [])
            self.places[feature.name] = key, len(group)
            group.append(feature)

    @classmethod
    def of(cls, config: Config, format_version: int = FORMAT_VERSION) -> "Layout":
        """Return a config's features, which are still to be fitted or loaded."""
        # A model type with a combiner has the usual features, and looking it up would import torch.
        if config.combiner is None and (own := own_sections(config.model_type)):
            layout = cls(*own.arrange(config))
        else:
            inputs, outputs = config.input_features, config.output_features
            layout = cls(list(map(build_feature, inputs)), list(map(build_feature, outputs)))
        for feature in layout.features:
            feature.format_version = format_version
        return layout

    def go_on_from(self, earlier: "Layout") -> None:
        """Let the joint keep what it must of the model that a warm start begins with."""
        if self.joint and earlier.joint:
            self.joint.go_on_from(earlier.joint)

    def under(self, config: Config) -> "Layout":
        """Return these fitted features under another config. Calibrating those leaves these as they are."""
        layout = Layout.of(config)
        layout.forms = dict(self.forms)
        for own, fitted in zip(layout.features, self.features, strict=True):
            vars(own).update(vars(fitted) | {"spec": own.spec})
        if layout.joint:
            layout.joint.adopt(self.joint)
            layout.architectures = dict(self.architectures)
        return layout

    def encode(self, cells: Mapping[str, Any], notes: Mapping[str, Notes]) -> dict[str, Array]:
        """Return a batch's arrays by group, from each input's cells and the notes that count its odd ones."""
        if self.joint:
            return self.joint.encode(cells, notes)
        arrays: dict[str, Array] = {}
        for key, features in self.groups.items():
            encoded = [encode_column(each, cells[each.name], notes[each.name]) for each in features]
            if isinstance(encoded[0], Ragged):  # Such a type is never stacked.
                arrays[key] = encoded[0]
            elif len(encoded) == 1:
                arrays[key] = np.require(encoded[0], requirements=["C", "W"])[:, None]
            else:
                arrays[key] = np.stack(encoded, axis=1)
        return arrays

    @property
    def features(self) -> list[FeatureType]:
        return self.inputs + self.outputs

    @property
    def extras(self) -> list[FeatureType]:
        """The columns that training reads beside the features."""
        return self.joint.extras if self.joint else []

    def is_ragged(self, group: str) -> bool:
        """Return whether the rows of this group differ in length."""
        return self.forms[group][1][:1] == (ANY_LENGTH,)

    def measure(self, inputs: Mapping[str, Array]) -> None:
        """Record the dtype and the shape of each group's cells in `forms`, from a batch of encoded inputs."""
        self.forms = {
            key: (array.dtype.name, array.shape[1 if isinstance(array, Ragged) else 2 :])
            for key, array in inputs.items()
        }

    def rows_within(self, size: int) -> int:
        """Return how many encoded rows fit in about that many bytes."""
        return max(size // sum(feature.cell_bytes for feature in self.features), 1)

    def state(self) -> dict[str, Any]:
        """Return what is saved of the fitted features, as JSON values."""
        features = [
            {"name": each.name, "convention": each.convention, "state": each.state()}
            for each in self.features
        ]
        state = {"features": features, "forms": self.forms, "architectures": self.architectures}
        return state | ({JOINT: self.joint.state()} if self.joint else {})

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore the fitted features from what `state` returned."""
        self.forms = {key: (dtype, tuple(shape)) for key, (dtype, shape) in state["forms"].items()}
        self.architectures = state.get("architectures", {})
        for feature, saved in zip(self.features, state["features"], strict=True):
            feature.convention = saved["convention"]
            feature.load_state(saved["state"])
        if self.joint:
            self.joint.load_state(state[JOINT])
