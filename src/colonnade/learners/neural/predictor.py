"""A torch network behind the predictor that the pipeline calls."""

import copy
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch

from colonnade.config.config import Config
from colonnade.engine import turns
from colonnade.engine.checkpoint import save_tensors
from colonnade.engine.runtime import Runtime, module_mode
from colonnade.errors import ComponentError
from colonnade.features.layout import Layout
from colonnade.learners.neural.activations import Activations
from colonnade.learners.neural.batch import TableBatch, to_inputs, to_tensor
from colonnade.learners.neural.compression.training import with_rounded_curves
from colonnade.learners.neural.graph import to_graph
from colonnade.learners.neural.model_type import ModelType
from colonnade.learners.neural.network import NoNetwork
from colonnade.learners.neural.plan import (
    CPU_BATCH_ROWS,
    default_batch_size,
    is_slow,
    runtime_for,
    threads_for,
)
from colonnade.predict.decoder import Decoder, FloatLists
from colonnade.predict.predictor import MAX_LANES, Compute, Inputs, Logits, Predictor
from colonnade.predict.scores import Scores
from colonnade.registry import lookup


def runtime_of(compute: Compute) -> Runtime:
    """Return torch's side of the settings, for this rank."""
    return Runtime.choose(compute.device, compute.threads).within(compute.group)


def build_network(config: Config, layout: Layout) -> ModelType:
    """Return the network of a settled config and its fitted features, with random weights."""
    if not config.has_network:
        return NoNetwork(config, layout).eval()
    component = lookup("model_type", config.model_type)
    if not issubclass(component.cls, ModelType):
        raise ComponentError(f"The {component} must be a subclass of colonnade.ModelType.")
    return with_rounded_curves(component.build(config.model_options, config=config, layout=layout).eval())


@dataclass(frozen=True)
class Neural:
    """A network as the learned part of a fitted model. `Learned` says what each method is for."""

    module: ModelType

    @classmethod
    def restore(cls, config: Config, layout: Layout, weights: bytes | Path | None) -> Self:
        """Build the network, and load any weights that are given, as a safetensors file or its content."""
        with Runtime(
            torch.device("cpu")
        ).session():  # Its random start must not move the caller's generators.
            network = build_network(config, layout)
        if isinstance(weights, Path):
            network.load_state_dict(safetensors.torch.load_file(weights))
        elif weights is not None:
            network.load_state_dict(safetensors.torch.load(weights))
        return cls(network)

    def predictor(self, compute: Compute, batch_size: int | None) -> Predictor:
        return NetworkPredictor(self.module, compute, batch_size)

    def activations(
        self, compute: Compute, batch_size: int | None, layers: Sequence[str]
    ) -> tuple[Predictor, Decoder]:
        predictor = ActivationPredictor(self.module, compute, batch_size, layers)
        return predictor, FloatLists(list(predictor.activations.watched), predictor.activations.width)

    def under(self, config: Config, layout: Layout) -> "Neural":
        module = copy.copy(self.module)  # It has the same layers and hooks.
        module.config, module.layout = config, layout
        return Neural(module)

    def graph(self) -> bytes | None:
        return to_graph(self.module)

    def write_weights(self, path: Path) -> None:
        save_tensors(self.module.state_dict(), path)


class NetworkPredictor(Predictor):
    """Answers from a torch module, on any device."""

    def __init__(self, network: ModelType, compute: Compute, batch_size: int | None) -> None:
        config = network.config
        # All of a model's predictors share its module, so no call's own batch size may choose the device.
        runtime = runtime_for(network, CPU_BATCH_ROWS, runtime_of(compute), compute.device)
        with runtime.explaining_memory():
            self.network = network if network.device == runtime.device else network.to(runtime.device)
        self.batch_size = batch_size or default_batch_size(network.layout, config.trainer, runtime)
        self.is_slow = is_slow(network)
        # Built-in components keep no state and draw no random numbers, but a user's own may do both.
        self.has_plugins = bool(config.plugins())
        if runtime.threads is None:  # One core is left for reading and writing.
            runtime = replace(runtime, threads=threads_for(network, self.batch_size, runtime, spare=1))
            small_steps = config.combiner is not None and all(
                each.stacked for each in network.layout.features
            )
            if small_steps and runtime.device.type == "cpu" and not self.has_plugins:
                self.lanes = max(min(runtime.cores, MAX_LANES) // (runtime.threads or 1), 1)
        self.runtime = runtime

    def logits(self, inputs: Inputs, truths: Mapping[str, Any]) -> Logits:
        tensors, targets = to_inputs(inputs), {name: to_tensor(truth) for name, truth in truths.items()}
        batch = self.runtime.move(TableBatch(tensors, len(next(iter(tensors.values()))), targets=targets))
        with torch.inference_mode(), module_mode(self.network, training=False):
            return self._answer(batch)

    def _answer(self, batch: TableBatch) -> Logits:
        return self.network.batch_logits(batch)

    def scores(self, overall: bool = False) -> list[Scores]:
        return self.network.scores(overall)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(
            json.dumps(self.network.config.to_dict(), sort_keys=True, default=str).encode()
        )
        for _, tensor in sorted(self.network.state_dict().items()):
            if isinstance(tensor, torch.Tensor):
                digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    @contextmanager
    def session(self) -> Iterator[None]:
        # A pass that draws no random numbers needs no turn, and so runs side by side with other threads.
        applied = self.runtime.session() if self.has_plugins else self.runtime.applied()
        with applied, module_mode(self.network, training=False):
            yield

    @contextmanager
    def for_one_row(self) -> Iterator[None]:
        # Saving the random state would take longer than the prediction.
        with turns.turn() if self.has_plugins else nullcontext(), self.runtime.own_threads():
            yield

    def start_thread(self) -> None:
        torch.set_num_threads(self.runtime.threads or 1)


class ActivationPredictor(NetworkPredictor):
    """Gives the values of some layers, by their names, in place of the logits."""

    def __init__(
        self, network: ModelType, compute: Compute, batch_size: int | None, layers: Sequence[str]
    ) -> None:
        super().__init__(network, compute, batch_size)
        self.activations, self.lanes = Activations(self.network, layers), 1
        self.is_slow = False  # Activations can't be resumed, so none of their pieces is kept.

    def _answer(self, batch: TableBatch) -> Logits:
        with self.activations.listening() as recorded:
            self.network.predict_step(batch, 0)
        return self.activations.values(recorded)
