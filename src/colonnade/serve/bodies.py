"""What a request's body holds: JSON, or a form as Ludwig's clients send it."""

import json
import re
import string
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote_from_bytes

from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser

from colonnade.errors import DataError, quote
from colonnade.tables import limits

MAX_ROWS = 10_000
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_FIRST_FIELD = re.compile(rb'\s*[^\s{\["=][^\n{"=]*=')


class RefusedError(Exception):
    """A request that isn't answered, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_form(body: bytes, content_type: str) -> bool:
    """Return whether the body is a form. It is looked at too, since `curl -d` labels JSON as a form."""
    kind = content_type.partition(";")[0].strip().lower()
    return kind == MULTIPART or (kind == FORM and _FIRST_FIELD.match(body) is not None)


def parse_json(text: str | bytes) -> Any:
    """Parse JSON from a request, and refuse what is invalid or nested too deeply."""
    try:
        return json.loads(text)
    except ValueError as error:
        raise RefusedError(400, f"The request isn't valid JSON: {error}.") from None
    except RecursionError:
        raise limits.too_deep("The request") from None


async def parse_form(body: bytes, content_type: str) -> dict[str, Any]:
    """Parse a form into its fields: text, None for empty text, and a file's bytes.

    A repeated field becomes a list.
    """

    async def stream() -> AsyncIterator[bytes]:
        yield body
        yield b""

    headers, parts = Headers({"content-type": content_type}), MULTIPART in content_type.lower()
    if not parts and not body.isascii():  # `curl -d` sends UTF-8 as it is, which would be read as Latin-1.
        body = quote_from_bytes(body, string.punctuation).encode()
    sizes: Any = {"max_fields": limits.MAX_COLUMNS, "max_part_size": len(body)}
    try:
        pieces: Any = stream()
        form = await (
            MultiPartParser(headers, pieces, max_files=MAX_ROWS, **sizes)
            if parts
            else FormParser(headers, pieces, **sizes)
        ).parse()
    except (MultiPartException, ValueError) as error:
        raise RefusedError(400, f"The form can't be read: {error}") from None
    fields: dict[str, list[Any]] = {}
    for name, value in form.multi_items():
        fields.setdefault(name, []).append(
            await value.read() if isinstance(value, UploadFile) else value or None
        )
    await form.close()
    return {name: own if own[1:] else own[0] for name, own in fields.items()}


def form_rows(form: dict[str, Any]) -> list[Any]:
    """Return the rows of a form that was sent to /batch_predict, as dicts.

    The field `dataset` is a table in pandas' split form. A cell may name a file's field, for its bytes.
    """
    if not isinstance(form.get("dataset"), str | bytes):
        raise DataError("A form for /batch_predict needs one field, dataset, with JSON of columns and data.")
    table = parse_json(form["dataset"])
    columns, data = (table.get(key) if isinstance(table, dict) else None for key in ("columns", "data"))
    if not isinstance(columns, list) or not isinstance(data, list):
        raise DataError(f'dataset must be {{"columns": [...], "data": [[...], ...]}}, not {quote(table)}.')
    check_rows(data)
    files = {name: value for name, value in form.items() if isinstance(value, bytes) and name != "dataset"}
    rows = []
    for number, cells in enumerate(data, 1):
        if not isinstance(cells, list) or len(cells) != len(columns):
            raise DataError(f"Row {number} must be a list of {len(columns)} cells, one for each column.")
        own = (files.get(cell, cell) if isinstance(cell, str) else cell for cell in cells)
        rows.append(dict(zip(map(str, columns), own, strict=True)))
    return rows


def check_rows(rows: Any) -> None:
    """Refuse a batch that is not a list, or that has more than `MAX_ROWS` rows."""
    if not isinstance(rows, list):
        raise DataError(f"/batch_predict takes a list of rows, not {quote(rows)}. For one row, use /predict.")
    if len(rows) > MAX_ROWS:
        raise RefusedError(
            413, f"The request has {len(rows):,} rows, and the limit is {MAX_ROWS:,}. Send several."
        )
