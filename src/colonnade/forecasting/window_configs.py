"""The steps after the last row of each series, from a model whose config has a window and a horizon."""

import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.config import Config
from colonnade.errors import ConfigError, DataError, ModelError, quote
from colonnade.features.base import to_arrow
from colonnade.features.types.timeseries import MAX_STEPS, last
from colonnade.features.windows import View, Windows, to_window, views
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.predictor import Compute, check_count
from colonnade.tables.frames import like
from colonnade.tables.parse.arrays import select
from colonnade.tables.parse.number_lists import parse_lists
from colonnade.tables.ragged import Ragged, concatenate
from colonnade.tables.source import Batch, Source
from colonnade.tables.splits import SeriesNumbers
from colonnade.tables.write import open_sink

logger = logging.getLogger("colonnade")

STEP = "step"


class WindowForecast:
    """Predicts `horizon` steps past the last row of each series, as one row for each series and step.

    Past its own horizon, the model reads its earlier predictions as if they were observed values.
    """

    def __init__(self, model: FittedModel, compute: Compute, source: Source, horizon: int | None) -> None:
        self.config = config = model.config
        self.views = views(config)
        self.outputs = {spec.name: view for spec in config.output_features if (view := View.of(spec))}
        columns = {spec.column for spec in config.input_features}
        windows = [view for view in self.views.values() if view.past or view.column in columns]
        if not self.outputs or not windows:
            raise ModelError(
                "This model can't forecast. That takes a timeseries input with a window_size, and a "
                "timeseries output with a horizon. For its answer to each row, use predict."
            )
        check_count("horizon", horizon)
        self.stride = min(view.ahead for view in self.outputs.values())
        self.horizon = horizon or self.stride
        if self.horizon > self.stride:
            self._check_feedback(config)
        self.source, self.series = source, config.preprocessing.series_column
        self.pipeline = model.pipeline(
            compute, source, PredictOptions(keep=[self.series] if self.series else [])
        )
        kept = list(source.schema_of(list(self.pipeline.kept)))
        names = [STEP + "_" * (STEP in self.pipeline.kept), *(f"{name}_predictions" for name in self.outputs)]
        kinds = [pa.int64(), *[pa.float64()] * len(self.outputs)]
        self.schema = pa.schema([*kept, *zip(names, kinds, strict=True)])

    def _check_feedback(self, config: Config) -> None:
        if self.horizon > MAX_STEPS:
            raise ConfigError(
                f"horizon is {self.horizon:,}, and the limit is {MAX_STEPS:,}. Ask for fewer steps."
            )
        predicted = {view.column for view in self.outputs.values()}
        unknown = [
            spec.name
            for spec in config.input_features
            if spec.column != config.preprocessing.series_column
            and not (spec.column in predicted and (spec.type == "number" or View.of(spec)))
        ]
        if unknown:
            raise ModelError(
                f"This model forecasts up to {self.stride:,} steps. For {self.horizon:,} it would need the "
                f"later values of {', '.join(map(quote, unknown))}, which it doesn't predict. Ask for fewer "
                "steps, or train it with a longer horizon or without those inputs."
            )

    def run(self, output: str | os.PathLike[str] | None) -> pa.Table | int:
        """Return the forecast as a table, or write it to `output` and return the number of rows."""
        with self.pipeline.predictor.session():
            batches, result = map(self._continue, self._last_rows()), 0
            if output is None:
                result, notices = pa.Table.from_batches(list(batches), self.schema), []
            else:
                with open_sink(output, self.schema, inputs=self.source.paths) as sink:
                    for batch in batches:
                        sink.write(batch)
                        result += len(batch)
                notices = sink.notices()
        for notice in self.pipeline.reader.notices() + notices:
            logger.warning(notice)
        return result

    def _last_rows(self) -> Iterator[Batch]:
        placed = self.source.placed if isinstance(self.source, Windows) else None
        if placed is None:
            yield from self._last_in_file()
            return
        is_last = np.diff(placed.series, append=-1)[placed.cells] != 0
        for batch in self.source.batches(self.pipeline.reader.names, rows=self.pipeline.predictor.batch_size):
            if (ends := is_last[batch.first : batch.first + len(batch)]).any():
                yield Batch(select(batch.data, ends), batch.rows[ends])

    def _last_in_file(self) -> Iterator[Batch]:
        numbers, position = (
            SeriesNumbers(self.source.name, self.series),
            [*self.pipeline.kept.values(), None][0],
        )
        held, number = None, -1
        for batch in self.source.batches(self.pipeline.reader.names, rows=self.pipeline.predictor.batch_size):
            own = numbers.of(batch, position)
            if held is not None and own[0] != number:
                yield held
            if (ends := np.append(own[1:] != own[:-1], False)).any():
                yield Batch(select(batch.data, ends), batch.rows[ends])
            held, number = Batch(batch.data[len(batch) - 1 :], batch.rows[-1:]), own[-1]
        if held is None:
            raise DataError(f"{self.source.name} has no rows, so there is nothing to continue.")
        yield held

    def _continue(self, batch: Batch) -> pa.RecordBatch:
        found: dict[str, list[NDArray[np.float64]]] = {name: [] for name in self.outputs}
        for done in range(0, self.horizon, self.stride):
            if done:
                batch = self._advanced(batch, {view.column: found[n][-1] for n, view in self.outputs.items()})
            answers = self.pipeline.run(self.pipeline.encode(batch)).answers
            for name, steps in found.items():
                steps.append(answers[name].predictions[:, : self.stride])
        rows, steps_ahead = np.divmod(np.arange(len(batch) * self.horizon), self.horizon)
        kept = [batch.data.column(position).take(to_arrow(rows)) for position in self.pipeline.kept.values()]
        values = (np.hstack(steps)[:, : self.horizon].ravel() for steps in found.values())
        columns = [*kept, *map(to_arrow, (steps_ahead + 1, *values))]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _advanced(self, batch: Batch, predicted: dict[str, NDArray[np.float64]]) -> Batch:
        """The rows as they would be once the predicted steps had passed."""
        columns = batch.data.columns
        for spec in self.config.input_features:
            if (values := predicted.get(spec.column)) is None:
                continue
            position, view = self.pipeline.reader.columns[spec.name].position, View.of(spec)
            cells = batch.data.column(position)
            columns[position] = _extended(cells, values, view.past) if view else to_arrow(values[:, -1])
        return Batch(pa.RecordBatch.from_arrays(columns, names=batch.data.schema.names), batch.rows)


def _extended(windows: pa.Array, values: NDArray[np.float64], size: int) -> pa.Array:
    rows, steps = values.shape
    both = concatenate([parse_lists(windows).numbers, Ragged.of_lengths(values.ravel(), [steps] * rows)])
    pairs = both.take(np.arange(2 * rows).reshape(2, rows).T.ravel())
    return to_window(last(Ragged(pairs.values, pairs.offsets[::2]), size))


def like_kind(table: pa.Table, original: Any) -> Any:
    """Convert a table to the kind that `original` is. Its rows are new, so no pandas index is taken over."""
    return table.to_pandas() if hasattr(original, "iloc") else like(table, original, [])
