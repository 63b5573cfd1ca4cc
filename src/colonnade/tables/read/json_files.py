"""JSON and JSON Lines."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from colonnade.errors import DataError, quote
from colonnade.tables import limits, values
from colonnade.tables.names import unique
from colonnade.tables.options import ReadOptions
from colonnade.tables.read.decoding import TextFile
from colonnade.tables.read.files import File
from colonnade.tables.read.row_filter import Tally
from colonnade.tables.read.spool import Spool
from colonnade.tables.source import Source

BLOCK_BYTES = limits.MB
_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"[\s\ufeff]*")
_WRAPPERS = ("data", "rows", "records", "items", "results")


class JsonSource(Source):
    """A JSON or JSON Lines file, in which each row is an object.

    Lists stay lists, and an object inside a row becomes its JSON text.
    """

    dialect = "json"

    def __init__(self, file: File, options: ReadOptions, format: str) -> None:
        self.name, self.paths, self.options, self._format = file.name, file.paths, options, format
        self._spool, self._tally = Spool(self.name), Tally(self.name, "line", options.strict)
        self._notices: list[str] = []
        with file.stream() as stream:
            start = stream.read(1 << 16)
        self._text = TextFile(file, options.encoding)
        by_line = format == "jsonl" and _is_by_line(start.decode(self._text.encoding, "ignore"))
        for row, size in self._lines() if by_line else self._document(file):
            self._spool.add(row, size)
        self._spool.finish()
        if not self._spool.kinds:
            raise DataError(f"{self.name} is empty. It needs at least one object with a key.")
        keys = list(self._spool.kinds)
        self._keys = dict(zip(unique([values.text(key) for key in keys]), keys, strict=True))
        self.schema = values.plain_schema(self._keys, self._spool.kinds.values(), self.name)
        self.estimated_rows = self._spool.rows

    def _lines(self) -> Iterator[tuple[dict[str, Any], int]]:
        with self._text.lines() as lines:
            blocks = iter(partial(lines.read, BLOCK_BYTES), b"")
            for number, line in enumerate(chain.from_iterable(map(bytes.splitlines, blocks)), 1):
                if not (text := line.decode().strip().lstrip("\ufeff")):
                    self._tally.add("blank", number)
                    continue
                try:
                    row = _DECODER.decode(text.removesuffix(","))
                except (ValueError, RecursionError) as error:
                    raise _invalid(f"{self.name}, line {number},", error) from None
                yield self._row(row, "line", number), len(line)

    def _document(self, file: File) -> Iterator[tuple[dict[str, Any], int]]:
        # A document may be one endless line, so it is decoded as a stream, in an encoding known beforehand.
        self._text.settle()
        with file.stream() as stream:
            yield from self._values(_Scanner(stream, self.name, self._text.encoding))

    def _values(self, scanner: "_Scanner") -> Iterator[tuple[dict[str, Any], int]]:
        listed = scanner.take("[")
        number = 0
        while scanner.peek() and not (listed and scanner.peek() == "]"):
            limit = limits.MAX_ROW_BYTES if listed or number else limits.MAX_DOCUMENT_BYTES
            (value, size), number = scanner.value(limit), number + 1
            row = self._row(value, "item", number)
            if not listed and number == 1 and not scanner.peek():
                rows = self._unwrap(row)
                yield from ((self._row(one, "item", at), size // len(rows)) for at, one in enumerate(rows, 1))
            else:
                yield row, size
            scanner.take(",")
        if listed and not scanner.take("]"):
            raise DataError(f"{self.name} ends before its list is closed with ']'. It may be cut short.")
        if scanner.peek():
            raise DataError(
                f"{self.name}, line {scanner.line()}, has text after the list of rows. Remove it."
            )

    def _unwrap(self, document: dict[str, Any]) -> list[Any]:
        """The rows of a file that is one object: a wrapped list, one of pandas' layouts, or a single row."""
        parts = list(document.values())
        names, data = document.get("columns"), document.get("data")
        if isinstance(names, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
            if any(len(row) != len(names) for row in data):
                raise DataError(f"{self.name}: each row of 'data' must have one value for each of 'columns'.")
            keys = unique([str(name) for name in names])
            return [dict(zip(keys, row, strict=True)) for row in data]
        lists = [
            key for key, part in document.items() if isinstance(part, list) and part and type(part[0]) is dict
        ]
        if len(lists) > 1:
            lists = [key for key in lists if key in _WRAPPERS] or lists
            if len(lists) > 1:
                raise DataError(
                    f"{self.name} holds several tables ({', '.join(map(quote, lists))}). Keep one."
                )
        if lists:
            self._notices.append(f"{self.name}: the rows are read from {quote(lists[0])}.")
            return document[lists[0]]
        if parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
            return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
        if parts and all(isinstance(part, dict) for part in parts):
            labels = {label: None for part in parts for label in part}
            if all(map(str.isdecimal, document)) and not all(map(str.isdecimal, labels)):
                return parts
            return [{key: part.get(label) for key, part in document.items()} for label in labels]
        return [document]

    def _row(self, value: Any, unit: str, number: int) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise DataError(
                f"{self.name}, {unit} {number}, is a JSON {type(value).__name__}, not an object. "
                'Write each row as {"name": value, ...}.'
            )
        return value

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._spool.read([self._keys[name] for name in columns], self.schema_of(columns))

    def describe(self) -> dict[str, Any]:
        renamed = {name: key for name, key in self._keys.items() if name != key}
        return super().describe() | {
            "format": self._format,
            "encoding": self._text.encoding,
            "renamed_columns": renamed,
        }

    def notices(self) -> list[str]:
        return self._text.notices() + self._notices + self._tally.notices()


def _is_by_line(start: str) -> bool:
    """False for a list or indented objects, which are sometimes saved under the name .jsonl."""
    return not re.match(r"[\s\ufeff]*(\[\s*\{|\{ *[\r\n])", start)


def _invalid(place: str, error: Exception) -> DataError:
    if isinstance(error, RecursionError):
        return limits.too_deep(place)
    reason = (
        f"{error.msg.removesuffix(' at')} at column {error.colno}"
        if isinstance(error, json.JSONDecodeError)
        else "a number is too long"
    )
    return DataError(f"{place} isn't valid JSON: {reason}. Fix or remove it.")


class _Scanner:
    """JSON values one after another, from a window onto the text."""

    def __init__(self, stream: pa.NativeFile, name: str, encoding: str) -> None:
        self._stream, self._name, self._encoding = stream, name, encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._text, self._position, self._lines_passed = "", 0, 0

    def line(self) -> int:
        return 1 + self._lines_passed + self._text.count("\n", 0, self._position)

    def peek(self) -> str:
        """The next character that isn't space; empty at the end."""
        while space := _SPACE.match(self._text, self._position):
            self._position = space.end()
            if self._position < len(self._text) or not self._extend(BLOCK_BYTES):
                break
        return self._text[self._position : self._position + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._position += found
        return found

    def value(self, limit: int) -> tuple[Any, int]:
        """The next value, and its length."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                held, line = len(self._text) - self._position, self._lines_passed + error.lineno
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if cut_short and held > limit:
                    fix = "Save the table as JSON Lines, with shorter rows."
                    raise limits.too_large(
                        f"{self._name}, line {self.line()}", "object", limit, fix
                    ) from None
                if not cut_short or not self._extend(max(min(held, limit + 1 - held), BLOCK_BYTES)):
                    raise _invalid(f"{self._name}, line {line},", error) from None
            except (ValueError, RecursionError) as error:
                raise _invalid(f"{self._name}, line {self.line()},", error) from None
            else:
                size, self._position = end - self._position, end
                return value, size

    def _extend(self, size: int) -> bool:
        raw = self._stream.read(size)
        try:
            more = self._decoder.decode(raw, not raw)
        except UnicodeError:
            raise DataError(f"{self._name} isn't valid {self._encoding}. Set --encoding.") from None
        self._lines_passed = self.line() - 1
        self._text, self._position = self._text[self._position :] + more, 0
        return bool(raw)
