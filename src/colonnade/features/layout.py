"""A model's features, and how their arrays are grouped."""

from collections.abc import Mapping
from typing import Any, Protocol

from colonnade.config.features import FeatureConfig
from colonnade.config.resolve import Config
from colonnade.data.ragged import ANY_LENGTH, Array, Ragged
from colonnade.features.base import FORMAT_VERSION, FeatureType
from colonnade.features.notes import Notes
from colonnade.registry import lookup

JOINT = "joint"  # The one group of inputs that are encoded together.


def build_feature(spec: FeatureConfig) -> FeatureType:
    feature: FeatureType = lookup("feature_type", spec.type).build(spec.preprocessing)
    feature.spec, feature.name, feature.type = spec, spec.name, spec.type
    return feature


class Joint(Protocol):
    """Encodes all inputs together, as a prompt does."""

    def encode(self, cells: Mapping[str, Any], notes: Mapping[str, Notes]) -> dict[str, Array]: ...

    def check(self, truth: Any, inputs: Mapping[str, Array], notes: Notes) -> None:
        """Count the truths that don't fit beside their inputs."""

    def state(self) -> dict[str, Any]: ...

    def load_state(self, state: dict[str, Any]) -> None: ...


class Layout:
    """Inputs of one type travel as one array of `[rows, columns, ...]`, so a wide table costs few calls."""

    def __init__(self, config: Config, format_version: int = FORMAT_VERSION) -> None:
        self.inputs: list[FeatureType]
        self.outputs: list[FeatureType]
        self.joint: Joint | None = None
        if own := getattr(lookup("model_type", config.model_type).cls, "_sections", None):
            self.inputs, self.outputs, self.joint = own.arrange(config)
        else:
            self.inputs = [build_feature(spec) for spec in config.input_features]
            self.outputs = [build_feature(spec) for spec in config.output_features]
        for feature in self.features:
            feature.format_version = format_version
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

    @property
    def features(self) -> list[FeatureType]:
        return self.inputs + self.outputs

    def is_ragged(self, group: str) -> bool:
        return self.forms[group][1][:1] == (ANY_LENGTH,)

    def measure(self, inputs: Mapping[str, Array]) -> None:
        self.forms = {
            key: (array.dtype.name, array.shape[1 if isinstance(array, Ragged) else 2 :])
            for key, array in inputs.items()
        }

    def rows_within(self, size: int) -> int:
        """How many encoded rows fit in about that many bytes."""
        return max(size // sum(feature.cell_bytes for feature in self.features), 1)

    def state(self) -> dict[str, Any]:
        features = [
            {"name": each.name, "convention": each.convention, "state": each.state()}
            for each in self.features
        ]
        state = {"features": features, "forms": self.forms, "architectures": self.architectures}
        return state | ({JOINT: self.joint.state()} if self.joint else {})

    def load_state(self, state: dict[str, Any]) -> None:
        self.forms = {key: (dtype, tuple(shape)) for key, (dtype, shape) in state["forms"].items()}
        self.architectures = state.get("architectures", {})
        for feature, saved in zip(self.features, state["features"], strict=True):
            feature.convention = saved["convention"]
            feature.load_state(saved["state"])
        if self.joint:
            self.joint.load_state(state[JOINT])
