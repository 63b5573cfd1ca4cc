"""The limits on input. They sit well above real use, and keep a broken file from exhausting memory."""

from colonnade.errors import DataError

MB = 1 << 20

MAX_CELL_BYTES = 16 * MB
MAX_ROW_BYTES = 32 * MB
MAX_COLUMNS = 100_000
MAX_NESTING = 32
# A .json file that is one object has to be parsed whole; lists of rows and JSON Lines stream.
MAX_DOCUMENT_BYTES = 128 * MB
# A workbook's text and styles are unpacked into memory, and so is one sheet at a time.
MAX_WORKBOOK_PART_BYTES = 256 * MB
MAX_SHEET_BYTES = 2048 * MB
BATCH_BYTES = 32 * MB
MAX_PIXELS = 150_000_000
MAX_SAMPLES = 250_000_000  # Of the part of a recording that is used, in all its channels.
MAX_DOWNLOAD_BYTES = 256 * MB


def check_columns(count: int, place: str) -> None:
    """Raise a DataError if the table `place` has more columns than the limit."""
    if count > MAX_COLUMNS:
        raise DataError(
            f"{place} has more columns than the limit of {MAX_COLUMNS:,}. "
            "Leave some out, or pack related ones into a list column."
        )


def too_deep(place: str) -> DataError:
    """Return the error for a value at `place` that is nested deeper than the limit."""
    return DataError(f"{place} is nested deeper than the limit of {MAX_NESTING} levels. Flatten it.")


def too_large(place: str, what: str, limit: int, fix: str) -> DataError:
    """Return the error for a cell, a row or the like (`what`) at `place` that is over `limit` bytes."""
    return DataError(f"{place}: the {what} is larger than the limit of {limit // MB} MB. {fix}")
