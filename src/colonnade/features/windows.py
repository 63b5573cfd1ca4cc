"""A table with more columns: for each row, a number column's values in the rows before it or after it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.config import Config
from colonnade.config.features import FeatureConfig
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.base import to_arrow
from colonnade.features.filling import Filled
from colonnade.features.notes import Notes
from colonnade.tables.parse import arrays
from colonnade.tables.parse.number_lists import parse_lists
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.ragged import Ragged, runs
from colonnade.tables.row_order import RowOrder, row_order
from colonnade.tables.source import Batch, Source, Wrapper
from colonnade.tables.spelling import Evidence, Spelling
from colonnade.tables.splits import Parts, SeriesNumbers

WINDOW = pa.list_(pa.field("neighbour", pa.float64()))
PIECE_VALUES = 2**19
SAMPLE_ROWS = 2_000


class View(NamedTuple):
    """What a feature sees of a column: the `past` rows up to its own, or the `ahead` rows after it."""

    column: str
    past: int
    ahead: int

    @classmethod
    def of(cls, spec: FeatureConfig) -> Self | None:
        """Return the view that a feature asks for, or None if it has neither a window nor a horizon."""
        past, ahead = (spec.preprocessing.get(key) or 0 for key in ("window_size", "horizon"))
        return cls(spec.column, past, ahead) if spec.type == "timeseries" and (past or ahead) else None

    @property
    def name(self) -> str:
        """The name of the column that `Windows` makes for it, such as "sales (last 7)"."""
        return f"{self.column} ({f'last {self.past}' if self.past else f'next {self.ahead}'})"


def views(config: Config) -> dict[str, View]:
    """Check the config's windows and horizons, and return them by the name of the column made for each."""
    for key, specs, refused in (
        ("input_features", config.input_features, ["horizon"]),
        ("output_features", config.output_features, ["window_size", "timeseries_length_limit"]),
    ):
        for index, spec in enumerate(specs):
            for name in refused:
                if spec.type == "timeseries" and spec.preprocessing[name]:
                    raise ConfigError(
                        f"{key}[{index}].preprocessing.{name}: an input takes window_size or "
                        "timeseries_length_limit, and an output takes horizon. Remove the key."
                    )
    found = {view.name: view for view in map(View.of, config.input_features) if view}
    found |= {view.name: view for view in map(View.of, config.output_features) if view}
    if found and config.preprocessing.group:
        raise ConfigError(
            "A model with a window_size or a horizon is validated on the last rows of each series, so it "
            "takes no group. Name its series in preprocessing.series_column."
        )
    if config.preprocessing.series_column and not found:
        raise ConfigError(
            "preprocessing.series_column is for a timeseries with a window_size or a horizon. Remove the key."
        )
    return found


def is_window(array: pa.Array) -> bool:
    """Return whether `to_window` made this array, so that it is not a column of the user's own lists."""
    return pa.types.is_list(array.type) and array.type.value_field.name == WINDOW.value_field.name


def to_window(values: Ragged) -> pa.Array:
    """Return rows of neighbouring values as an Arrow array of lists that `is_window` recognises."""
    buffers = [None, pa.py_buffer(values.offsets.astype(np.int32))]
    return pa.Array.from_buffers(WINDOW, len(values), buffers, children=[to_arrow(values.values)])


def windowed(source: Source, config: Config) -> Source:
    """Return the source with what the config takes from other rows: filled cells, windows and horizons."""
    if fills := [spec for spec in config.input_features if spec.neighbour_fill]:
        source = Filled(source, fills)
    return Windows(source, config) if views(config) else source


