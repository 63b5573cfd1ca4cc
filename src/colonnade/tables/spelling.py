"""The evidence of how a table's columns are spelled, and a parser for each of its files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import quote
from colonnade.tables.parse.arrays import TEXT, plain
from colonnade.tables.parse.parsed import Context, Parsed
from colonnade.tables.source import Source

SAMPLE_ROWS = 10_000
SAMPLE_CELLS = 1_000_000
# How much of a file's other columns, and of a folder's other files, is looked at.
BESIDE_COLUMNS, SIBLING_FILES, OTHER_ROWS = 64, 64, 500


class Parser(Protocol):
    """Reads one column of one file as numbers, by a convention that is fixed before the first row."""

    @property
    def notice(self) -> str | None:
        """What the user should hear if the convention was a guess, or else None."""

    def parse(self, array: pa.Array) -> Parsed:
        """Return the cells as float64 values, with a mask of those that can't be read."""

    def convention(self) -> dict[str, Any]:
        """Return the convention as JSON values, which a model saves and gives back as `Context.trained`."""


Detect = Callable[[Callable[[], pa.Array], Context], Parser | None]


def sample_rows(columns: int) -> int:
    """Return how many of a table's first rows settle its spellings."""
    return min(SAMPLE_ROWS, max(SAMPLE_CELLS // columns, 100))


class Evidence:
    """What a table shows of the spelling of the columns in `names`. Nothing is read until it is needed."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self.source, self.names = source, list(names)
        self._head = cache(partial(source.head, self.names, sample_rows(len(self.names) or 1)))
        self._text_columns = cache(self._read_text_columns)
        self._siblings = cache(self._read_siblings)
        self._last_file: tuple[int, Evidence] | None = None

    def context(self, name: str, trained: dict[str, Any] | None = None, training: bool = False) -> Context:
        """Return what a parser is told about a column. `trained` is the convention that a model saved."""
        source = self.source
        return Context(
            f"{source.name}, column {quote(name)}",
            source.dialect,
            source.options,
            trained,
            training,
            source.folders,
            header_unit=source.units.get(name, ""),
            later=partial(self._cells, name),
            beside=lambda: (cells for other, cells in self._text_columns().items() if other != name),
        )

    def sample(self, name: str) -> pa.Array:
        """Return the cells that settle a column's spelling.

        They are its first cells, or if those are blank, the first batch that isn't.
        """
        sample = plain(self._head().column(name))
        if sample.type.id in TEXT and len(sample) >= 100 and _is_blank(sample):
            return next((cells for cells in self._cells(name) if not _is_blank(cells)), sample)
        return sample

    def of_file(self, number: int, name: str, context: Context) -> tuple[Callable[[], pa.Array], Context]:
        """Return a function that samples a column in one of the table's files, and its context there."""
        file = self.source.files[number]
        if (own := file.find(name)) is None:  # It is missing there, or a folder's name gives it.
            return partial(self.sample, name), replace(context, pooled=True)
        if self._last_file is None or self._last_file[0] != number:
            names = dict.fromkeys(filter(None, map(file.find, self.names)))
            self._last_file = number, Evidence(file, list(names))
        evidence = self._last_file[1]
        within = evidence.context(own, context.trained, context.training)
        return partial(evidence.sample, own), replace(within, siblings=partial(self._siblings, name))

    def _cells(self, name: str) -> Iterator[pa.Array]:
        return (plain(batch.data.column(0)) for batch in self.source.batches([name]))

    def _read_text_columns(self) -> dict[str, pa.Array]:
        names = self.source.single_valued(self.source.names[:BESIDE_COLUMNS])
        head = self.source.head(names, OTHER_ROWS)
        return {name: plain(head[name]) for name in names if head[name].type.id in TEXT}

    def _read_siblings(self, name: str) -> list[pa.Array]:
        files = [file for file in self.source.files if file.find(name) is not None]
        chosen = files[:: -(-len(files) // SIBLING_FILES)]
        heads = (plain(file.head([name], OTHER_ROWS).column(0)) for file in chosen)
        return [cells.unique() for cells in heads if cells.type.id in TEXT]


class Spelling:
    """Reads one column of a table as numbers. Each of its files has a parser, made when it is first read."""

    def __init__(self, first: Parser, files: "_Files | None" = None) -> None:
        self.first, self._files = first, files

    @classmethod
    def of(cls, evidence: Evidence, name: str, detect: Detect, context: Context) -> "Spelling | None":
        """Return the spelling of a column, or None if `detect` gives no parser, as for a column of labels."""
        source = evidence.source
        if not source.files or source.schema_of([name])[0].type.id not in TEXT:
            parser = detect(partial(evidence.sample, name), context)
            return cls(parser) if parser else None
        files = _Files(evidence, name, detect, context)
        return None if (parser := files.first()) is None else cls(parser, files)

    def parse(self, cells: pa.Array, rows: NDArray[np.int64]) -> Parsed:
        """Return the cells as numbers. Their row numbers tell which file's parser reads each."""
        return self._files.parse(cells, rows) if self._files else self.first.parse(cells)

    def notices(self) -> list[str]:
        """Return the notice of the first file whose spelling was in doubt, among those read so far."""
        parsers = self._files.parsers.values() if self._files else [self.first]
        return [parser.notice for parser in parsers if parser and parser.notice][:1]


class _Files:
    def __init__(self, evidence: Evidence, name: str, detect: Detect, context: Context) -> None:
        self.evidence, self.name, self.detect, self.context = evidence, name, detect, context
        self.parsers: dict[int, Parser | None] = {}

    def first(self) -> Parser | None:
        """Return the parser of the first file with the column. In training, the others must agree with it."""
        files = self.evidence.source.files
        holders = (at for at, file in enumerate(files) if file.find(self.name) and file.estimated_rows != 0)
        parser = self._parser(next(holders, 0))
        if parser and self.context.training and self.context.trained is None:
            self.context = replace(self.context, trained=parser.convention())
        return parser

    def _parser(self, number: int) -> Any:
        if number not in self.parsers:
            self.parsers[number] = self.detect(*self.evidence.of_file(number, self.name, self.context))
        return self.parsers[number]

    def parse(self, cells: pa.Array, rows: NDArray[np.int64]) -> Parsed:
        owners = self.evidence.source.owners(rows)
        values, unreadable = np.empty(len(rows)), np.zeros(len(rows), np.bool_)
        starts = np.flatnonzero(np.diff(owners, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
            values[start:stop], own = self._parser(int(owners[start])).parse(cells[start:stop])
            unreadable[start:stop] = False if own is None else own
        return Parsed(values, unreadable if unreadable.any() else None)


def _is_blank(cells: pa.Array) -> bool:
    return all(not text or text.isspace() for text in cells.slice(0, 8).to_pylist()) and all(
        not text or text.isspace() for text in cells.unique().to_pylist()
    )
