"""Looking inside a network: its layers by name, and temporary hooks that copy what they give."""

import fnmatch
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from colonnade.engine.runtime import module_mode
from colonnade.errors import ConfigError, quote, suggest
from colonnade.learners.neural.batch import blank_batch
from colonnade.learners.neural.model_type import ModelType
from colonnade.learners.neural.network import Network

PROBE_ROWS = (3, 5)  # Two trial batch sizes. The dimension whose size follows them is the batch's.


def matching(patterns: Sequence[str], names: Iterable[str], what: str) -> list[str]:
    """Return the names that the patterns pick, or raise if one picks none.

    A pattern is a name, or else may hold `*` and `?`. `what` says what the names are, for the error.
    """
    known, found = list(names), []
    for pattern in map(str, patterns):
        own = (
            [pattern] if pattern in known else [name for name in known if fnmatch.fnmatchcase(name, pattern)]
        )
        if not own:
            raise ConfigError(
                f"The model has no {what} {quote(pattern)}. {suggest(pattern, known, limit=40)}"
            )
        found += own
    return list(dict.fromkeys(found))


@dataclass
class WatchedLayer:
    """A layer whose activations can be collected: its output, or with `reads_input`, its input."""

    module: nn.Module
    reads_input: bool = False
    span: slice | None = None  # The part of the last dimension to keep.
    axis: int = 0  # The batch's dimension.
    width: int = 0


def _all_layers(network: ModelType) -> dict[str, WatchedLayer]:
    layers = {}
    if isinstance(network, Network):
        for feature, decoder in zip(network.order, network.decoders, strict=True):
            if not feature.stepwise:
                last = getattr(decoder, "projection", decoder)
                layers[f"{feature.name}_last_hidden"] = WatchedLayer(last, reads_input=True)
        start = 0
        for name, width in network.input_sizes.items():
            layers[f"{name}_encoder_output"] = WatchedLayer(
                network.encoders, span=slice(start, start + width)
            )
            start += width
    return layers | {name: WatchedLayer(module) for name, module in network.named_modules() if name}


class Activations:
    """Collects the activations of the chosen layers, which are names or patterns.

    Each layer gives a row all its values as one flat list, member after member.
    """

    def __init__(self, network: ModelType, layers: Sequence[str]) -> None:
        if not layers:
            raise ConfigError(
                "Name at least one layer, such as last_hidden. `inspect --model_path` lists more."
            )
        self.watched = _all_layers(network)
        probes = []
        for rows in PROBE_ROWS:
            with torch.no_grad(), module_mode(network, training=False), self.listening() as activations:
                network.predict_step(blank_batch(network.layout, rows).to(network.device), 0)
            probes.append(activations)
        usable = {
            name: layer
            for name, layer in self.watched.items()
            if _measure(layer, *(each[name] for each in probes))
        }
        if "last_hidden" in layers and "last_hidden" not in usable and isinstance(network, Network):
            flat = [feature for feature in network.layout.outputs if not feature.stepwise]
            each_output = [f"{feature.name}_last_hidden" for feature in flat] or ["last_hidden"]
            layers = [own for name in layers for own in (each_output if name == "last_hidden" else [name])]
        self.watched = {
            name: usable[name] for name in matching(layers, usable, "layer with a value for each row")
        }
        self.width = sum(layer.width for layer in self.watched.values())

    @contextmanager
    def listening(self) -> Iterator[dict[str, list[Tensor]]]:
        """Yield a dict that fills with each layer's activations, call by call, on this thread alone."""
        activations: dict[str, list[Tensor]] = {name: [] for name in self.watched}
        thread = threading.get_ident()

        def record(
            name: str, layer: WatchedLayer, module: nn.Module, inputs: tuple[Any, ...], output: Any
        ) -> None:
            value = inputs if layer.reads_input else output
            value = value[0] if isinstance(value, tuple) and value else value
            if isinstance(value, Tensor) and threading.get_ident() == thread:
                # A copy, since a later layer may work in place.
                activations[name].append(
                    (value[..., layer.span] if layer.span else value).to(torch.float32, copy=True)
                )

        hooks = [
            layer.module.register_forward_hook(partial(record, name, layer))
            for name, layer in self.watched.items()
        ]
        try:
            yield activations
        finally:
            for hook in hooks:
                hook.remove()

    def values(self, activations: dict[str, list[Tensor]]) -> dict[str, NDArray[np.float32]]:
        """Return `[rows, width]` for each layer. One that is called twice, as for tied inputs, gives both."""
        values = {}
        for name, calls in activations.items():
            flat = [call.movedim(self.watched[name].axis, 0).unsqueeze(1).flatten(1) for call in calls]
            values[name] = torch.cat(flat, 1).cpu().numpy()
        return values


def _measure(layer: WatchedLayer, few: list[Tensor], more: list[Tensor]) -> bool:
    """Find the layer's batch dimension and width. Return False if it never runs, or gives a sequence."""
    if not few or len(few) != len(more):
        return False
    axes = [
        axis
        for axis, sizes in enumerate(zip(few[0].shape, more[0].shape, strict=False))
        if sizes == PROBE_ROWS
    ]
    if len(axes) != 1 or few[0].numel() * PROBE_ROWS[1] != more[0].numel() * PROBE_ROWS[0]:
        return False
    layer.axis, layer.width = axes[0], sum(call.numel() for call in few) // PROBE_ROWS[0]
    return True


def weights(network: nn.Module, layers: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Return copies of the weights that are named, or that belong to the named layers. With no name, all."""
    state = network.state_dict()
    owners = {name.rsplit(".", depth)[0] for name in state for depth in range(name.count(".") + 1)}
    chosen = tuple(f"{name}." for name in matching(layers or ["*"], sorted(owners), "layer with weights"))
    return {name: each.cpu().numpy().copy() for name, each in state.items() if f"{name}.".startswith(chosen)}
