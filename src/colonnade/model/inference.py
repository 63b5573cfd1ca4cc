"""Where the prediction stream goes: to a file, to a table or to metrics."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from colonnade.data.background import write_behind
from colonnade.data.ipc import from_bytes, to_bytes
from colonnade.data.sinks import open_sink
from colonnade.engine.ordering import pieces
from colonnade.engine.progress import Progress
from colonnade.engine.runtime import module_mode
from colonnade.errors import ConfigError, DataError
from colonnade.model.encoding import check_same_table
from colonnade.model.journal import Journal
from colonnade.model.plan import is_slow
from colonnade.model.scores import summarize
from colonnade.model.sessions import predicting
from colonnade.model.step import Rows, Step

logger = logging.getLogger("colonnade")


@dataclass
class Results:
    kept: list[str]
    rows: int = 0  # With those that are not data.
    answered: int = 0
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
    if resume and output is None:
        raise ConfigError("resume needs the output file of the run that was stopped.")
    # Where rows are slow, keeping each piece costs nothing, so any run can be resumed.
    keeps = (resume or is_slow(network)) and not (scores or step.taps)
    journal = Journal(output, step, resume) if output is not None and keeps else None
    with ExitStack() as stack:
        stack.enter_context(predicting(step))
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
        with (
            _in_order(step, deliver) as send,
            closing(step.stream(max_batches, journal.run if journal else None)) as stream,
        ):
            for rows in stream:
                group.check()
                rows.score(scores)
                if delivers:
                    send(rows)
                results.rows += rows.batch.span
                results.answered += len(rows.batch)
                bar.advance(len(rows.batch) * group.size)
        spans, counts, notes = zip(*group.gather((results.rows, results.answered, step.notes())), strict=True)
        results.rows, results.answered = sum(spans), sum(counts)
        step.load_notes(notes)
        if scores and not results.rows:
            raise DataError(f"{source.name} has no rows to evaluate on.")
    if journal:
        journal.close()
    scores = [group.merge(each, each.fresh) for each in scores]
    if scores:
        results.statistics = summarize(scores, network.config.total_name)
    if collect:
        results.table = pa.Table.from_batches(collected, step.schema)
    for notice in step.notices(scores) + (sink.notices() if sink else []):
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
