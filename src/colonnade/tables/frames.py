"""Tables that are already in memory, and the way back to the caller's kind of table."""

import datetime as dt
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.errors import DataError, quote
from colonnade.tables import limits, values
from colonnade.tables.names import unique
from colonnade.tables.options import ReadOptions
from colonnade.tables.source import Source

_CHUNK_ROWS = 65536
_SINGLE = (str, int, float, Decimal, type(None))
_SCALARS = {
    float: pa.float64(),
    int: pa.int64(),
    str: pa.string(),
    bool: pa.bool_(),
    type(None): pa.null(),
    dt.date: pa.date32(),
}


def _is(data: object, library: str, kind: str) -> bool:
    # Whoever holds such a frame has imported its library, so there is no need to import it here.
    return library in sys.modules and isinstance(data, getattr(sys.modules[library], kind, ()))


class FrameSource(Source):
    """A table in memory, whose columns are each converted to Arrow when they are first read.

    Args:
        name: What messages call the table.
        labels: The names of its columns, of any type.
        rows: Its number of rows.
        fetch: Returns the cells of the column at a position.
        options: The reading settings.
    """

    def __init__(
        self, name: str, labels: Sequence[Any], rows: int, fetch: Callable[[int], Any], options: ReadOptions
    ) -> None:
        limits.check_columns(len(labels), name)
        self.name, self.options, self.estimated_rows = name, options, rows
        self.names = _names(labels)
        self._positions = {column: position for position, column in enumerate(self.names)}
        self._fetch = fetch
        self._converted: dict[str, pa.Array | pa.ChunkedArray] = {}

    @cached_property
    def schema(self) -> pa.Schema:
        return self.schema_of(self.names)

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return values.plain_schema(columns, [self._column(name).type for name in columns], self.name)

    def single_valued(self, columns: Sequence[str]) -> list[str]:
        """Return the columns whose cells are numbers or text.

        Each is judged first by one cell, so that a column of pictures or arrays isn't converted for nothing.
        """
        tops = (values.native(next(iter(self._fetch(self._positions[name])), None)) for name in columns)
        simple = [name for name, top in zip(columns, tops, strict=True) if isinstance(top, _SINGLE)]
        return super().single_valued(simple)

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = self.schema_of(columns)
        table = pa.Table.from_arrays([self._column(name) for name in columns], names=list(columns))
        for batch in table.to_batches(_CHUNK_ROWS):
            yield values.conform_batch(batch.columns, schema)

    def _column(self, name: str) -> pa.Array | pa.ChunkedArray:
        if name not in self._converted:
            place = f"{self.name}, column {quote(name)},"
            self._converted[name] = _convert(self._fetch(self._positions[name]), place)
        return self._converted[name]


class LazySource(Source):
    """A polars query, run again for each pass."""

    def __init__(self, query: Any, options: ReadOptions) -> None:
        self.name, self.options, self._query = "the polars query", options, query
        empty = query.clear().collect()
        kinds = [_convert(series, self.name).type for series in empty.get_columns()]
        kinds = [pa.string() if pa.types.is_null(kind) else kind for kind in kinds]
        self.schema = values.plain_schema(_names(empty.columns), kinds, self.name)

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        polars, schema = sys.modules["polars"], self.schema_of(columns)
        # By position, because polars reads a name such as "*" as a pattern.
        query = self._query.select(polars.nth([self.schema.get_field_index(name) for name in columns]))
        try:
            for frame in query.collect_batches() if hasattr(query, "collect_batches") else [query.collect()]:
                arrays = [_convert(series, self.name) for series in frame.get_columns()]
                for batch in pa.Table.from_arrays(arrays, names=list(columns)).to_batches(_CHUNK_ROWS):
                    yield values.conform_batch(batch.columns, schema)
        except polars.exceptions.PolarsError as error:
            raise DataError(f"The polars query failed: {error}") from error


def _names(labels: Sequence[Any]) -> list[str]:
    return unique([str(label) for label in labels])


