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

PROBE_ROWS = (3, 5)  # The dimension that follows these is the batch's.


def matching(patterns: Sequence[str], names: Iterable[str], what: str) -> list[str]:
    """The names that each pattern gives: itself if it is a name, else its matches, with `*` and `?`."""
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
class Tap:
    module: nn.Module
    reads_input: bool = False
    span: slice | None = None  # Of the last dimension.
    axis: int = 0  # The batch's dimension.
    width: int = 0


def _all_taps(network: ModelType) -> dict[str, Tap]:
    taps = {}
    if isinstance(network, Network):
        for feature, decoder in zip(network.order, network.decoders, strict=True):
            if not feature.stepwise:
                last = getattr(decoder, "projection", decoder)
                taps[f"{feature.name}_last_hidden"] = Tap(last, reads_input=True)
        start = 0
        for name, width in network.input_sizes.items():
            taps[f"{name}_encoder_output"] = Tap(network.encoders, span=slice(start, start + width))
            start += width
    return taps | {name: Tap(module) for name, module in network.named_modules() if name}


class Activations:
    """The chosen layers. Each gives a row all its values as one flat list, member after member."""

    def __init__(self, network: ModelType, layers: Sequence[str]) -> None:
        if not layers:
            raise ConfigError(
                "Name at least one layer, such as last_hidden. `inspect --model_path` lists more."
            )
        self.taps = _all_taps(network)
        probes = []
        for rows in PROBE_ROWS:
            with torch.no_grad(), module_mode(network, training=False), self.listening() as heard:
                network.predict_step(blank_batch(network.layout, rows).to(network.device), 0)
            probes.append(heard)
        usable = {
            name: tap for name, tap in self.taps.items() if _measure(tap, *(each[name] for each in probes))
        }
        if "last_hidden" in layers and "last_hidden" not in usable and isinstance(network, Network):
            flat = [feature for feature in network.layout.outputs if not feature.stepwise]
            each_output = [f"{feature.name}_last_hidden" for feature in flat] or ["last_hidden"]
            layers = [own for name in layers for own in (each_output if name == "last_hidden" else [name])]
        self.taps = {
            name: usable[name] for name in matching(layers, usable, "layer with a value for each row")
        }
        self.width = sum(tap.width for tap in self.taps.values())

    @contextmanager
    def listening(self) -> Iterator[dict[str, list[Tensor]]]:
        """What each layer gives inside the block, call by call, on this thread."""
        heard: dict[str, list[Tensor]] = {name: [] for name in self.taps}
        thread = threading.get_ident()

        def hear(name: str, tap: Tap, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            value = inputs if tap.reads_input else output
            value = value[0] if isinstance(value, tuple) and value else value
            if isinstance(value, Tensor) and threading.get_ident() == thread:
                # A copy, since a later layer may work in place.
                heard[name].append((value[..., tap.span] if tap.span else value).to(torch.float32, copy=True))

        hooks = [
            tap.module.register_forward_hook(partial(hear, name, tap)) for name, tap in self.taps.items()
        ]
        try:
            yield heard
        finally:
            for hook in hooks:
                hook.remove()

    def values(self, heard: dict[str, list[Tensor]]) -> dict[str, NDArray[np.float32]]:
        """Return `[rows, width]` for each layer. One that is called twice, as for tied inputs, gives both."""
        values = {}
        for name, calls in heard.items():
            flat = [call.movedim(self.taps[name].axis, 0).unsqueeze(1).flatten(1) for call in calls]
            values[name] = torch.cat(flat, 1).cpu().numpy()
        return values


def _measure(tap: Tap, few: list[Tensor], more: list[Tensor]) -> bool:
    """Find the tap's batch dimension and width. One that never runs, or gives a sequence, is not usable."""
    if not few or len(few) != len(more):
        return False
    axes = [
        axis
        for axis, sizes in enumerate(zip(few[0].shape, more[0].shape, strict=False))
        if sizes == PROBE_ROWS
    ]
    if len(axes) != 1 or few[0].numel() * PROBE_ROWS[1] != more[0].numel() * PROBE_ROWS[0]:
        return False
    tap.axis, tap.width = axes[0], sum(call.numel() for call in few) // PROBE_ROWS[0]
    return True


def weights(network: nn.Module, layers: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Copies of the weights that are named, or that belong to the named layers. With no name, all."""
    state = network.state_dict()
    owners = {name.rsplit(".", depth)[0] for name in state for depth in range(name.count(".") + 1)}
    chosen = tuple(f"{name}." for name in matching(layers or ["*"], sorted(owners), "layer with weights"))
    return {name: each.cpu().numpy().copy() for name, each in state.items() if f"{name}.".startswith(chosen)}
