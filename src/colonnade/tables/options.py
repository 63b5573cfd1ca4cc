"""How to read a table. Every setting is optional, and overrules what would be detected."""

import codecs
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from colonnade.errors import ConfigError, quote, suggest

WORKBOOKS = ("xlsx", "xls", "xlsb", "ods")
FORMATS = ("csv", "tsv", "parquet", "feather", "json", "jsonl", *WORKBOOKS)
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_FORMAT_ALIASES = {"arrow": "feather", "ipc": "feather", "ndjson": "jsonl", "excel": "xlsx"}
_DELIMITER_ALIASES = {**DELIMITERS, "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """The reading flags. Names such as "tab" and "none" are replaced by what they stand for."""

    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    quote: str | None = None  # "" for a file whose quotes are ordinary text
    skip_rows: int | None = None
    header: bool | None = None
    sheet: str | None = None
    strict: bool = False
    decimal: str | None = None
    thousands: str | None = None  # "" for no separator
    date_order: str | None = None
    excel_epoch: int | None = None  # The year that serial dates count from. A workbook states its own.
    empty_rows: str | None = None  # "keep" or "skip"
    keep_totals: bool = False  # Read rows that add up other rows as data.
    allow_mismatch: bool = False  # Go on with a table that is unlike the one that trained.
    allow_urls: bool = False  # Fetch the images and sounds that cells name by URL.
    header_rows: int | None = None  # How many rows the header takes, with its units and other lower rows.

    def __post_init__(self) -> None:
        for name in ("format", "delimiter", "encoding", "quote", "sheet", "thousands"):
            self._require(name, isinstance(getattr(self, name), str), "text")
        self._require("header", isinstance(self.header, bool), "true or false")
        self._require("strict", isinstance(self.strict, bool), "true or false")
        self._require("keep_totals", isinstance(self.keep_totals, bool), "true or false")
        self._require("allow_mismatch", isinstance(self.allow_mismatch, bool), "true or false")
        self._require("allow_urls", isinstance(self.allow_urls, bool), "true or false")
        self._require("skip_rows", type(self.skip_rows) is int and self.skip_rows >= 0, "0 or more")
        self._require("header_rows", type(self.header_rows) is int and self.header_rows > 0, "1 or more")
        self._require("excel_epoch", self.excel_epoch in (1900, 1904), "1900 or 1904")
        self._spell("format", {name: name for name in FORMATS} | _FORMAT_ALIASES)
        self._spell("delimiter", _DELIMITER_ALIASES)
        self._spell("quote", {"none": ""})
        self._spell("thousands", {"none": "", "space": " "})
        self._choose("format", FORMATS)
        self._choose("decimal", (".", ","))
        self._choose("date_order", ("dmy", "mdy"))
        self._choose("empty_rows", ("keep", "skip"))
        self._require("delimiter", _is_mark(self.delimiter), "one punctuation character, tab or space")
        self._require("quote", not self.quote or _is_mark(self.quote), "one punctuation character, or none")
        self._require("encoding", _is_encoding(self.encoding), "an encoding such as utf-8 or cp1252")
        thousands = self.thousands or ""
        self._require("thousands", len(thousands) < 2 and not thousands.isalnum(), "one separator, or none")
        if self.delimiter == ('"' if self.quote is None else self.quote):
            raise ConfigError("--delimiter and --quote must differ.")
        if self.header_rows and self.header is False:
            raise ConfigError("--header_rows and --no_header contradict each other. Leave one out.")
        if self.decimal and self.decimal == self.thousands:
            raise ConfigError("--decimal and --thousands must differ.")

    def _require(self, name: str, valid: bool, wanted: str) -> None:
        value = getattr(self, name)
        if value is not None and not valid:
            raise ConfigError(f"--{name} must be {wanted}, not {quote(value)}.")

    def _choose(self, name: str, choices: Collection[str]) -> None:
        value = getattr(self, name)
        if value is not None and value not in choices:
            raise ConfigError(f"--{name} can't be {quote(value)}. {suggest(value, choices)}")

    def _spell(self, name: str, aliases: dict[str, str]) -> None:
        value = getattr(self, name)
        if value is not None:
            object.__setattr__(self, name, aliases.get(value.lower(), value))


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """Return keyword arguments as `ReadOptions`, or raise a `ConfigError` for one that is unknown."""
    names = [field.name for field in fields(ReadOptions)]
    for name in given.keys() - names:
        raise ConfigError(
            f"{quote(name)} is neither an argument of this method nor a reading setting. "
            f"{suggest(name, names)}"
        )
    return ReadOptions(**given)


def _is_mark(text: str | None) -> bool:
    return (
        text is not None and len(text) == 1 and text.isascii() and text not in "\r\n\0" and not text.isalnum()
    )


def _is_encoding(name: str | None) -> bool:
    try:
        return isinstance(codecs.getincrementaldecoder(name or "")().decode(b""), str)
    except (LookupError, TypeError, ValueError):
        return False