def _convert(cells: Any, place: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if _is(cells, "polars", "Series"):
        return (
            values.column(cells, place) if cells.dtype == sys.modules["polars"].Object else cells.to_arrow()
        )
    if _is(cells, "torch", "Tensor"):
        cells = cells.tolist()
    if getattr(cells, "ndim", 0) == 1 and cells.dtype != object:
        try:
            array = pa.array(cells, from_pandas=True)
            # Bands and periods are stored as pairs and counts, which say less than their text does.
            if not isinstance(values.plain(array.type), pa.BaseExtensionType):
                return array
        except (pa.ArrowException, TypeError, ValueError):
            pass  # complex numbers, sparse columns, categories of mixed types
    return values.column(cells, place)


def open_frame(data: Any, options: ReadOptions) -> Source | None:
    """Return the source for a table in memory, or None if `data` isn't one."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return FrameSource("the Arrow table", data.schema.names, data.num_rows, data.column, options)
    if _is(data, "pandas", "DataFrame"):
        return FrameSource(
            "the data frame", list(data.columns), len(data), lambda i: data.iloc[:, i], options
        )
    if _is(data, "polars", "DataFrame"):
        return FrameSource("the data frame", data.columns, data.height, data.to_series, options)
    if _is(data, "polars", "LazyFrame"):
        return LazySource(data, options)
    if isinstance(data, Mapping):
        cells = list(data.values())
        return FrameSource("the dict of columns", list(data), _length(data), cells.__getitem__, options)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        keys = list({key: None for row in data for key in row})
        return FrameSource(
            "the list of rows", keys, len(data), lambda i: [row.get(keys[i]) for row in data], options
        )
    if hasattr(data, "__arrow_c_stream__") and not _is(data, "pandas", "Series"):
        try:
            return open_frame(pa.table(data), options)
        except (pa.ArrowException, TypeError):
            return None
    return None


def _length(columns: Mapping[Any, Any]) -> int:
    lengths = {}
    for name, cells in columns.items():
        scalar = not hasattr(cells, "__len__") or getattr(cells, "ndim", 1) == 0
        if scalar or isinstance(cells, str | bytes | Mapping | set):
            raise DataError(
                f"Column {quote(name)} holds {quote(cells)}, not a list of values. "
                "For a single row, use predict_one or pass [row]."
            )
        lengths[len(cells)] = name
    if len(lengths) > 1:
        found = ", ".join(f"{quote(name)} has {length}" for length, name in list(lengths.items())[:4])
        raise DataError(f"Columns must have the same number of values, but {found}.")
    return next(iter(lengths), 0)


def record_batch(row: Mapping[str, Any], names: Sequence[str]) -> pa.RecordBatch:
    """Return one row as a batch with these columns. An absent key is a missing cell.

    The cells get the types that they would have in a list of rows.
    """
    cells = [values.native(row.get(name)) for name in names]
    others = {at for at, cell in enumerate(cells) if type(cell) is not float and not _is_simple(cell)}
    for at in others:
        cells[at] = None
    # One call converts every simple cell; a call per column costs several times as much.
    struct = _struct(tuple(names), tuple(map(type, cells)))
    batch = pa.RecordBatch.from_struct_array(pa.array([tuple(cells)], struct))
    if not others:
        return batch
    arrays = [_cell(row[name], name) if at in others else batch.column(at) for at, name in enumerate(names)]
    return pa.RecordBatch.from_arrays(arrays, names=list(names))


def _is_simple(cell: Any) -> bool:
    kind = type(cell)
    if kind is str:
        # Text that isn't printable may hold half of a surrogate pair.
        return len(cell) <= limits.MAX_CELL_BYTES // 4 and (cell.isascii() or cell.isprintable())
    return -(2**63) <= cell < 2**63 if kind is int else kind in _SCALARS


@lru_cache(maxsize=64)
def _struct(names: tuple[str, ...], kinds: tuple[type, ...]) -> pa.DataType:
    return pa.struct([_field(name, kind) for name, kind in zip(names, kinds, strict=True)])


@lru_cache(maxsize=16384)
def _field(name: str, kind: type) -> pa.Field:
    return pa.field(name, _SCALARS[kind])


def _cell(cell: Any, name: str) -> pa.Array:
    array = values.column([cell], f"Column {name!r}")
    if array.get_total_buffer_size() > limits.MAX_CELL_BYTES + 8:
        raise limits.too_large(f"Column {quote(name)}", "cell", limits.MAX_CELL_BYTES, "Shorten it.")
    return array


def like(table: pa.Table, original: Any, kept: Sequence[str]) -> Any:
    """Return `table` as the kind of table that `original` is, such as a pandas or polars frame.

    The `kept` columns are taken from the original, so they keep their types. Those that `table` lacks are put
    first.
    """
    if _is(original, "pandas", "DataFrame"):
        return _like_pandas(table, original, kept)
    if _is(original, "polars", "LazyFrame"):
        polars = sys.modules["polars"]
        positions = _positions(original.collect_schema().names(), kept)
        original = (
            original.select(polars.nth(list(positions.values()))).collect() if kept else polars.DataFrame()
        )
    if _is(original, "polars", "DataFrame"):
        polars = sys.modules["polars"]
        positions = _positions(original.columns, kept)
        return polars.DataFrame(
            [
                original.to_series(positions[name]) if name in positions else polars.Series(name, table[name])
                for name in _order(table, positions)
            ]
        )
    if kept and isinstance(original, pa.Table | pa.RecordBatch):
        positions = _positions(original.schema.names, kept)
        order = _order(table, positions)
        return pa.table([original.column(positions[n]) if n in positions else table[n] for n in order], order)
    return table


def _like_pandas(table: pa.Table, original: Any, kept: Sequence[str]) -> Any:
    positions = _positions(list(original.columns), kept)
    frame = table.select([name for name in table.column_names if name not in positions]).to_pandas()
    frame = frame.reindex(np.arange(len(original))) if frame.columns.empty else frame
    for place, name in enumerate(_order(table, positions)):
        if name in positions:
            # By position, because an index may repeat its labels.
            frame.insert(place, name, original.iloc[:, positions[name]].reset_index(drop=True))
    frame.index = original.index
    return frame


def _positions(labels: Sequence[Any], kept: Sequence[str]) -> dict[str, int]:
    """Where each kept column is in the original. One under another spelling is left to `table`."""
    places = {name: position for position, name in enumerate(_names(labels))} if kept else {}
    return {name: places[name] for name in kept if name in places}


def _order(table: pa.Table, kept: Mapping[str, int]) -> list[str]:
    present = set(table.column_names)
    return [name for name in kept if name not in present] + table.column_names


def first_rows(data: Any, rows: int) -> Any:
    """Return the first rows of the kinds of table that `like` takes kept columns from, and others whole."""
    if hasattr(data, "head"):
        return data.head(rows)
    return data.slice(0, rows) if hasattr(data, "slice") else data
