"""The one way from cells to answers: read a batch, encode it, run the predictor, and decode its logits.

Files, frames, single rows, the server, Spark, explanations and exported files all go through it, which is why
a row has one answer everywhere.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features.layout import Layout
from colonnade.features.notes import State
from colonnade.features.reader import Reader
from colonnade.predict.batch_sizes import cut, read_rows
from colonnade.predict.decoder import Decoder
from colonnade.predict.predictor import Compute, Predictor, check_count
from colonnade.predict.scores import Scores
from colonnade.system.background import map_ahead, read_ahead
from colonnade.tables.holding_out import group_keys
from colonnade.tables.ragged import Array
from colonnade.tables.source import Batch, Source

READ_LOGITS = 1_000_000  # The most values of answers that one piece of a table holds.


@dataclass
class EncodedRows:
    """A batch on its way through the pipeline."""

    batch: Batch
    inputs: dict[str, Array]
    truths: dict[str, Any]
    answers: dict[str, Any] = field(default_factory=dict)
    decoded: pa.RecordBatch | None = None  # Where that is done already.
    groups: NDArray[np.int64] | None = None  # The keys of the groups that the scores' intervals resample.

    def score(self, scores: Sequence[Scores], chosen: NDArray[np.bool_] | None = None) -> None:
        """Add these rows, or the chosen ones among them, to each output's scores."""
        for each in scores:
            answer, truth, groups = (
                self.answers[each.feature.name],
                self.truths[each.feature.name],
                self.groups,
            )
            if chosen is not None:
                answer, truth, groups = (
                    answer._of(chosen),
                    truth[chosen],
                    None if groups is None else groups[chosen],
                )
            each.update(answer, truth, groups=groups)


class Pipeline:
    """A model bound to one table, or with no source, to single rows. Its schema is known before any row.

    Args:
        layout: The fitted features, which read and encode the cells.
        predictor: Turns the encoded rows into logits.
        decoder: Turns the logits into columns.
        compute: Says which rank of a group this is, and whether to show progress.
        source: The table. It is refused here if it is grossly unlike the one that trained.
        keep: Its columns that are copied to the result.
        truths: Whether the outputs' columns are read too, for scoring.
        group: The column whose groups the scores' intervals resample.
        by: The columns that the scores are broken down by.
    """

    def __init__(
        self,
        layout: Layout,
        predictor: Predictor,
        decoder: Decoder,
        compute: Compute,
        source: Source | None = None,
        keep: Sequence[str] = (),
        truths: bool = False,
        group: str | None = None,
        by: Sequence[str] = (),
    ) -> None:
        self.layout, self.predictor, self.decoder = layout, predictor, decoder
        self.compute, self.source = compute, source
        self.scored = layout.outputs if truths else []
        self.reader = Reader(layout.inputs + self.scored, source, [*keep, *by, *filter(None, [group])])
        self.reader.check()
        extra = [(self.reader.names[position], position) for position in self.reader.extra]
        self.kept, self.by = dict(extra[: len(keep)]), dict(extra[len(keep) : len(keep) + len(by)])
        self.group_position = self.reader.extra[-1] if group else None
        # Whether each row counts as a group by itself, so that two models' errors on it can be paired.
        self.pairs_rows = False
        self.schema = decoder.schema
        if source is not None and self.kept:
            if clashes := self.kept.keys() & set(self.schema.names):
                raise DataError(
                    f"The kept column {quote(min(clashes))} has the name of a prediction column. "
                    f"Rename it in {source.name}, or don't keep it."
                )
            self.schema = pa.schema([*source.schema_of(list(self.kept)), *self.schema])

    def encode(self, batch: Batch, cells: dict[str, Any] | None = None) -> EncodedRows:
        """Parse a batch's cells, and turn them into arrays. Pass the inputs' `cells` if they are parsed."""
        inputs, truths = self.reader.inputs(self.layout, batch, cells), {}
        for feature in self.scored:
            own = self.reader.columns[feature.name].cells(batch)
            truths[feature.name] = self.reader.truth(self.layout, feature, own, inputs, training=False)
        groups = batch.rows if self.pairs_rows else None
        if self.group_position is not None:
            groups = group_keys(batch.data.column(self.group_position), batch.rows)
        return EncodedRows(batch, inputs, truths, groups=groups)

    def run(self, rows: EncodedRows) -> EncodedRows:
        """Give the rows their answers, with as many calls of the predictor as their number takes."""
        picks, order = cut(self.layout, rows.inputs, len(rows.batch), self.predictor.batch_size)
        # The logits of tokens are too large to leave their batch, so they are scored within it.
        forced = [feature.name for feature in self.scored if feature.stepwise]
        parts = [
            self.predictor.logits(
                {key: array[chosen] for key, array in rows.inputs.items()},
                {name: rows.truths[name][chosen] for name in forced},
            )
            for chosen in picks
        ]
        rows.answers = self.decoder.answers(parts, order)
        self.decoder.add_doubt(rows.answers, rows.inputs)
        return rows

    def decode(self, rows: EncodedRows) -> pa.RecordBatch:
        """Return the result's rows, with null answers in the places of rows that are not data."""
        if rows.decoded is not None:
            return rows.decoded
        arrays = [rows.batch.data.column(position) for position in self.kept.values()]
        decoded = pa.RecordBatch.from_arrays(arrays + self.decoder.columns(rows.answers), schema=self.schema)
        return rows.batch.restore(decoded, list(self.kept.values()))

    def stream(
        self, max_batches: int | None = None, run: Callable[[EncodedRows], EncodedRows] | None = None
    ) -> Generator[EncodedRows, None, None]:
        """Yield this rank's rows with their answers, while the next ones are read and encoded.

        `run` stands in for the method of that name, and is then called on this thread alone.
        """
        assert self.source is not None
        check_count("max_batches", max_batches)
        size, lanes, group = self.predictor.batch_size, self.predictor.lanes, self.compute.group
        room = min(read_rows(self.layout), READ_LOGITS // max(self.decoder.width, 1))
        room //= min(lanes, 2)  # With more pieces on their way, each is smaller.
        rows = size * (1 if max_batches else max(1, room // size))
        read = partial(self.source.batches, self.reader.names, rows=rows, with_others=True)
        own = islice(read(), group.rank, max_batches, group.size) if max_batches else read(shard=group.shard)
        with ExitStack() as threads:
            if lanes > 1:  # Then parsing is the slowest part, and has a thread of its own.
                own = threads.enter_context(closing(read_ahead(own)))
            encoded = threads.enter_context(closing(read_ahead(map(self.encode, own))))
            if run or lanes == 1:
                yield from map(run or self.run, encoded)
            else:
                yield from map_ahead(self.run, encoded, lanes, self.predictor.start_thread)

    def notes(self) -> dict[str, State]:
        """Return what was odd so far, in the cells and the answers, for `load_notes` in another process."""
        return self.reader.notes() | {f"{name}\0": each.state() for name, each in self.decoder.notes.items()}

    def load_notes(self, parts: Sequence[dict[str, State]]) -> None:
        """Take over the `notes` of the pipelines that shared a table."""
        self.reader.load_notes(parts)
        for name, notes in self.decoder.notes.items():
            notes.load([part[f"{name}\0"] for part in parts])

    def notices(self, scores: Sequence[Scores] = ()) -> list[str]:
        """Return what the user should hear about the cells, the answers and the scores."""
        answers = [
            f"Output {quote(name)}: {own.describe()}."
            for name, own in self.decoder.notes.items()
            if own.counts
        ]
        return self.reader.notices() + answers + [text for each in scores for text in each.notices()]
