"""A blend: each output's logits are a weighted sum of several learners', plus any trends."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.config.config import NETWORK
from colonnade.errors import ComponentError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.predict.graph import MOST_ROWS, Graph
from colonnade.predict.losses import row_losses
from colonnade.predict.predictor import MAX_LANES, Compute, Inputs, Logits, Predictor
from colonnade.predict.scores import Scores
from colonnade.registry import lookup

State = dict[str, NDArray[Any]]
GRAPH = "graph.onnx"  # A state that has this key is an ONNX graph, as bytes, and needs no learner to run it.
TREND_REACH = 3  # A trend goes on for so many widths of the training range, and then stays level.
BATCH_BYTES = 2**20


@dataclass(frozen=True)
class Trend:
    """A straight line in one input, which goes on past the training range, where learners stay level.

    Args:
        group, position: Where the input's value lies in the encoded arrays.
        middle, low, high: Its median and its training range.
        slope: The line's slope within the range. The learners learn what is left.
        below, above: Its slopes past the range.
    """

    group: str
    position: int
    middle: float
    low: float
    high: float
    slope: float
    below: float
    above: float


def trend_of(library: Any, trends: Sequence[Trend], inputs: Mapping[str, Any]) -> Any:
    """Return the sum of the trends as `[rows, 1]`. `library` is numpy or torch, as the inputs are."""
    total: Any = 0.0
    for each in trends:
        group, reach = inputs[each.group], TREND_REACH * (each.high - each.low)
        x = group.reshape(group.shape[0], -1)[:, each.position : each.position + 1]
        x = library.where(library.isnan(x), each.middle, x)
        total = total + each.slope * (x.clip(each.low, each.high) - each.middle)
        total = (
            total
            + each.below * (x - each.low).clip(-reach, 0.0)
            + each.above * (x - each.high).clip(0.0, reach)
        )
    return total


@dataclass
class Part:
    """One learner's share in an output. The network's has no state, since it has files of its own."""

    learner: dict[str, Any]  # Its entry of the config's `learners`.
    weight: float
    state: State = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.learner["type"]

    def __getstate__(self) -> dict[str, Any]:
        return {
            "learner": self.learner,
            "weight": self.weight,
            "state": self.state,
        }  # A session can't be copied.

    @cached_property
    def graph(self) -> Graph | None:
        """The graph from encoded inputs to logits, which every built-in learner gives."""
        return Graph(self.state[GRAPH].tobytes(), f"the {self.name}'s graph") if GRAPH in self.state else None

    def answerer(self, layout: Layout, output: FeatureType) -> Callable[[Inputs], NDArray[Any]]:
        """Return the function from a batch's encoded inputs to this learner's logits."""
        if graph := self.graph:
            graph.session  # noqa: B018 - threads that opened it at once would each make one
            return lambda inputs: graph.run(inputs)[0]
        return lookup("learner", self.name).build(self.learner).answerer(self.state, layout, output)


@dataclass
class Blend:
    """By output, the parts whose weighted logits are added up, and the trends that are added to those."""

    parts: dict[str, list[Part]]
    trends: dict[str, list[Trend]]

    @property
    def uses_network(self) -> bool:
        return any(part.name == NETWORK for own in self.parts.values() for part in own)

    def sentences(self) -> list[str]:
        """Return a sentence for each output, which gives each learner's share in it."""
        lines = []
        for name, parts in self.parts.items():
            total = sum(part.weight for part in parts)
            shares = ", ".join(f"{part.name} {part.weight / total:.0%}" for part in parts)
            lines.append(f"The blend for {quote(name)} is {shares}.")
        return lines

    def mixed(self, library: Any, output: str, logits: Sequence[Any], inputs: Mapping[str, Any]) -> Any:
        """Return an output's logits, given those of each of its parts. `library` is numpy or torch."""
        total = trend_of(library, self.trends[output], inputs)
        for part, own in zip(self.parts[output], logits, strict=True):
            total = total + part.weight * own
        return total

    def to_saved(self) -> tuple[dict[str, Any], State]:
        """Return the blend as JSON values, and the arrays of all its parts."""
        document, arrays = {}, State()
        for at, (name, parts) in enumerate(self.parts.items()):
            entries = [{"learner": part.learner, "weight": part.weight} for part in parts]
            document[name] = {"parts": entries, "trends": list(map(asdict, self.trends[name]))}
            for place, part in enumerate(parts):
                arrays |= {f"{at}/{place}/{key}": array for key, array in part.state.items()}
        return document, arrays

    @classmethod
    def of_saved(cls, document: Mapping[str, Any], arrays: State) -> Self:
        """Undo `to_saved`."""
        parts = {name: [Part(**each) for each in own["parts"]] for name, own in document.items()}
        for key, array in arrays.items():
            at, place, name = key.split("/", 2)
            list(parts.values())[int(at)][int(place)].state[name] = array
        return cls(parts, {name: [Trend(**each) for each in own["trends"]] for name, own in document.items()})


class BlendPredictor(Predictor):
    """Runs each part of a blend, and mixes their logits. `network` is None where no output uses it."""

    def __init__(
        self,
        blend: Blend,
        network: Predictor | None,
        layout: Layout,
        compute: Compute,
        batch_size: int | None,
    ) -> None:
        self.blend, self.network, self.layout = blend, network, layout
        self.answerers = {
            output: [
                None if part.name == NETWORK else part.answerer(layout, output)
                for part in blend.parts[output.name]
            ]
            for output in layout.outputs
        }
        self.batch_size = (
            network.batch_size if network else batch_size or min(layout.rows_within(BATCH_BYTES), MOST_ROWS)
        )
        self.lanes = network.lanes if network else compute.threads or min(compute.group.cores, MAX_LANES)
        if any(part.name != NETWORK and not part.graph for own in blend.parts.values() for part in own):
            self.lanes = 1  # A user's learner may keep state.

    def logits(self, inputs: Inputs, truths: Mapping[str, Any]) -> Logits:
        learned, results = self.network.logits(inputs, truths) if self.network else {}, {}
        for output, answerers in self.answerers.items():
            own = [answer(inputs) if answer else learned[output.name] for answer in answerers]
            results[output.name] = self.blend.mixed(np, output.name, own, inputs)
        return results

    def scores(self, overall: bool = False) -> list[Scores]:
        return [Scores(feature, row_losses, overall) for feature in self.layout.outputs]

    def fingerprint(self) -> str:
        document, arrays = self.blend.to_saved()
        digest = hashlib.sha256(f"{document} {self.network and self.network.fingerprint()}".encode())
        for _, array in sorted(arrays.items()):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def session(self) -> AbstractContextManager[Any]:
        return self.network.session() if self.network else nullcontext()

    def for_one_row(self) -> AbstractContextManager[Any]:
        return self.network.for_one_row() if self.network else nullcontext()

    def start_thread(self) -> None:
        if self.network:
            self.network.start_thread()


def checked_logits(logits: Any, rows: int, learner: str, output: FeatureType) -> NDArray[np.float32]:
    """Return a learner's logits as float32, or raise a `ComponentError` unless they fit the output."""
    if np.shape(logits) != (rows, output.output_size) or not np.isfinite(logits).all():
        raise ComponentError(
            f"The learner {quote(learner)} must give the output {quote(output.name)} finite logits of shape "
            f"[{rows}, {output.output_size}], but gave {list(np.shape(logits))}, or NaN or infinity."
        )
    return np.asarray(logits, np.float32)
