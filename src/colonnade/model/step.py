"""The one prediction step: encode a batch, run it, decode it."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from colonnade.data.background import map_ahead, read_ahead
from colonnade.data.ragged import Array, concatenate
from colonnade.data.source import Batch, Source
from colonnade.engine.runtime import Runtime, module_mode
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.base import Answer, FeatureType, to_arrow
from colonnade.features.layout import Layout
from colonnade.features.notes import Notes, State
from colonnade.features.number import Number
from colonnade.features.reader import Reader
from colonnade.features.written import Written
from colonnade.model.batch import TableBatch, to_inputs, to_tensor
from colonnade.model.batch_sizes import cut, default_batch_size, read_rows
from colonnade.model.model_type import ModelType
from colonnade.model.plan import threads_for
from colonnade.model.scores import Scores
from colonnade.model.tabular import is_tabular, lanes_for, table_batch_size
from colonnade.model.taps import Taps

READ_LOGITS = 1_000_000


@dataclass
class Rows:
    """A batch on its way through the step."""

    batch: Batch
    inputs: dict[str, Array]
    truths: dict[str, Any]
    answers: dict[str, Answer] = field(default_factory=dict)
    activations: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    decoded: pa.RecordBatch | None = None  # Where that is done already.

    def score(self, scores: Sequence[Scores]) -> None:
        for each in scores:
            each.update(self.answers[each.feature.name], self.truths[each.feature.name])


def _columns(
    feature: FeatureType, answer: Answer, logits: bool, interval: float | None
) -> dict[str, pa.Array]:
    columns = feature.columns(answer)
    if interval is not None and isinstance(feature, Number):
        columns |= feature.interval(answer, interval)
    if logits:
        columns["logits"] = to_arrow(answer.logits[:, 0] if feature.one_value else answer.logits)
    return columns


def _no_logits(feature: FeatureType) -> Any:
    return Written.nothing() if feature.stepwise else np.empty((0, feature.output_size), np.float32)


def output_schema(layout: Layout, logits: bool, interval: float | None = None) -> pa.Schema:
    if interval is not None and not (isinstance(interval, float) and 0 < interval < 1):
        raise ConfigError(f"interval must be a share between 0 and 1, such as 0.9, not {quote(interval)}.")
    if interval is not None and not any(isinstance(each, Number) for each in layout.outputs):
        raise ConfigError("interval is for number outputs, and this model has none. Leave it out.")
    fields: dict[str, tuple[pa.DataType, str]] = {}
    for feature in layout.outputs:
        nothing = feature.answer(_no_logits(feature))
        for suffix, column in _columns(feature, nothing, logits, interval).items():
            name = f"{feature.name}_{suffix}"
            if name in fields:
                raise ConfigError(
                    f"The outputs {quote(fields[name][1])} and {quote(feature.name)} would both write the "
                    f"column {quote(name)}. Give one of them another name, and keep its `column`."
                )
            fields[name] = column.type, feature.name
    return pa.schema([(name, kind) for name, (kind, _) in fields.items()])


class Step:
    """A model bound to one table, or with no source, to single rows. Its schema is known before any row.

    With `layers`, its columns are their activations instead of the predictions.
    """

    def __init__(
        self,
        network: ModelType,
        runtime: Runtime,
        source: Source | None,
        *,
        keep: Sequence[str] = (),
        logits: bool = False,
        interval: float | None = None,
        truths: bool = False,
        batch_size: int | None = None,
        layers: Sequence[str] | None = None,
    ) -> None:
        check_count("batch_size", batch_size)
        self.network, self.layout, self.runtime, self.source = network, network.layout, runtime, source
        self.logits, self.interval = logits, interval
        self.scored = self.layout.outputs if truths else []
        self.tabular = is_tabular(network) and layers is None
        self.batch_size = batch_size or default_batch_size(self.layout, network.config.trainer, runtime)
        if self.tabular and batch_size is None:
            self.batch_size = table_batch_size(network, self.batch_size, runtime)
        self.reader = Reader(self.layout.inputs + self.scored, source, keep)
        self.reader.check()
        self.generators = {
            each.name: Notes() for each in self.layout.outputs if each.stepwise and each.output.source is None
        }
        self.kept = {self.reader.names[position]: position for position in self.reader.extra}
        self.taps = None if layers is None else Taps(network, layers)
        if self.taps:
            self.schema = pa.schema([(name, pa.list_(pa.float32())) for name in self.taps.taps])
        else:
            self.schema = output_schema(self.layout, logits, interval)
        self.lanes = lanes_for(runtime) if self.tabular else 1
        if runtime.threads is None:  # One core is for reading and writing.
            self.runtime = replace(runtime, threads=threads_for(network, self.batch_size, runtime, spare=1))
            self.lanes = max(self.lanes // (self.runtime.threads or 1), 1)
        if source is not None and self.kept:
            if clashes := self.kept.keys() & set(self.schema.names):
                raise DataError(
                    f"The kept column {quote(min(clashes))} has the name of a prediction column. "
                    f"Rename it in {source.name}, or don't keep it."
                )
            self.schema = pa.schema([*source.schema_of(list(self.kept)), *self.schema])

    def encode(self, batch: Batch) -> Rows:
        inputs, truths = self.reader.inputs(self.layout, batch), {}
        for feature in self.scored:
            cells = self.reader.columns[feature.name].cells(batch)
            truths[feature.name] = self.reader.truth(self.layout, feature, cells, inputs, training=False)
        return Rows(batch, inputs, truths)

    def run(self, rows: Rows) -> Rows:
        picks, restore = cut(self.layout, rows.inputs, len(rows.batch), self.batch_size)
        parts: list[dict[str, Any]] = []
        forced = [feature.name for feature in self.scored if feature.stepwise]  # Scored within their batch.
        listening: Any = self.taps.listening() if self.taps else nullcontext({})
        with torch.inference_mode(), module_mode(self.network, training=False), listening as heard:
            for chosen in picks:
                inputs = to_inputs({key: array[chosen] for key, array in rows.inputs.items()})
                targets = {name: to_tensor(rows.truths[name][chosen]) for name in forced}
                batch = self.runtime.move(
                    TableBatch(inputs, len(next(iter(inputs.values()))), targets=targets)
                )
                answer = self.network.predict_step if self.taps else self.network.held_out_logits
                parts.append(answer(batch, len(parts)))
            if self.taps:
                values = self.taps.values(heard, len(parts))
                rows.activations = {name: each[restore] for name, each in values.items()}
                return rows
            feature: Any
            for feature in self.layout.outputs:
                own = [part[feature.name] for part in parts]
                logits: Any = Written.joined(own) if feature.stepwise else concatenate(own)
                rows.answers[feature.name] = feature.answer(logits := logits[restore])
                if feature.name in self.generators:
                    feature.note_answer(logits, self.generators[feature.name])
        return rows

    def notes(self) -> dict[str, State]:
        """What was odd so far, in the cells and in the answers, for `load_notes` in another process."""
        return self.reader.notes() | {f"{name}\0": each.state() for name, each in self.generators.items()}

    def load_notes(self, parts: Sequence[dict[str, State]]) -> None:
        self.reader.load_notes(parts)
        for name, notes in self.generators.items():
            notes.load([part[f"{name}\0"] for part in parts])

    def notices(self, scores: Sequence[Scores] = ()) -> list[str]:
        cut = [
            f"Output {quote(name)}: {own.describe()}." for name, own in self.generators.items() if own.counts
        ]
        return self.reader.notices() + cut + [text for each in scores for text in each.notices()]

    def decode(self, rows: Rows) -> pa.RecordBatch:
        if rows.decoded is not None:
            return rows.decoded
        arrays = [rows.batch.data.column(position) for position in self.kept.values()]
        arrays += map(to_arrow, rows.activations.values())
        for feature in () if self.taps else self.layout.outputs:
            arrays += _columns(feature, rows.answers[feature.name], self.logits, self.interval).values()
        decoded = pa.RecordBatch.from_arrays(arrays, schema=self.schema)
        return rows.batch.restore(decoded, list(self.kept.values()))

    def stream(
        self, max_batches: int | None = None, run: Callable[[Rows], Rows] | None = None
    ) -> Generator[Rows, None, None]:
        """This rank's rows with their answers. The next rows are read and encoded meanwhile."""
        assert self.source is not None
        check_count("max_batches", max_batches)
        width = self.taps.width if self.taps else sum(each.kept_logits for each in self.layout.outputs)
        room = min(read_rows(self.layout), READ_LOGITS // max(width, 1))
        room //= min(self.lanes, 2)  # With more pieces on their way, each is smaller.
        rows = self.batch_size * (1 if max_batches else max(1, room // self.batch_size))
        group = self.runtime.group
        read = partial(self.source.batches, self.reader.names, rows=rows, with_others=True)
        own = islice(read(), group.rank, max_batches, group.size) if max_batches else read(shard=group.shard)
        with ExitStack() as threads:
            if self.lanes > 1:  # Then parsing is the slowest part, and has a thread of its own.
                own = threads.enter_context(closing(read_ahead(own)))
            encoded = threads.enter_context(closing(read_ahead(map(self.encode, own))))
            if run or self.lanes == 1:
                yield from map(run or self.run, encoded)
            else:
                start = partial(torch.set_num_threads, self.runtime.threads or 1)
                yield from map_ahead(self.run, encoded, self.lanes, start)


def check_count(name: str, value: object) -> None:
    if value is not None and (not isinstance(value, int | np.integer) or value < 1):
        raise ConfigError(f"{name} must be a whole number, 1 or more, not {quote(value)}.")
