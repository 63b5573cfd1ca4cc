"""Writers of Parquet, CSV, TSV and JSON Lines that stream, and replace their target atomically."""

import contextlib
import json
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import DataError, quote
from colonnade.system.atomic import StrPath, atomic_file, check_apart
from colonnade.tables import limits, rendering, values
from colonnade.tables.strings import content, literal

_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": ",",
    ".tsv": "\t",
    ".jsonl": "json",
    ".ndjson": "json",
}
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_GROUP_BYTES = 8 * limits.MB
_GROUP_ROWS = 32768


class Sink(ABC):
    """A file that batches of one schema are written to. `open_sink` makes one.

    Small batches are gathered first, since every write has a cost per column.
    """

    def __init__(self, name: str, schema: pa.Schema) -> None:
        self.name, self.schema = name, schema
        self._held: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        """Add a batch, which is cast to the schema if need be."""
        self._held.append(batch if batch.schema.equals(self.schema) else batch.cast(self.schema))
        self._rows += batch.num_rows
        # Each array also costs about half a kilobyte, which is most of a tiny batch.
        self._bytes += batch.get_total_buffer_size() + 512 * batch.num_columns
        if self._bytes >= _GROUP_BYTES or self._rows >= _GROUP_ROWS:
            self.flush()

    def flush(self) -> None:
        """Write the batches that have been gathered."""
        held, rows = self._held, self._rows
        self._held, self._rows, self._bytes = [], 0, 0
        if rows:
            self._write(pa.Table.from_batches(held, self.schema))

    def notices(self) -> list[str]:
        """Return what the user should know about the rows written so far."""
        return []

    @abstractmethod
    def _write(self, table: pa.Table) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Finish the file. Gathered batches are lost unless `flush` is called first."""


class _ParquetSink(Sink):
    def __init__(self, name: str, schema: pa.Schema, stream: pa.NativeFile) -> None:
        import pyarrow.parquet as pq

        super().__init__(name, schema)
        # Only labels repeat enough for a dictionary to pay; hashing floats is most of the default's time.
        labels = [field.name for field in schema if values.plain(field.type) == pa.string()]
        self._writer = pq.ParquetWriter(stream, schema, use_dictionary=labels)

    def _write(self, table: pa.Table) -> None:
        self._writer.write_table(table)

    def close(self) -> None:
        self._writer.close()


class _TextSink(Sink):
    def __init__(self, name: str, schema: pa.Schema, stream: pa.NativeFile) -> None:
        super().__init__(name, schema)
        self._stream = stream

    def _write(self, table: pa.Table) -> None:
        for batch in table.combine_chunks().to_batches(16384):
            columns = [values.conform(column, values.plain(column.type)) for column in batch.columns]
            self._stream.write(content(self._lines(columns)))

    @abstractmethod
    def _lines(self, columns: list[pa.Array]) -> pa.Array: ...

    def close(self) -> None:
        self._stream.flush()


class _JsonLinesSink(_TextSink):
    def _lines(self, columns: list[pa.Array]) -> pa.Array:
        parts: list[str | pa.Array] = []
        for name, column in zip(self.schema.names, columns, strict=True):
            key = json.dumps(name, ensure_ascii=False)
            parts += [f",{key}:" if parts else f"{{{key}:", rendering.as_json(column)]
        return rendering.join(*parts, "}\n")


class _DelimitedSink(_TextSink):
    def __init__(
        self, name: str, schema: pa.Schema, stream: pa.NativeFile, delimiter: str, guard: bool
    ) -> None:
        super().__init__(name, schema, stream)
        self._delimiter, self._guard = delimiter, guard
        self._guarded: Counter[str] = Counter()
        header = [pa.repeat(literal(column), 1) for column in schema.names]
        stream.write(content(self._lines(header)))

    def _lines(self, columns: list[pa.Array]) -> pa.Array:
        # A blank line would be dropped by most readers, and with it the row.
        missing = literal('""' if len(columns) == 1 else "")
        cells = []
        for name, column in zip(self.schema.names, columns, strict=True):
            text = rendering.as_text(column)
            if not rendering.is_numeric(column.type):
                if self._guard:
                    text, count = rendering.guard(text)
                    self._guarded[name] += count
                text = rendering.quoted(text, self._delimiter)
            if len(columns) == 1:
                text = pc.if_else(pc.equal(text, literal("")), missing, text)
            cells.append(pc.coalesce(text, missing) if text.null_count else text)
        cells[-1] = rendering.join(cells[-1], "\n")
        return rendering.join(*cells, separator=self._delimiter)

    def notices(self) -> list[str]:
        self.flush()
        names = list(+self._guarded)
        if not names:
            return []
        total, where = self._guarded.total(), ", ".join(map(quote, names[:5])) + ("…" if names[5:] else "")
        return [
            f"{self.name}: {total:,} cell{'s' * (total > 1)} in {where} would run as a formula "
            "in a spreadsheet, and got an apostrophe in front. --no_guard_formulas turns this off."
        ]


def check_output(path: StrPath, inputs: Sequence[str] = ()) -> None:
    """Refuse a path that `open_sink` would refuse, before any work is done."""
    _format(path)
    check_apart(path, inputs)


def _format(path: StrPath) -> tuple[str, str | None]:
    if "://" in os.fspath(path):
        raise DataError(f"Can't write {path}: outputs are local files. Write one, then copy it there.")
    name = Path(Path(path).name.lower() or "_")
    compression = _COMPRESSIONS.get(name.suffix)
    kind = _FORMATS.get((Path(name.stem) if compression else name).suffix)
    if kind is None or (compression and kind == "parquet"):
        raise DataError(f"Can't write the format of {path}. End its name in .parquet, .csv, .tsv or .jsonl.")
    return kind, compression


@contextlib.contextmanager
def open_sink(
    path: StrPath, schema: pa.Schema, *, inputs: Sequence[str] = (), guard_formulas: bool = True
) -> Iterator[Sink]:
    """Open a writer for the format that the extension names. The file appears when the block ends well.

    Args:
        path: The file to write.
        schema: The schema of its rows.
        inputs: The files that are being read, which must not be overwritten.
        guard_formulas: Whether CSV and TSV cells that a spreadsheet would run get an apostrophe in front.
    """
    check_output(path, inputs)
    (kind, compression), name = _format(path), os.fspath(path)
    with atomic_file(path) as temporary, pa.output_stream(temporary, compression=compression) as stream:
        sink: Sink
        if kind == "parquet":
            sink = _ParquetSink(name, schema, stream)
        elif kind == "json":
            sink = _JsonLinesSink(name, schema, stream)
        else:
            sink = _DelimitedSink(name, schema, stream, kind, guard_formulas)
        try:
            yield sink
            sink.flush()
        except BaseException:
            # A second failure while closing must not hide the first.
            with contextlib.suppress(OSError, pa.ArrowException):
                sink.close()
            raise
        sink.close()


def write_json(path: StrPath, value: Any) -> None:
    """Write UTF-8 JSON atomically. Numbers that aren't finite become null."""
    text = json.dumps(values.jsonable(value), indent=2, ensure_ascii=False)
    with atomic_file(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
