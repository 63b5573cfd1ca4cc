"""Parquet and Arrow (Feather) files."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from colonnade.tables import limits, values
from colonnade.tables.names import unique
from colonnade.tables.options import ReadOptions
from colonnade.tables.read.files import File
from colonnade.tables.source import Source

_CHUNK_ROWS = 16384
_CHUNK_BYTES = 16 * limits.MB


class _ColumnarSource(Source):
    format: str

    def __init__(self, file: File, options: ReadOptions, stored: pa.Schema) -> None:
        self.name, self.paths, self.options, self._file = file.name, file.paths, options, file
        self._stored = stored.names
        self.schema = values.plain_schema(unique(self._stored), stored.types, self.name)

    def describe(self) -> dict[str, Any]:
        renamed = {new: old for new, old in zip(self.names, self._stored, strict=True) if new != old}
        return super().describe() | {"format": self.format, "renamed_columns": renamed}


class ParquetSource(_ColumnarSource):
    """A Parquet file. Each row group is a piece that can be read by itself."""

    format = "parquet"

    def __init__(self, file: File, options: ReadOptions) -> None:
        with file.open() as raw:
            reader = _parquet(raw)
            super().__init__(file, options, reader.schema_arrow)
            self.estimated_rows = reader.metadata.num_rows
            self.piece_rows = [reader.metadata.row_group(at).num_rows for at in range(reader.num_row_groups)]

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._groups(columns, range(len(self.piece_rows)))

    def piece(self, columns: Sequence[str], index: int) -> Iterator[pa.RecordBatch]:
        return self._groups(columns, [index])

    def _groups(self, columns: Sequence[str], indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        schema = self.schema_of(columns)
        # Repeated and empty names can only be told apart by position.
        by_name = self._stored == self.names
        keys = [name if by_name else self.schema.get_field_index(name) for name in columns]
        with self._file.open() as raw:
            reader = _parquet(raw)
            for index in indices:
                group = reader.metadata.row_group(index)
                row_bytes = max(group.total_byte_size // max(group.num_rows, 1), 8 * len(columns))
                rows = max(1, min(_CHUNK_ROWS, _CHUNK_BYTES // row_bytes))
                for batch in reader.iter_batches(rows, [index], keys if by_name else None, use_threads=False):
                    yield values.conform_batch(batch.select(keys).columns, schema)


def _parquet(raw: pa.NativeFile) -> Any:
    import pyarrow.parquet as pq

    # With a buffer and no pre-buffering, a column is read a page at a time, however large its row group.
    return pq.ParquetFile(raw, pre_buffer=False, buffer_size=1 << 15)


class FeatherSource(_ColumnarSource):
    """An Arrow IPC (Feather) file, in the file format or the stream format."""

    format = "feather"

    def __init__(self, file: File, options: ReadOptions) -> None:
        with file.open() as raw:
            self._streamed = raw.read(6) != b"ARROW1"
            raw.seek(0)
            reader = pa.ipc.open_stream(raw) if self._streamed else pa.ipc.open_file(raw)
            super().__init__(file, options, reader.schema)
            if not self._streamed and self.names:
                reader = pa.ipc.open_file(raw, options=pa.ipc.IpcReadOptions(included_fields=[0]))
                count = reader.num_record_batches
                # All batches but the last are usually of one size.
                first, last = (len(reader.get_batch(at)) if count else 0 for at in (0, count - 1))
                self.estimated_rows = first * (count - 1) + last

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = self.schema_of(columns)
        positions = [self.schema.get_field_index(name) for name in columns]
        ranks = {position: rank for rank, position in enumerate(sorted(positions))}
        settings = pa.ipc.IpcReadOptions(included_fields=list(ranks), use_threads=False)
        with self._file.open() as raw:
            if self._streamed:
                batches = pa.ipc.open_stream(raw, options=settings)
            else:
                reader = pa.ipc.open_file(raw, options=settings)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                for start in range(0, batch.num_rows, _CHUNK_ROWS):
                    piece = batch.slice(start, _CHUNK_ROWS)
                    yield values.conform_batch([piece.column(ranks[place]) for place in positions], schema)
