"""Whole Arrow columns as the text of CSV cells or JSON values."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.tables import values
from colonnade.tables.strings import array as string_array
from colonnade.tables.strings import content, literal, offsets

# A spreadsheet runs text that starts with one of these, unless it is a plain signed amount or a lone sign.
_FORMULA = r"^\s*[=@+\-]"
_HARMLESS = r"^\s*([=@]|[+\-]+|[+\-]\s*\p{Sc}?[\d.,'’\s\p{Zs}]+([eE][+\-]?\d+)?\s*[%\p{Sc}]?)\s*$"
_FORMULA_STARTS = np.frombuffer(b"=@+- \t\r\n", np.uint8)


def join(*parts: str | pa.Array, separator: str = "") -> pa.Array:
    """Return the parts joined row by row; missing where any part is."""
    columns = [literal(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*columns, literal(separator))


def _holds(strings: pa.Array, marks: str) -> bool:
    data = content(strings).tobytes()
    return any(mark in data for mark in marks.encode())


def is_numeric(kind: pa.DataType) -> bool:
    """Return whether the type holds numbers or booleans, which are written without quotes."""
    types = pa.types
    return (
        types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind)
    )


def as_text(array: pa.Array) -> pa.Array:
    """Return each value as text: floats in their shortest exact form, lists and structs as JSON."""
    kind = array.type
    if pa.types.is_nested(kind):
        return pc.if_else(array.is_valid(), as_json(array), pa.nulls(1, pa.string())[0])
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring_regex(array.cast(pa.string()), r"\.0+($|[Z+\-])", r"\1")
    if is_numeric(kind) or pa.types.is_date(kind):
        return array.cast(pa.string())
    return values.conform(array, pa.string())


def as_json(array: pa.Array) -> pa.Array:
    """Return each value as JSON. Missing values and numbers that aren't finite are `null`."""
    kind, null = array.type, literal("null")
    if not len(array):
        return pa.nulls(0, pa.string())
    if pa.types.is_floating(kind):
        text = pc.if_else(pc.is_finite(array), array.cast(pa.string()), null)
    elif is_numeric(kind):
        text = array.cast(pa.string())
    elif pa.types.is_list(kind):
        bounds = offsets(array)
        items = as_json(array.values.slice(bounds[0], bounds[-1] - bounds[0]))
        buffers = [None, pa.py_buffer(bounds - bounds[0])]
        lists = pa.Array.from_buffers(pa.list_(pa.string()), len(array), buffers, children=[items])
        text = join("[", pc.binary_join(lists, literal(",")), "]")
        text = pc.if_else(array.is_valid(), text, null) if array.null_count else text
    elif pa.types.is_nested(kind):
        text = _dumps([values.jsonable(value) for value in array.to_pylist()])
    else:
        text = _json_strings(as_text(array))
    return pc.coalesce(text, null) if text.null_count else text


def _json_strings(strings: pa.Array) -> pa.Array:
    if _holds(strings, '\\"\n\r\t'):
        for mark in '\\"\n\r\t':
            strings = pc.replace_substring(strings, mark, json.dumps(mark)[1:-1])
    data = content(strings)
    for code in np.unique(data[data < 32]).tolist():
        strings = pc.replace_substring(strings, chr(code), f"\\u{code:04x}")
    return join('"', strings, '"')


def _dumps(items: list[object]) -> pa.Array:
    return string_array([json.dumps(item, ensure_ascii=False, separators=(",", ":")) for item in items])


def guard(strings: pa.Array) -> tuple[pa.Array, int]:
    """Put an apostrophe before each string that a spreadsheet would run. Return all, and how many got one."""
    data, bounds = content(strings), offsets(strings)
    if not len(data) or not np.isin(data.take(bounds[:-1] - bounds[0], mode="clip"), _FORMULA_STARTS).any():
        return strings, 0
    risky = pc.and_not(
        pc.match_substring_regex(strings, _FORMULA), pc.match_substring_regex(strings, _HARMLESS)
    )
    return pc.if_else(risky, join("'", strings), strings), risky.true_count


def quoted(strings: pa.Array, delimiter: str) -> pa.Array:
    """Return the strings as CSV cells, in quotes where they need them."""
    marks = f'{delimiter}"\r\n'
    if not _holds(strings, marks):
        return strings
    escaped = pc.replace_substring(strings, '"', '""') if _holds(strings, '"') else strings
    return pc.if_else(pc.match_substring_regex(strings, f"[{marks}]"), join('"', escaped, '"'), strings)