class Windows(Wrapper):
    """A table with one more column for each `View`, which lists each row's earlier or later values.

    Where the viewed column holds lists already, the new column is that one as it is. With `parts`, which says
    whether each row trains, validates or tests, a window has no value from a later part, and a horizon lies
    within its row's own part.
    """

    def __init__(self, source: Source, config: Config, parts: Parts | None = None) -> None:
        super().__init__(source)
        self.config, self.parts, self.views = config, parts, views(config)
        offered = [name for name, view in self.views.items() if source.find(view.column) is not None]
        self.names = list(dict.fromkeys([*source.names, *offered]))
        self._parsers: dict[str, Spelling | None] = {}
        self._notes: dict[str, Notes] = {}

    @property
    def slides(self) -> bool:
        """Whether any row's features come from other rows."""
        return any(self.parser(name) for name in self.names if name in self.views)

    @cached_property
    def placed(self) -> RowOrder | None:
        """Where the rows belong by the table's clock, if that isn't as they stand."""
        preprocessing = self.config.preprocessing
        return (
            row_order(self.source, preprocessing.series_column, preprocessing.time) if self.slides else None
        )

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        own = self.source.schema_of([self._base(name) for name in columns]).types
        return pa.schema(
            (name, WINDOW if self.parser(name) else kind) for name, kind in zip(columns, own, strict=True)
        )

    def locate(self, names: Sequence[str]) -> list[str]:
        for name in names:  # Lists may stand in for the windows, but then they say nothing of what follows.
            if (
                name in self.views
                and self.views[name].ahead
                and self._is_input(self.views[name])
                and not self.parser(name)
            ):
                raise DataError(
                    f"{self._where(self._base(name))} holds lists, and is both an input and an output, so "
                    "it would give the answer away. Put the steps to predict in another column, or give "
                    "each step a row."
                )
        found = self.source.locate(
            [self.views[name].column if name in self.views else name for name in names]
        )
        return [name if name in self.views else own for name, own in zip(names, found, strict=True)]

    def all_notices(self) -> list[str]:
        counted = [notes.notice(where) for where, notes in self._notes.items() if notes.counts]
        spelling = [notice for parser in self._parsers.values() if parser for notice in parser.notices()]
        placed = vars(self).get("placed")
        return self.source.all_notices() + spelling + counted + ([placed.notice] if placed else [])

    def _base(self, name: str) -> str:
        return self.source.locate([self.views[name].column])[0] if name in self.views else name

    def _is_input(self, view: View) -> bool:
        return any(spec.column == view.column for spec in self.config.input_features)

    def _where(self, column: str) -> str:
        return f"{self.name}, column {quote(column)}"

    def parser(self, name: str) -> Spelling | None:
        """Return what reads the numbers behind a view, or None if `name` is no view of single numbers."""
        if name not in self.views:
            return None
        if (column := self._base(name)) not in self._parsers:
            self._parsers[column] = self._detect(column, self.views[name])
        return self._parsers[column]

    def _detect(self, column: str, view: View) -> Spelling | None:
        evidence = Evidence(self.source, [column])
        horizons = [each.ahead for each in self.views.values() if each.column == view.column and each.ahead]
        plain = self._is_input(view) or self.dialect == "semicolon"
        if _holds_lists(
            evidence.sample(column)[:SAMPLE_ROWS], () if plain else horizons, self.options.decimal
        ):
            return None
        return Spelling.of(evidence, column, NumberParser.detect_in, evidence.context(column))

    def batches(
        self,
        columns: Sequence[str] | None = None,
        *,
        rows: int = 16384,
        shard: tuple[int, int] = (0, 1),
        with_others: bool = False,
    ) -> Iterator[Batch]:
        """Yield the source's batches with their windows, under the source's row numbers.

        Every shard passes over the whole table, since a window needs the rows of other shards.
        """
        wanted = self.names if columns is None else self.locate(columns)
        read = list(dict.fromkeys(wanted)) or self.names[:1]
        for batch in islice(self._slid(read, rows, with_others), shard[0], None, shard[1]):
            yield batch.select(wanted)

    def _slid(self, columns: list[str], rows: int, with_others: bool) -> Iterator[Batch]:
        sliding = {name: self.views[name] for name in columns if self.parser(name)}
        bases, series = [self._base(name) for name in columns], self.config.preprocessing.series_column
        grouping = self.source.locate([series]) if series and sliding else []
        width = sum(view.past + view.ahead for view in sliding.values())
        rows = max(min(rows, PIECE_VALUES // max(width, 1)), 1)
        if sliding and self.placed:
            yield from self._gathered(
                columns, sliding, self.source.batches(bases, rows=rows, with_others=with_others)
            )
            return
        slider, numbers = _Slider(sliding, self.parts), SeriesNumbers(self.name, series)
        notes = {self._base(name): Notes() for name in sliding}
        for batch in self.source.batches([*bases, *grouping], rows=rows, with_others=with_others):
            values = {column: self._read(batch, bases.index(column), notes[column]) for column in notes}
            own = {name: values[self._base(name)] for name in sliding}
            yield from slider.push(_renamed(batch, columns), own, numbers.of(batch, -1 if grouping else None))
        yield from slider.flush(waiting=0)
        self._notes |= {self._where(column): each for column, each in notes.items()}

    def _gathered(
        self, columns: list[str], sliding: dict[str, View], batches: Iterator[Batch]
    ) -> Iterator[Batch]:
        """A row's neighbours in time may be anywhere in the file, so viewed columns are held in memory."""
        placed, values = self.placed, {}
        assert placed is not None
        for column in dict.fromkeys(map(self._base, sliding)):
            notes = self._notes[self._where(column)] = Notes()
            values[column] = np.full(len(placed.series), np.nan)
            values[column][placed.cells] = np.concatenate(
                [self._read(each, 0, notes) for each in self.source.batches([column])]
            )
        spans = np.diff(placed.cells[placed.order], append=len(placed.series))
        slider = _Slider(sliding, None if self.parts is None else np.repeat(self.parts[placed.order], spans))
        slider.series = placed.series
        for batch in (_renamed(each, columns) for each in batches):
            data, cells = batch.data, placed.cells[batch.first : batch.first + len(batch)]
            for name, view in sliding.items():
                window = to_window(slider.slide(values[self._base(name)], view, cells))
                data = data.set_column(columns.index(name), name, window)
            yield replace(batch, data=data)

    def _read(self, batch: Batch, position: int, notes: Notes) -> NDArray[np.float64]:
        cells, parser = batch.data.column(position), self._parsers[batch.data.schema.names[position]]
        assert parser is not None
        notes.begin(cells, batch.rows)
        return notes.count(parser.parse(cells, batch.rows))


def _renamed(batch: Batch, names: list[str]) -> Batch:
    """The batch's first columns, under these names."""
    data = pa.RecordBatch.from_arrays(batch.data.columns[: len(names)], names=names)
    return replace(batch, data=data, others=batch.others and _renamed(batch.others, names))


def _holds_lists(sample: pa.Array, lengths: Sequence[int], decimal: str | None) -> bool:
    """Return whether a column's cells are lists, and not single numbers.

    1,5 and 100 200 may be one number or two. They are one, unless lists of that length are expected.
    """
    if sample.type.id not in arrays.TEXT:
        return pa.types.is_nested(sample.type)
    numbers = parse_lists(sample, decimal).numbers
    found = numbers.any(~np.isnan(numbers.values))
    single = max(np.isfinite(NumberParser.lenient(mark).parse(sample).values).sum() for mark in ".,")
    expected = np.isin(numbers.lengths[found], [each for each in lengths if each > 1])
    return bool(2 * single < found.sum() or (found.any() and expected.all()))


class _Slider:
    """Holds the values that later windows need, and the rows that wait for their horizon."""

    def __init__(self, sliding: dict[str, View], parts: Parts | None) -> None:
        self.views, self.parts = sliding, parts
        self.past = max((view.past for view in sliding.values()), default=0)
        self.ahead = max((view.ahead for view in sliding.values()), default=0)
        self.waiting: list[Batch] = []
        self.values = dict.fromkeys(sliding, np.empty(0))
        self.series: NDArray[Any] = np.empty(0, np.int64)
        self.first = 0  # The row number of the first value held.

    def push(
        self, batch: Batch, values: dict[str, NDArray[np.float64]], series: NDArray[np.int64]
    ) -> Iterator[Batch]:
        self.waiting.append(batch)
        self.values = {name: np.append(held, values[name]) for name, held in self.values.items()}
        self.series = np.append(self.series, series)
        return self.flush(self.ahead)

    def flush(self, waiting: int) -> Iterator[Batch]:
        """Yield, with their windows, the batches that at least `waiting` rows have come after."""
        while self.waiting and (held := sum(map(len, self.waiting))) - len(self.waiting[0]) >= waiting:
            batch = self.waiting.pop(0)
            data = batch.data
            places = np.arange(len(data)) + len(self.series) - held
            for name, view in self.views.items():
                window = to_window(self.slide(self.values[name], view, places))
                data = data.set_column(data.schema.names.index(name), name, window)
            spent = max(int(places[-1]) + 1 - self.past, 0)
            self.values = {name: values[spent:] for name, values in self.values.items()}
            self.series, self.first = self.series[spent:], self.first + spent
            yield replace(batch, data=data)

    def slide(self, values: NDArray[np.float64], view: View, places: NDArray[np.int64]) -> Ragged:
        """Return what the view sees of the values from each of these places."""
        parts = np.zeros(len(values), np.int8)
        if self.parts is not None:
            parts = self.parts.take(self.first + np.arange(len(values)), mode="clip")
        if view.ahead:
            stretches = self.series + np.append(0, np.cumsum(parts[1:] != parts[:-1]))
            whole = places + view.ahead < np.searchsorted(stretches, stretches[places], "right")
            return Ragged.of_lengths(values[runs(places + 1, whole * view.ahead)], whole * view.ahead)
        starts = np.maximum(places - view.past + 1, np.searchsorted(self.series, self.series[places]))
        lengths = places + 1 - starts
        taken = runs(starts, lengths)
        hidden = parts[taken] > np.repeat(parts[places], lengths)
        return Ragged.of_lengths(np.where(hidden, np.nan, values[taken]), lengths)
