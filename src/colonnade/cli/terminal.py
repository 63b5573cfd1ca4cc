"""Results go to standard output and everything else to standard error, with users' text kept as text."""

import contextlib
import json
import logging
import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from colonnade.system.torchrun import is_follower

# Control characters but the line feed, and the marks that reverse or break a line.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape the characters of a text that a terminal would obey and not show."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def emit(text: str) -> None:
    """Print a document whose format does its own escaping."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError:
        silence(sys.stdout)
        raise


def say(*paragraphs: str) -> None:
    """Print a result. Empty paragraphs are left out, and under torchrun only rank 0 speaks."""
    if not is_follower():
        emit(printable("\n\n".join(filter(None, paragraphs))) + "\n")


def to_json(value: Any) -> str:
    """Return a value as indented JSON, with a line end."""
    return json.dumps(value, indent=2, default=str) + "\n"


def tell(message: str) -> None:
    """Print to standard error. Work goes on when nobody reads it."""
    try:
        print(printable(message), file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Drop what a broken stream holds, or Python would try again and complain as it exits."""
    with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING or record.exc_info:
            tell(self.format(record))
        elif message not in self.told:  # Each pass over a file finds the same things.
            self.told.add(message)
            tell(f"Notice: {message}")


@contextlib.contextmanager
def logging_to_stderr(quiet: bool) -> Iterator[None]:
    """Show the library's notices on standard error meanwhile, and its progress unless `quiet`."""
    logger, handler = logging.getLogger("colonnade"), _Handler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.ERROR if is_follower() else logging.WARNING if quiet else logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 row` or `2,000 rows`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return "" if value is None else printable(str(value)).replace("\n", "\\n")
    if not math.isfinite(value):
        return "undefined"
    if value and not 1e-3 <= abs(value) < 1e12:
        return f"{value:.3e}"
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:,.4f}"


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns, numbers to the right. Nothing is cut or wrapped, so `grep` finds a row."""
    columns = []
    for values in zip(header, *rows, strict=True):
        cells = [_cell(value) for value in values]
        right = any(isinstance(value, int | float) for value in values)
        widest = max(map(_width, cells))
        gaps = [" " * (widest - _width(cell)) for cell in cells]
        columns.append([gap + cell if right else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
