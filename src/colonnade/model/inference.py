"""Where the prediction stream goes: to a file, to a table, to metrics, or to one dict."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.data.background import write_behind
from colonnade.data.frames import record_batch
from colonnade.data.ipc import from_bytes, to_bytes
from colonnade.data.open import open_source
from colonnade.data.sinks import open_sink
from colonnade.data.source import Batch
from colonnade.engine.ordering import pieces
from colonnade.engine.progress import Progress
from colonnade.engine.runtime import module_mode
from colonnade.errors import DataError, quote
from colonnade.features.notes import Notes
from colonnade.features.windows import views
from colonnade.model.encoding import check_same_table
from colonnade.model.scores import summarize
from colonnade.model.step import Rows, Step

logger = logging.getLogger("colonnade")


@dataclass
class Results:
    kept: list[str]
    rows: int = 0
    table: pa.Table | None = None
    statistics: dict[str, dict[str, Any]] | None = None


def consume(
    step: Step,
    *,
    output: str | os.PathLike[str] | None = None,
    guard_formulas: bool = True,
    collect: bool = False,
    max_batches: int | None = None,
    progress: bool = True,
    resume: bool = False,
) -> Results:
    """Run the step over its source once. It is scored if the step reads truths. Rank 0 has the results."""
    source, network, group, results = step.source, step.network, step.runtime.group, Results(list(step.kept))
    assert source is not None
    check_same_table(step.reader, group)
    scores = network.scores(overall=True) if step.scored else []
    collected: list[pa.RecordBatch] = []
    delivers = output is not None or collect
    with ExitStack() as stack:
        stack.enter_context(step.runtime.session())
        stack.enter_context(module_mode(network, training=False))
        sink = None
        if output is not None and group.leads:
            sink = stack.enter_context(
                open_sink(output, step.schema, inputs=source.paths, guard_formulas=guard_formulas)
            )

        def deliver(batch: pa.RecordBatch) -> None:
            if sink is not None:
                sink.write(batch)
            if collect:
                collected.append(batch)

        total = max_batches * step.batch_size if max_batches else source.estimated_rows
        title = "Evaluating" if scores else "Predicting"
        bar = stack.enter_context(Progress(title, total, progress and group.leads))
        with _in_order(step, deliver) as send, closing(step.stream(max_batches)) as stream:
            for rows in stream:
                group.check()
                for each in scores:
                    each.update(rows.answers[each.feature.name], rows.truths[each.feature.name])
                if delivers:
                    send(rows)
                results.rows += len(rows.batch)
                bar.advance(len(rows.batch) * group.size)
        counts, notes = zip(*group.gather((results.rows, step.notes())), strict=True)
        results.rows = sum(counts)
        step.load_notes(notes)
        if scores and not results.rows:
            raise DataError(f"{source.name} has no rows to evaluate on.")
    scores = [group.merge(each, each.fresh) for each in scores]
    if scores:
        results.statistics = summarize(scores, network.config.total_name)
    if collect:
        results.table = pa.Table.from_batches(collected, step.schema)
    notices = step.notices() + [text for each in scores for text in each.notices()]
    for notice in notices + (sink.notices() if sink else []):
        logger.warning(notice)
    return group.publish(results)


@contextmanager
def _in_order(step: Step, deliver: Callable[[pa.RecordBatch], None]) -> Iterator[Callable[[Rows], None]]:
    """Takes a rank's rows, and decodes them on another thread. Rank 0 delivers all, in the table's order."""
    group = step.runtime.group
    with pieces(group) if group.size > 1 else nullcontext() as held:

        def decode(rows: Rows) -> None:
            if held is None:
                deliver(step.decode(rows))
            else:
                held.add(int(rows.batch.rows[0]), to_bytes(step.decode(rows)))

        with write_behind(decode) as send:
            yield send
        for _, data in held.ordered() if held else ():
            deliver(from_bytes(data))


class SingleRows:
    """The step, on one row at a time."""

    def __init__(self, step: Step) -> None:
        # A single row has no neighbours, so its cell is the whole window.
        windows = views(step.network.config)
        self.names = [windows[name].column if name in windows else name for name in step.reader.names]
        self.step, self.wanted = step, set(self.names)
        self.columns = list(step.reader.columns.values())
        self.outputs = step.schema.names
        self.first_row = np.zeros(1, np.int64)
        self.reported: set[tuple[str, str]] = set()

    def predict(self, row: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(row, Mapping):
            if not hasattr(row, "to_dict") or getattr(row, "ndim", 0) != 1:
                raise DataError(f"predict_one takes a dict of column names and values, not {quote(row)}.")
            row = row.to_dict()  # A row of a pandas frame.
        row, step = self._matched(row), self.step
        answered = step.decode(step.run(step.encode(Batch(record_batch(row, self.names), self.first_row))))
        for column in self.columns:
            if column.notes.counts:
                column.notes = self._report(column.where, column.notes)
        for name, notes in step.generators.items():
            if notes.counts:
                step.generators[name] = self._report(f"Output {quote(name)}", notes)
        return {
            name: array.to_pylist()[0] for name, array in zip(self.outputs, answered.columns, strict=True)
        }

    def cells(self, row: Mapping[Any, Any]) -> list[Any]:
        """In the order of `names`."""
        return list(map(self._matched(row).__getitem__, self.names))

    def _matched(self, row: Mapping[Any, Any]) -> Mapping[str, Any]:
        if self.wanted <= row.keys():
            return row
        source = open_source({key: [None] for key in row} or {"": [None]})
        source.name = "The row"
        try:
            found = source.locate(self.names)
        except DataError as error:
            raise DataError(f"{error} For a value that is missing, give None, or null in JSON.") from None
        values = dict(zip(source.names, row.values(), strict=True))
        return {name: values[own] for name, own in zip(self.names, found, strict=True)}

    def _report(self, where: str, notes: Notes) -> Notes:
        """A service may see the same oddity in every request, so each kind is reported once for a column."""
        kinds = {(where, kind) for kind in list(notes.counts)}
        if kinds - self.reported:
            self.reported |= kinds
            logger.warning(f"{where}: {notes.describe(numbered=False)}. Later ones are not reported.")
        return Notes()
