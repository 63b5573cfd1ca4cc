"""Delimited text as a Source."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.csv as csv

from colonnade.data.files import File
from colonnade.data.options import ReadOptions
from colonnade.data.source import Source


class DelimitedSource(Source):
    typed = False
    dialect = "comma"

    def __init__(self, file: File, options: ReadOptions, expected: Sequence[str], kind: str) -> None:
        self.name, self.paths, self.options, self._file = file.name, file.paths, options, file
        self._parse = csv.ParseOptions(delimiter="\t" if kind == "tsv" else ",", newlines_in_values=True)
        names = csv.open_csv(file.path, parse_options=self._parse).schema.names
        self.schema = pa.schema([(name, pa.string()) for name in names])

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        convert = csv.ConvertOptions(column_types=self.schema, include_columns=list(columns))
        yield from csv.open_csv(self._file.path, parse_options=self._parse, convert_options=convert)
