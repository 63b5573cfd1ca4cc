"""The one way in: anything that holds a table becomes a Source."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from colonnade.errors import DataError
from colonnade.tables.frames import open_frame
from colonnade.tables.options import WORKBOOKS, ReadOptions
from colonnade.tables.parts import PartsSource
from colonnade.tables.read.columnar import FeatherSource, ParquetSource
from colonnade.tables.read.delimited.reader import DelimitedSource
from colonnade.tables.read.files import File, find_files
from colonnade.tables.read.media_folder import check_lists_media, hidden_media, open_media
from colonnade.tables.source import Source


def open_source(data: Any, options: ReadOptions | None = None, expected: Sequence[str] = ()) -> Source:
    """Return the source for a path, glob, folder, URI, list of those, or table in memory.

    `expected` are the columns that the caller will ask for. They are evidence of where the header is.
    """
    if isinstance(data, Source):
        return data
    source = _open(data, options or ReadOptions(), expected)
    source.reopen = partial(open_source, data, options, expected)
    return source


def _open(data: Any, options: ReadOptions, expected: Sequence[str]) -> Source:
    locations = data if isinstance(data, list | tuple) else [data]
    if not locations:
        raise DataError("The list of rows or files is empty.")
    if all(isinstance(location, str | os.PathLike) for location in locations):
        return _open_files([os.fsdecode(location) for location in locations], options, expected)
    source = open_frame(data, options)
    if source is None:
        raise DataError(
            f"Can't read a table from this {type(data).__name__}. Give a path, a list of paths, "
            "a dict of columns, a list of dicts, or a pandas, polars or Arrow table."
        )
    return source


def _open_files(locations: list[str], options: ReadOptions, expected: Sequence[str]) -> Source:
    if len(locations) == 1 and (media := open_media(locations[0], options)):
        return media
    open_tables = partial(_open_tables, locations, options, expected)
    if len(locations) == 1 and not options.format and (hidden := hidden_media(locations[0])):
        return check_lists_media(locations[0], hidden, open_tables)
    return open_tables()


def _open_tables(locations: list[str], options: ReadOptions, expected: Sequence[str]) -> Source:
    files = [file.unzipped() for location in locations for file in find_files(location)]
    if len(files) == 1 and not files[0].partitions:
        return _open_file(files[0], options, expected)
    # Spark writes an empty file for an empty partition.
    files = [file for file in files if file.stored()[0]] or files
    parts = [_open_file(files[0], options, expected)]
    parts += [_open_file(file, options, [*expected, *parts[0].names]) for file in files[1:]]
    name = locations[0] if len(locations) == 1 else f"{locations[0]} (and {len(locations) - 1} more)"
    return PartsSource(name, parts, [file.partitions for file in files])


def _open_file(file: File, options: ReadOptions, expected: Sequence[str]) -> Source:
    if not file.stored()[0]:
        raise DataError(f"{file.name} is empty (0 bytes). Save or export it again.")
    kind = options.format or file.format()
    if kind == "parquet":
        return ParquetSource(file, options)
    if kind == "feather":
        return FeatherSource(file, options)
    # The rarer formats' readers are imported only for their files, so that a prediction starts sooner.
    if kind in WORKBOOKS:
        from colonnade.tables.read.workbook import read_sheets

        sheets = read_sheets(file, options, expected, kind)
        return sheets[0] if len(sheets) == 1 else PartsSource(file.name, sheets, [{}] * len(sheets))
    if kind in ("json", "jsonl"):
        from colonnade.tables.read.json_files import JsonSource

        return JsonSource(file, options, kind)
    return DelimitedSource(file, options, expected)
