"""Where attributions go: to a file or a table, or as a few examples to the report."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.errors import DataError, quote
from colonnade.explain.shapley import Attributed, Shapley
from colonnade.features.base import to_arrow, to_lists
from colonnade.predict.results import Results
from colonnade.system.atomic import StrPath
from colonnade.system.progress import Progress
from colonnade.tables.write import open_sink

logger = logging.getLogger("colonnade")

BATCH_ROWS, BATCH_CELLS, STATED_COLUMNS = 64, 4_096, 20


def _stream(shapley: Shapley, max_rows: int | None) -> Iterator[Attributed]:
    pipeline, left = shapley.pipeline, max_rows or 2**62
    assert pipeline.source is not None
    rows = min(BATCH_ROWS, max(BATCH_CELLS // len(shapley.columns.names), 1))
    for batch in pipeline.source.batches(pipeline.reader.names, rows=rows, with_others=True):
        yield shapley.attribute(batch.head(left))
        if (left := left - len(batch)) <= 0:
            return


def _schema(shapley: Shapley) -> pa.Schema:
    pipeline, names = shapley.pipeline, shapley.columns.names
    assert pipeline.source is not None
    fields = [(each.name, each.type) for each in pipeline.source.schema_of(list(pipeline.kept))]
    fields += [(f"{names[place]}_tokens", pa.list_(pa.string())) for place in shapley.tokenized]
    for each in shapley.outputs:
        fields += [(f"{each.name}_label", each.feature.labels.type)] if each.feature.has_classes else []
        numbers = ["value", "baseline", *(f"attribution_{name}" for name in names)]
        fields += [(f"{each.name}_{name}", pa.float64()) for name in numbers]
        fields += [
            (f"{each.name}_token_attributions_{names[place]}", pa.list_(pa.float64()))
            for place in shapley.tokenized
        ]
    for name, count in Counter(name for name, _ in fields).items():
        if count > 1:
            raise DataError(
                f"Two columns of the result would be named {quote(name)}. Rename one, or don't keep it."
            )
    return pa.schema(fields)


def _record_batch(shapley: Shapley, done: Attributed, schema: pa.Schema) -> pa.RecordBatch:
    arrays = [done.batch.data.column(position) for position in shapley.pipeline.kept.values()]
    for words, codes in done.tokens.values():
        arrays.append(to_lists(words.take(to_arrow(codes.values)).cast(pa.string()), codes.offsets))
    for at, (each, classes) in enumerate(zip(shapley.outputs, done.classes, strict=True)):
        arrays += [] if classes is None else [each.feature.labels.take(to_arrow(classes))]
        arrays += map(to_arrow, [done.values[:, at], done.baselines[:, at], *done.by_column[:, :, at].T])
        arrays += [
            to_arrow(codes.with_values(done.by_token[place][:, at]))
            for place, (_, codes) in done.tokens.items()
        ]
    explained = pa.RecordBatch.from_arrays(arrays, schema=schema)
    return done.batch.restore(explained, list(shapley.pipeline.kept.values()))


def _describe_baseline(shapley: Shapley) -> str:
    cells = [
        f"{name} = {'missing' if cell is None else quote(cell, 30)}"
        for name, cell in shapley.baseline.items()
    ]
    more = f", and {len(cells) - STATED_COLUMNS:,} more" if len(cells) > STATED_COLUMNS else ""
    return f"The baseline row has {', '.join(cells[:STATED_COLUMNS])}{more}."


def attributions(shapley: Shapley, output: StrPath | None, max_rows: int | None) -> Results:
    """Explain up to `max_rows` rows, and stream the result to `output` or else collect it as a table."""
    pipeline, schema = shapley.pipeline, _schema(shapley)
    collected: list[pa.RecordBatch] = []
    source, results = pipeline.source, Results(list(pipeline.kept))
    assert source is not None
    logger.info(_describe_baseline(shapley))
    with ExitStack() as stack:
        stack.enter_context(pipeline.predictor.session())
        sink = None if output is None else stack.enter_context(open_sink(output, schema, inputs=source.paths))
        total = min(filter(None, (max_rows, source.estimated_rows)), default=None)
        bar = stack.enter_context(Progress("Explaining", total, pipeline.compute.progress))
        for done in _stream(shapley, max_rows):
            (collected.append if sink is None else sink.write)(_record_batch(shapley, done, schema))
            results.rows += done.batch.span
            bar.advance(len(done.batch))
    for notice in pipeline.reader.notices() + (sink.notices() if sink else []):
        logger.warning(notice)
    if output is None:
        results.table = pa.Table.from_batches(collected, schema)
    return results


def examples(shapley: Shapley, rows: int) -> dict[str, list[dict[str, Any]]]:
    """Return the first rows' attributions for each output. They go into the report, so they hold no cell."""
    found: dict[str, list[dict[str, Any]]] = {each.name: [] for each in shapley.outputs}
    with shapley.pipeline.predictor.session():
        for done in _stream(shapley, rows):
            for row, at in np.ndindex(done.values.shape):
                found[shapley.outputs[at].name].append(_example(shapley, done, row, at))
    return found


def _example(shapley: Shapley, done: Attributed, row: int, at: int) -> dict[str, Any]:
    classes = done.classes[at]
    return {
        "row": int(done.batch.rows[row]) + 1,
        "label": None if classes is None else shapley.outputs[at].feature.classes[classes[row]],
        "value": float(done.values[row, at]),
        "baseline": float(done.baselines[row, at]),
        "columns": dict(zip(shapley.columns.names, done.by_column[row, :, at].tolist(), strict=True)),
    }
