"""A fitted model: all that training produces, and all that prediction needs."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from safetensors import SafetensorError

from colonnade.config.config import Config
from colonnade.errors import ConfigError, ModelError, require_torch
from colonnade.features.layout import Layout
from colonnade.predict.blend import Blend, BlendPredictor
from colonnade.predict.decoder import Decoder, Predictions
from colonnade.predict.graph import Graph, GraphPredictor
from colonnade.predict.pipeline import Pipeline
from colonnade.predict.predictor import Compute, Predictor, check_count
from colonnade.predict.thresholds import Threshold, overruled
from colonnade.tables.source import Source

_building = threading.RLock()  # Threads that share a model must end up with one network and one graph.


@dataclass(frozen=True)
class PredictOptions:
    """What a pipeline is to read and give. `Model.predict` documents the first four."""

    keep: Sequence[str] = ()
    logits: bool = False
    interval: float | None = None
    batch_size: int | None = None
    truths: bool = False  # Whether to read the outputs' columns too, for scoring.
    layers: Sequence[str] | None = None  # Give these layers' activations in place of the predictions.
    group: str | None = None  # This and `by` are as for `Model.evaluate`.
    by: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)


class Learned(Protocol):
    """What a learner has learned, in the form in which it can train on. For a network, that takes torch."""

    @property
    def module(self) -> Any:
        """The torch module."""

    def predictor(self, compute: Compute, batch_size: int | None) -> Predictor:
        """Return a predictor that runs it as it is."""

    def activations(
        self, compute: Compute, batch_size: int | None, layers: Sequence[str]
    ) -> tuple[Predictor, Decoder]:
        """Return a predictor and a decoder that give the named layers' values."""

    def under(self, config: Config, layout: Layout) -> "Learned":
        """Return the same weights with another config and features, which differ only in how they decide."""

    def graph(self) -> bytes | None:
        """Return it as an ONNX graph, or None if one of its parts has no such form."""

    def write_weights(self, path: Path) -> None:
        """Write a safetensors file."""


def restore(config: Config, layout: Layout, weights: bytes | Path | None, purpose: str) -> Learned:
    """Build a model's network and give it its weights. `purpose` says what needs torch, if it is missing."""
    require_torch(purpose)
    from colonnade.learners.neural.predictor import Neural  # The one way from this side to torch.

    return Neural.restore(config, layout, weights)


@dataclass(eq=False)
class FittedModel:
    """A config, fitted features and a predictor. One that has a graph loads and predicts without torch."""

    config: Config  # With every "auto" settled.
    layout: Layout
    requested: dict[str, Any]  # The config before training settled it.
    profile: dict[str, Any] | None = None  # Of the training rows, if there were any and the format kept it.
    plugins: list[dict[str, str]] = field(default_factory=list)  # The kind, name and module of each.
    run: dict[str, str] = field(default_factory=dict)  # What identifies the run that trained it.
    blend: Blend | None = None  # Where the network isn't the only learner.
    # A model has its learned part, or else its graph and the saved weights to build that part from.
    _learned: Learned | None = None
    _graph: Graph | None = None
    _weights: bytes | None = None
    _graph_is_tried: bool = False
    _may_change: bool = False

    @property
    def learned(self) -> Learned:
        """The network, which is built on first use. Whoever means to change it calls `let_change` first."""
        with _building:
            if self._learned is None:
                purpose = "Using the model's torch network"
                try:
                    self._learned = restore(self.config, self.layout, self._weights, purpose)
                except SafetensorError as error:
                    raise ModelError(f"The model's weights are damaged: {error}.") from error
                self._weights = None
        return self._learned

    def with_threshold(self, threshold: Threshold) -> "FittedModel":
        """Return a model that shares these weights, and decides by other thresholds. None keeps its own."""
        if threshold is None:
            return self
        config, layout = overruled(self.config, self.layout, threshold)
        with _building:
            learned = self._learned and self._learned.under(config, layout)
            return replace(self, config=config, layout=layout, _learned=learned)

    def let_change(self) -> None:
        """Predict through the network from now on, since a graph would miss new weights or hooks."""
        self.learned  # noqa: B018 - it fails here, and not at the next prediction, if there is no torch
        self._may_change, self._graph = True, None

    def graph(self) -> Graph | None:
        """Return the graph that gives the network's present answers, or None if there can't be one."""
        with _building:
            if self._graph is None and (self._may_change or not self._graph_is_tried):
                content, self._graph_is_tried = self.learned.graph(), True
                self._graph = None if content is None else Graph(content)
            graph, self._graph = self._graph, None if self._may_change else self._graph
        return graph

    def write_weights(self, path: Path) -> None:
        """Write the weights that further training, activations and exports start from."""
        if (weights := self._weights) is None:
            self.learned.write_weights(path)
        else:
            path.write_bytes(weights)

    def predictor(self, compute: Compute, batch_size: int | None = None) -> Predictor:
        """Return what gives the model's logits."""
        if self.blend is None:
            return self._network_predictor(compute, batch_size)
        network = self._network_predictor(compute, batch_size) if self.blend.uses_network else None
        return BlendPredictor(self.blend, network, self.layout, compute, batch_size)

    def _network_predictor(self, compute: Compute, batch_size: int | None) -> Predictor:
        """Return the graph's predictor if there is a graph and the device allows it, else torch's."""
        if compute.allows_cpu and not self._may_change and (graph := self.graph()):
            asked = self.config.trainer.eval_batch_size
            predictor = GraphPredictor(
                graph, self.layout, compute, batch_size or (asked if isinstance(asked, int) else None)
            )
            if self.plugins:  # A feature type of a user's own may keep state.
                predictor.lanes = 1
            return predictor
        return self.learned.predictor(compute, batch_size)

    def pipeline(
        self, compute: Compute, source: Source | None = None, options: PredictOptions | None = None
    ) -> Pipeline:
        """Bind the model to a table, or with no source, to single rows."""
        options = options or PredictOptions()
        decoder: Decoder
        if options.layers is None:
            decoder = Predictions(self.layout, options.logits, options.interval)
            predictor = self.predictor(compute, options.batch_size)
        elif not self.config.has_network:
            raise ConfigError(
                "This model has no network, and so no activations. Add network to its learners."
            )
        else:
            predictor, decoder = self.learned.activations(compute, options.batch_size, options.layers)
        trained, group = self.config.preprocessing.group, options.group
        if group is None and options.truths and trained and source is not None:
            group = source.find(trained)
        return Pipeline(
            self.layout, predictor, decoder, compute, source, options.keep, options.truths, group, options.by
        )
