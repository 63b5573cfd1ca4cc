"""The entries of `input_features` and `output_features`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from colonnade.config.augmentation import Augmentations, resolve_augmentation
from colonnade.config.components import resolve_component, resolve_options, without_machinery
from colonnade.config.ludwig import without_ludwig_defaults
from colonnade.config.trainer import Share
from colonnade.config.validation import Section, check_keys, join, mapping, overlay, typed, validated
from colonnade.errors import ConfigError, quote
from colonnade.registry import Component, lookup

PARTS = ("preprocessing", "encoder", "decoder", "loss")
OPTIONAL = ("column", "dependencies")  # Null stands for the default.
TOKEN_LOSS = "sequence_softmax_cross_entropy"
Reduce = Literal["sum", "mean", "avg", "max", "last", "concat", "attention", "none"] | None
Goal = Literal["f1", "accuracy", "balanced_accuracy"]


class FeatureConfig(Section):
    """The keys that an input and an output share."""

    name: str = Field(min_length=1)
    type: str
    column: str = Field(default="", description="The table's column, where it is not `name`.")
    preprocessing: dict[str, Any] = Field(default_factory=dict)

    @property
    def neighbour_fill(self) -> str | None:
        """The missing-value strategy, if it is one that reads other rows."""
        strategy = self.preprocessing.get("missing_value_strategy")
        return strategy if strategy in ("ffill", "bfill") else None


class InputConfig(FeatureConfig):
    """A column that the model reads."""

    encoder: dict[str, Any] = Field(default_factory=dict)
    tied: str | None = Field(default=None, description="Another input, whose encoder this one shares.")
    monotonic: Literal["rising", "falling"] | None = Field(
        default=None, description="As this number grows, the answer never falls, or never rises."
    )
    augmentation: Augmentations = Field(default=False, description="Random changes to an image in training.")


class OutputConfig(FeatureConfig):
    """A column that the model predicts."""

    decoder: dict[str, Any] = Field(default_factory=dict)
    loss: dict[str, Any] = Field(default_factory=dict)
    metrics: list[dict[str, Any]] = Field(default_factory=list, description="Added to the type's own.")
    dependencies: list[str] = Field(default_factory=list, description="Outputs whose answers this one reads.")
    reduce_input: Reduce = Field(default="sum", description="For a combiner that gives a sequence.")
    reduce_dependencies: Reduce = "sum"
    threshold: Share | Goal | dict[Literal["precision", "recall"], Share] | None = Field(
        default=None, description="A probability, a metric to fit it for, or a floor as {precision: 0.9}."
    )
    top_k: PositiveInt | None = None
    calibration: bool | None = Field(default=None, description="Fit a temperature on held-out rows.")
    clip: tuple[float, float] | None = Field(default=None, description="Lowest and highest prediction.")
    source: str | None = Field(default=None, description="The input whose tokens a tagger tags.")


class Asked(NamedTuple):
    """The defaults that an input gets because of the decoder or the combiner that reads it.

    Args:
        encoder: Defaults for the input's `encoder`.
        preprocessing: Defaults for its `preprocessing`.
        complete: Given the chosen encoder section, the feature type and the config path, returns that section
            with whatever else the reader needs.
    """

    encoder: dict[str, Any]
    preprocessing: dict[str, Any]
    complete: Callable[[dict[str, Any], str, str], dict[str, Any]]


# Keys that only some types take. A type's `output_defaults` lists its own.
TYPE_KEYS = ("threshold", "top_k", "calibration", "clip", "source")


class LossWeights(Section):
    """The keys that every loss takes. The network applies them, so a loss needs no code for them."""

    weight: NonNegativeFloat = 1.0
    class_weights: dict[Any, NonNegativeFloat] | list[NonNegativeFloat] | Literal["balanced"] | None = None
    positive_class_weight: PositiveFloat | None = None


def check_defaults(given: Any) -> dict[str, dict[str, Any]]:
    """Check the `defaults` section, even for types that no feature has, and return it by type."""
    defaults = {}
    for name, section in mapping(given, "defaults").items():
        path = join("defaults", name)
        kind = lookup("feature_type", name, path=path)
        defaults[name] = mapping(section, path)
        check_keys(defaults[name], PARTS if kind.cls.output_defaults else PARTS[:2], path)
    return defaults


class FeatureResolver:
    """Checks the entries of features, and fills in their sections.

    The values come from the feature's type, the model's defaults, the user's `defaults` section and the entry
    itself. Each of those overrules the ones before it.
    """

    def __init__(
        self, model_defaults: Mapping[str, Any], user_defaults: Mapping[str, dict[str, Any]]
    ) -> None:
        self.model_defaults, self.user_defaults = model_defaults, user_defaults
        for name, section in user_defaults.items():
            for part, given in section.items():
                kind, path = lookup("feature_type", name), join("defaults", name)
                resolved = self._part(kind, part, {}, path, output=part in PARTS[2:])
                # Machinery keys have had their notice, and shouldn't get another for each feature.
                section[part] = {key: value for key, value in typed(given, path).items() if key in resolved}

    def input(self, given: Any, path: str, asked: Asked | None = None) -> InputConfig:
        """Return the entry of `input_features` at the config path `path`, checked and filled in."""
        section, kind = self._start(given, path, InputConfig)
        section["encoder"] = self._part(kind, "encoder", section, path, output=False, asked=asked)
        section["preprocessing"] = self._part(kind, "preprocessing", section, path, output=False, asked=asked)
        section["augmentation"] = resolve_augmentation(
            section.get("augmentation"), kind, f"{path}.augmentation"
        )
        return validated(InputConfig, section, path)

    def output(self, given: Any, path: str) -> OutputConfig:
        """Return the entry of `output_features` at the config path `path`, checked and filled in."""
        section, kind = self._start(given, path, OutputConfig)
        own = kind.cls.output_defaults
        if not own:
            raise ConfigError(f"{path}.type: a {kind.name} column can be an input, but not an output.")
        given = mapping(section.get("preprocessing"), f"{path}.preprocessing")
        section["preprocessing"] = without_ludwig_defaults(given, Section, path, f"output {kind.name}")
        for part in ("preprocessing", "decoder", "loss"):
            section[part] = self._part(kind, part, section, path, output=True)
        for key in TYPE_KEYS:
            if section.get(key) is None:
                section[key] = self.model_defaults.get(kind.name, {}).get(key, own.get(key))
            elif key not in own:
                raise ConfigError(f"{path}.{key}: a {kind.name} output has no {key}. Remove the key.")
        if "reduce_input" in own:
            section.setdefault("reduce_input", own["reduce_input"])
        extra = section.get("metrics") or []
        if not isinstance(extra, list | tuple):
            raise ConfigError(f"{path}.metrics: should be a list of metrics, but is {quote(extra)}.")
        metrics = {name: resolve_metric(name, kind.name, path) for name in own.get("metrics", ())}
        for index, metric in enumerate(extra):
            resolved = resolve_metric(metric, kind.name, f"{path}.metrics[{index}]")
            metrics[resolved["type"]] = resolved
        output = validated(OutputConfig, section | {"metrics": list(metrics.values())}, path)
        if output.clip and output.clip[0] > output.clip[1]:
            raise ConfigError(f"{path}.clip: give the lowest value first.")
        if isinstance(output.threshold, str | dict) and kind.cls.family != "binary":
            raise ConfigError(f"{path}.threshold: give a number, or remove the key to fit the best F1.")
        if isinstance(output.threshold, dict) and len(output.threshold) != 1:
            raise ConfigError(
                f"{path}.threshold: give one floor, as in {{precision: 0.9}} or {{recall: 0.9}}."
            )
        return output

    def _start(self, given: Any, path: str, schema: type[FeatureConfig]) -> tuple[dict[str, Any], Component]:
        section = without_machinery(mapping(given, path), path)
        section = {key: value for key, value in section.items() if not (key in OPTIONAL and value is None)}
        for key in ("name", "column", "tied", "source"):
            if isinstance(section.get(key), int):
                section[key] = str(section[key])
        plain = validated(schema, {key: section[key] for key in section if key not in _nested(schema)}, path)
        section["column"] = plain.column or plain.name
        return section, lookup("feature_type", plain.type, path=f"{path}.type")

    def _part(
        self,
        kind: Component,
        part: str,
        section: Mapping[str, Any],
        path: str,
        output: bool,
        asked: Asked | None = None,
    ) -> dict[str, Any]:
        path = f"{path}.{part}"
        read = mapping if part == "preprocessing" else typed
        layers = [kind.cls.output_defaults if output else kind.cls.input_defaults]
        if not (output and part == "preprocessing"):  # As in Ludwig, `defaults` preprocess inputs only.
            needed = {"encoder": asked.encoder} if asked else {}
            layers += [self.model_defaults.get(kind.name, {}), needed, self.user_defaults.get(kind.name, {})]
        sections = [read(layer.get(part), path) for layer in (*layers, section)]
        if part == "preprocessing":
            try:
                sections.insert(1, _asked_by_encoder(kind, section, overlay(*sections[1:])))
                sections.insert(1, _own_keys(kind, asked.preprocessing if asked else {}))
                options = resolve_options(kind, overlay(*sections), path)
                kind.build(options)
            except ConfigError:
                raise
            except ValueError as error:
                raise ConfigError(f"{path}: {error}") from None
            return options
        if part == "loss":
            return _loss(sections, kind, path)
        chosen = asked.complete(overlay(*sections), kind.name, path) if asked else overlay(*sections)
        return resolve_component("encoder" if part == "encoder" else "decoder", chosen, path, kind.name)


def _asked_by_encoder(kind: Component, section: Mapping[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """Return the preprocessing defaults that an input's encoder asks for.

    They come from its `preprocessing(options, chosen)`, which raises a ValueError if it can't read what the
    user has chosen.
    """
    if not (encoder := section.get("encoder")):
        return {}
    ask = getattr(lookup("encoder", encoder["type"], kind.name).cls, "preprocessing", None)
    return _own_keys(kind, ask(encoder, chosen) if callable(ask) else {})


def _own_keys(kind: Component, options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key in kind.schema.model_fields}


def _nested(schema: type[FeatureConfig]) -> set[str]:
    return schema.model_fields.keys() & {*PARTS, "metrics", "augmentation"}


def resolve_metric(given: Any, feature_type: str, path: str) -> dict[str, Any]:
    """Return a metric's name or section as a checked section with its defaults."""
    return resolve_component("metric", typed(given, path), path, feature_type)


