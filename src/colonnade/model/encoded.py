"""A run's tables, fitted and encoded. Runs whose configs have one `encoding_key` can share them."""

import json
from dataclasses import dataclass

from colonnade.config.resolve import Config
from colonnade.features.layout import Layout
from colonnade.model.shared_cache import SharedCache

READING = {"name", "column", "type", "preprocessing", "tied", "source"}


@dataclass(frozen=True)
class Encoded:
    layout: Layout
    training: SharedCache
    validation: SharedCache
    notices: list[str]

    def layout_for(self, config: Config) -> Layout:
        """The fitted features under that config. Calibrating them leaves these as they are."""
        layout = Layout(config)
        layout.forms = dict(self.layout.forms)
        for own, fitted in zip(layout.features, self.layout.features, strict=True):
            vars(own).update(vars(fitted) | {"spec": own.spec})
        return layout


def encoding_key(config: Config) -> str:
    """All that the encoded rows depend on, but for the tables and the seed."""
    features = [
        each.model_dump(include=READING) for each in (*config.input_features, *config.output_features)
    ]
    weights = [
        (each.loss["class_weights"], each.loss["positive_class_weight"]) for each in config.output_features
    ]
    model: list[object] = [
        config.model_type,
        config.model_options,
        config.trainer.weight_column,
        config.preprocessing,
    ]
    if config.combiner is None:  # An LLM's prompts follow its decoder, and whether it is fine-tuned.
        model += [getattr(config.trainer, "type", None), *(each.decoder for each in config.output_features)]
    return json.dumps([features, weights, model], sort_keys=True, default=str)
