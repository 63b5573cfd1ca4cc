"""A declared model as the subject of an export."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from colonnade.engine.callbacks import Callback
from colonnade.engine.task import Task
from colonnade.engine.trainer import Trainer
from colonnade.errors import ConfigError, quote
from colonnade.export import portable
from colonnade.export.columns import ANSWERS, ColumnsModule, Unscaled
from colonnade.export.failures import ExportError
from colonnade.export.learned import BlendModule
from colonnade.export.probes import probes
from colonnade.export.subject import SEED, Port, Subject
from colonnade.features.windows import windowed
from colonnade.learners.neural.loaders import TrainingBatches, hold_out
from colonnade.learners.neural.model_type import ModelType
from colonnade.learners.neural.network import Network
from colonnade.learners.neural.predictor import NetworkPredictor
from colonnade.model import Model
from colonnade.predict import recipe
from colonnade.predict.blend import BlendPredictor
from colonnade.predict.decoder import Predictions
from colonnade.predict.pipeline import Pipeline
from colonnade.predict.predictor import Compute, Predictor
from colonnade.predict.results import run_table
from colonnade.predict.scores import Score, main_scores
from colonnade.tables.cache import Cache
from colonnade.tables.open import open_source
from colonnade.tables.options import read_options
from colonnade.tables.source import Source
from colonnade.training.encoding import TrainingRows
from colonnade.version import __version__

TUNING_RATE = 0.1  # Fine-tuning's learning rate, as a share of the one that the model was trained at.


class Declared(Subject):
    """A `colonnade.Model`, which a config declared, made ready for export.

    `data` is the table that the export is checked on, `training_set` is the one that `fit` reads, and
    `reading` overrules how their files are read.
    """

    module: ColumnsModule
    task: ModelType

    def __init__(
        self, model: Model, data: Any, training_set: Any = None, reading: Mapping[str, Any] | None = None
    ) -> None:
        _check_outputs(network := model.fitted.learned.module)
        self.blend = model.fitted.blend
        self.blend_module = BlendModule(self.blend) if self.blend else None
        self.network, self.compute = portable.copied(network), Compute("cpu", torch.get_num_threads())
        self.source = self._open(data, reading or {})
        self.training_source = None if training_set is None else self._open(training_set, reading or {})
        self.probes = list(probes(self._pipeline(self.network)))
        self._copy_model()
        layout = self.network.layout
        self.inputs, examples = [], []
        for feature, (name, array) in zip(layout.inputs, self.probes[0].arrays.items(), strict=True):
            shape, example = (None, *array.shape[1:]), array[np.arange(3) % len(array)]
            if layout.is_ragged(layout.places[feature.name][0]):
                shape = (None, None, *array.shape[2:])
                example = example[:, np.arange(max(example.shape[1], 5)) % example.shape[1]]
            self.inputs.append(Port(name, array.dtype.name, shape))
            examples.append(torch.from_numpy(np.ascontiguousarray(example)))
        self.example = tuple(examples)
        self.outputs = [_port(*each) for each in zip(layout.outputs, self.module.answers, strict=True)]
        outputs: list[tuple[Port, Any]] = list(zip(self.outputs, layout.outputs, strict=True))
        self.metadata = {
            "format_version": recipe.FORMAT_VERSION,
            "colonnade_version": __version__,
            "series_column": self.network.config.preprocessing.series_column,
            "time_column": self.network.config.preprocessing.time,
            "inputs": [
                port.entry() | recipe.describe(feature)
                for port, feature in zip(self.inputs, layout.inputs, strict=True)
            ],
            "outputs": [port.entry() | _meaning(feature) for port, feature in outputs],
        }

    def _open(self, data: Any, reading: Mapping[str, Any]) -> Source:
        columns = [feature.spec.column for feature in self.network.layout.features]
        return windowed(open_source(data, read_options(reading), columns), self.network.config)

    def _copy_model(self) -> None:
        self.task = portable.trainable(self.network)
        self.module = ColumnsModule(portable.plain(self.task), self.blend_module).eval()

    def parts(self) -> dict[str, nn.Module]:
        network, config = self.module.network, self.network.config
        parts: dict[str, nn.Module] = {}
        if isinstance(network, Network) and config.combiner:
            encoders = {spec.name: spec.encoder["type"] for spec in config.input_features}
            for feed, encoder in reversed(network.encoders.calls):  # A tied encoder ends up with its owner.
                parts = {name: each for name, each in parts.items() if each is not encoder}
                parts[f"encoder {quote(encoders[feed.names[0]])} of the input {quote(feed.names[0])}"] = (
                    encoder
                )
            parts[f"combiner {quote(config.combiner['type'])}"] = network.combiner
            for feature, decoder in zip(network.order, network.decoders, strict=True):
                kind = feature.output.decoder["type"]
                parts[f"decoder {quote(kind)} of the output {quote(feature.name)}"] = decoder
        return parts | {f"model type {quote(config.model_type)}": network or self.module}

    def fit(self, task: Task, callbacks: Sequence[Callback], epochs: int) -> None:
        if self.training_source is None:
            raise ConfigError("Fine-tuning needs rows to train on. Give a training_set (--training_set).")
        config, layout, own = self.network.config, self.task.layout, self.network.config.trainer
        schedule = own.learning_rate_scheduler.model_copy(update={"decay": "cosine", "decay_steps": None})
        tuning = {
            "learning_rate": float(own.learning_rate) * TUNING_RATE,
            "learning_rate_scheduler": schedule,
        }
        self.task.config = replace(config, trainer=own.model_copy(update=tuning))
        self.task.trends = self.blend.trends if self.blend else {}
        with ExitStack() as stack:
            stack.callback(setattr, self.task, "trends", {})
            rows = TrainingRows(self.training_source, config, layout, self.compute)
            cache = rows.encode(stack.enter_context(Cache()), training=True)
            size, folds = int(own.batch_size), hold_out(0, self.task.members, SEED)
            batches = TrainingBatches(cache, None, folds, size, size, True, SEED, cache.ragged)
            Trainer(
                max_epochs=epochs,
                device="cpu",
                workers=1,
                seed=SEED,
                clip_global_norm=own.gradient_clipping.clipglobalnorm,
                callbacks=callbacks,
                progress=False,
            ).fit(task, batches)

    def scores(self) -> dict[str, Score]:
        outputs = self.task.layout.outputs
        if not all(self.source.find(feature.spec.column) for feature in outputs):
            return {}
        return main_scores(outputs, run_table(self._pipeline(self.task, truths=True)).statistics or {})

    def _pipeline(self, network: ModelType, truths: bool = False) -> Pipeline:
        predictor: Predictor = NetworkPredictor(network, self.compute, None)
        layout = network.layout
        if self.blend:
            predictor = BlendPredictor(
                self.blend, predictor if self.blend.uses_network else None, layout, self.compute, None
            )
        return Pipeline(layout, predictor, Predictions(layout), self.compute, self.source, truths=truths)


def _check_outputs(network: ModelType) -> None:
    for feature in network.layout.outputs:
        if feature.type == "number" and feature.output_size > 1:
            raise ExportError(
                f"The output {quote(feature.name)} has several quantiles, and an export holds one value for "
                "a number. Give each quantile an output of its own, or use `colonnade serve`."
            )
        generates = feature.stepwise and (feature.output.source is None or type(network) is not Network)
        if generates or type(feature) not in ANSWERS:
            raise ExportError(
                f"The {feature.type} output {quote(feature.name)}, with the decoder "
                f"{quote(feature.output.decoder['type'])}, can't be exported. Outputs of the types binary, "
                "category, number, set, vector and timeseries can, and so can a sequence's tagger. Use "
                "`colonnade serve` for this model."
            )


def _port(feature: Any, answer: nn.Module) -> Port:
    if not isinstance(answer, Unscaled):
        rows = (None, None) if feature.stepwise else (None,)
        return Port(f"{feature.name}_probabilities", "float32", (*rows, len(feature.labels)), 1.0)
    shape = (None,) if answer.single else (None, feature.output_size)
    return Port(f"{feature.name}_predictions", "float32", shape, float(np.max(answer.scale.spread)))


def _meaning(feature: Any) -> dict[str, Any]:
    entry = {"feature": feature.name, "type": feature.type}
    if not (feature.has_classes or feature.stepwise):
        return entry
    labels = feature.labels.to_pylist()
    entry["classes"] = labels if isinstance(labels[0], str | int | float) else feature.classes
    if feature.type == "binary":
        entry |= {"positive_class": entry["classes"][1], "threshold": feature.threshold}
    if feature.type == "set":
        entry["thresholds"] = feature.thresholds
    return entry
