"""One pass of a pipeline over its table, into a file, a table in memory, or metrics."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from colonnade.errors import ConfigError, DataError
from colonnade.features.reader import Reader
from colonnade.metrics.overall import OverallStats
from colonnade.metrics.thresholds import Costs, cheapest_threshold
from colonnade.predict.journal import Journal
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.predict.scores import Scores, summarize
from colonnade.predict.segments import Segments
from colonnade.system.background import write_behind
from colonnade.system.group import Group, pieces
from colonnade.system.progress import Progress
from colonnade.tables.batches import from_bytes, to_bytes
from colonnade.tables.frames import first_rows, like
from colonnade.tables.write import open_sink

logger = logging.getLogger("colonnade")


@dataclass(frozen=True)
class Destination:
    """Where the predictions go. By default nowhere, which is what scoring alone needs."""

    output: str | os.PathLike[str] | None = None  # A file that they stream to.
    collect: bool = False  # Whether they are gathered in memory too.
    guard_formulas: bool = True
    resume: bool = False  # Whether to use the pieces that a stopped run left beside `output`.

    def __post_init__(self) -> None:
        if self.resume and self.output is None:
            raise ConfigError("resume needs the output file of the run that was stopped.")


@dataclass
class Results:
    """What a pass gave. The table and the statistics are there if they were asked for."""

    kept: list[str]  # The names of the columns that were copied from the input.
    rows: int = 0  # With those that are not data.
    answered: int = 0
    table: pa.Table | None = None
    statistics: dict[str, dict[str, Any]] | None = None

    def like(self, data: Any, stopped_early: bool = False) -> Any:
        """Return the table in the kind that `data` is, or the number of rows if none was gathered."""
        if self.table is None:
            return self.rows
        return like(self.table, first_rows(data, self.rows) if stopped_early else data, self.kept)


def run_table(
    pipeline: Pipeline,
    to: Destination | None = None,
    max_batches: int | None = None,
    costs: Costs | None = None,
    keep_scores: Callable[[list[Scores]], None] | None = None,
) -> Results:
    """Answer every row of the pipeline's table, and score it if it reads truths. Rank 0 has the results.

    With the `costs` of the two errors, each binary output's statistics name its cheapest threshold.
    `keep_scores` is given the accumulators behind the statistics.
    """
    source, predictor, group, to = (
        pipeline.source,
        pipeline.predictor,
        pipeline.compute.group,
        to or Destination(),
    )
    assert source is not None
    check_same_table(pipeline.reader, group)
    results, scores = Results(list(pipeline.kept)), predictor.scores(overall=True) if pipeline.scored else []
    collected: list[pa.RecordBatch] = []
    segments = [Segments(source, name, position, scores) for name, position in pipeline.by.items()]
    # Where rows are slow, keeping each piece costs nothing, so any run can be resumed.
    keeps = (to.resume or predictor.is_slow) and not scores
    journal = Journal(to.output, pipeline, to.resume) if to.output is not None and keeps else None
    with predictor.session(), ExitStack() as stack:
        sink = None
        if to.output is not None and group.leads:
            sink = stack.enter_context(
                open_sink(to.output, pipeline.schema, inputs=source.paths, guard_formulas=to.guard_formulas)
            )

        def deliver(batch: pa.RecordBatch) -> None:
            if sink is not None:
                sink.write(batch)
            if to.collect:
                collected.append(batch)

        total = max_batches * predictor.batch_size if max_batches else source.estimated_rows
        bar = stack.enter_context(
            Progress("Evaluating" if scores else "Predicting", total, pipeline.compute.progress)
        )
        with (
            _in_order(pipeline, deliver) as send,
            closing(pipeline.stream(max_batches, journal.run if journal else None)) as stream,
        ):
            for rows in stream:
                group.check()
                rows.score(scores)
                for each in segments:
                    each.update(rows)
                if to.output is not None or to.collect:
                    send(rows)
                results.rows += rows.batch.span
                results.answered += len(rows.batch)
                bar.advance(len(rows.batch) * group.size)
        spans, counts, notes = zip(
            *group.gather((results.rows, results.answered, pipeline.notes())), strict=True
        )
        results.rows, results.answered = sum(spans), sum(counts)
        pipeline.load_notes(notes)
        if scores and not results.rows:
            raise DataError(f"{source.name} has no rows to evaluate on.")
    if journal:
        journal.close()
    scores = [group.merge(each, each.fresh) for each in scores]
    for own in segments:
        own.merge(group)
    if scores:
        results.statistics = _statistics(scores, segments, costs)
    if keep_scores:
        keep_scores(scores)
    if to.collect:
        results.table = pa.Table.from_batches(collected, pipeline.schema)
    for notice in pipeline.notices(scores) + (sink.notices() if sink else []):
        logger.warning(notice)
    return group.publish(results)


def _statistics(scores: list[Scores], segments: list[Segments], costs: Costs | None) -> dict[str, Any]:
    statistics = summarize(scores)
    for at, each in enumerate(scores):
        figures, overall = statistics[each.feature.name], each.overall
        if segments:
            figures["overall_stats"]["segments"] = {own.column: own.result(at, figures) for own in segments}
        if costs and isinstance(overall, OverallStats) and overall.curves and overall.threshold is not None:
            [curve] = overall.curves.result()
            figures["overall_stats"]["cheapest_threshold"] = cheapest_threshold(
                curve, costs, overall.threshold
            )
    return statistics


@contextmanager
def _in_order(
    pipeline: Pipeline, deliver: Callable[[pa.RecordBatch], None]
) -> Iterator[Callable[[EncodedRows], None]]:
    """Take a rank's rows, and decode them on another thread. Rank 0 delivers all, in the table's order."""
    group = pipeline.compute.group
    with pieces(group) if group.size > 1 else nullcontext() as held:

        def decode(rows: EncodedRows) -> None:
            if held is None:
                deliver(pipeline.decode(rows))
            else:
                held.add(int(rows.batch.rows[0]), to_bytes(pipeline.decode(rows)))

        with write_behind(decode) as send:
            yield send
        for _, data in held.ordered() if held else ():
            deliver(from_bytes(data))


def check_same_table(reader: Reader, group: Group) -> None:
    """Refuse a table that differs between ranks, whose answers would be for a mix of their rows."""
    if group.equals and (source := reader.source):
        own = source.estimated_rows, [str(column) for column in source.head(reader.names, 20).columns]
        if any(each != own for each in group.gather(own)):
            raise DataError(
                f"{source.name} is not the same table on every rank. Give each the whole table, and it reads "
                "its share. For a call that one rank makes alone, set workers=1."
            )