def _loss(sections: Sequence[dict[str, Any]], kind: Component, path: str) -> dict[str, Any]:
    shared = {key: each.pop(key) for each in sections for key in LossWeights.model_fields if key in each}
    weights = validated(LossWeights, shared, path)
    if weights.class_weights is not None and kind.cls.stepwise:
        if not isinstance(weights.class_weights, dict):
            raise ConfigError(f"{path}.class_weights: name each token to weight, as in {{B-city: 2.0}}.")
    elif weights.class_weights is not None and not kind.cls.has_classes:
        raise ConfigError(f"{path}.class_weights: a {kind.name} output has no classes. Remove the key.")
    if weights.positive_class_weight is not None and (kind.name != "binary" or weights.class_weights):
        raise ConfigError(f"{path}.positive_class_weight is for a binary output without class_weights.")
    if kind.name == "binary" and isinstance(weights.class_weights, list) and len(weights.class_weights) != 2:
        raise ConfigError(f"{path}.class_weights: a binary output has two classes, so give two weights.")
    if isinstance(weights.class_weights, dict):
        weights.class_weights = {str(label): weight for label, weight in weights.class_weights.items()}
    loss = resolve_component("loss", overlay(*sections), path, kind.name, LossWeights.model_fields)
    if weights.class_weights and kind.cls.stepwise and loss["type"] != TOKEN_LOSS:
        raise ConfigError(f"{path}.class_weights: of the losses for tokens, only {TOKEN_LOSS} takes them.")
    return loss | weights.model_dump(mode="json")
