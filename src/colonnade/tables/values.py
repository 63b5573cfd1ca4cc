"""Python values and Arrow arrays of any kind, turned into a few plain Arrow types without loss."""

import base64
import datetime as dt
import json
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Decimal
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.tables import limits, strings
from colonnade.tables.parse import arrays, pictures

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this
_SIMPLE = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), bytes: pa.binary()}
_INFERRED = (dt.datetime, dt.date, dt.time, dt.timedelta, Decimal)
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def native(value: Any) -> Any:
    """Return the value as a built-in type, and None for every spelling of "missing"."""
    kind = type(value)
    if kind is float:
        return None if value != value else value
    if value is None or kind in _SIMPLE or kind is list:
        return value
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        # Nanoseconds would come out as a plain integer.
        return value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, np.floating):
        return native(float(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else native(value[()])
    if isinstance(value, pa.Scalar):
        return native(value.as_py())
    if isinstance(value, Decimal):
        return None if value.is_nan() else value if value.is_finite() else float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Set):
        return sorted(value, key=str)
    if isinstance(value, Sequence):
        return list(value)
    if listed := getattr(value, "tolist", None) or getattr(value, "to_list", None):  # A tensor or a series.
        return native(listed())
    if pictures.is_picture(value):
        return pictures.as_png(value)
    return int(value) if isinstance(value, int) else value


def text(value: Any) -> str:
    """Return a value that isn't missing, as it would be written in a CSV file."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | Decimal):
        return format(Decimal(value), "f")
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, dt.datetime):
        return value.isoformat(" ")
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list | Mapping):
        return text(json.dumps(jsonable(value), ensure_ascii=False))
    return text(str(value))


def jsonable(value: Any, depth: int = 0) -> Any:
    """Return the value in JSON's own types. Numbers that aren't finite become None."""
    if depth > limits.MAX_NESTING:
        raise RecursionError
    value = native(value)
    if isinstance(value, Mapping):
        return {text(native(key)): jsonable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [jsonable(item, depth + 1) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else text(value)


def column(values: Iterable[Any], place: str) -> pa.Array:
    """Return an array of the values' common type, or of their text if they have none."""
    try:
        return _column(list(values), 0)
    except RecursionError:
        raise limits.too_deep(place) from None


def _column(values: list[Any], depth: int) -> pa.Array:
    if depth > limits.MAX_NESTING:
        raise RecursionError
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {np.ndarray} and (grids := _grids(values)) is not None:
        return grids
    if not (kinds <= {int, float} or kinds in ({str}, {bool})):
        values = [native(value) for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    if kinds == {list}:
        offsets = pa.array([0, *accumulate(len(value or ()) for value in values)], pa.int32())
        items = _column([item for value in values for item in value or ()], depth + 1)
        return pa.ListArray.from_arrays(offsets, items, mask=pa.array([value is None for value in values]))
    try:
        if kinds == {int, float}:
            if all(type(value) is not float or value != value for value in values):
                return _column([native(value) for value in values], depth)
            return pa.array(values, pa.float64(), from_pandas=True)
        if len(kinds) == 1 and (simple := _SIMPLE.get(next(iter(kinds)))):
            return pa.array(values, simple, from_pandas=True)
        if len(kinds) == 1 and issubclass(next(iter(kinds)), _INFERRED) and _same_zone(values):
            return pa.array(values)
    except _CONVERSION_ERRORS:
        pass
    return _texts(map(native, values))


def _grids(values: list[Any]) -> pa.Array | None:
    """Numeric arrays of one type, in two or more dimensions, as nested lists. Number by number is slow."""
    grids = [value for value in values if value is not None]
    forms = {(grid.ndim, grid.dtype) for grid in grids}
    depth, dtype = forms.pop()
    if forms or depth < 2 or dtype.kind not in "buif" or sum(grid.size for grid in grids) >= 2**31:
        return None
    items = pa.array(np.concatenate([grid.ravel() for grid in grids]), from_pandas=True)
    for axis in range(depth - 1, 0, -1):
        sizes = np.repeat(
            [grid.shape[axis] for grid in grids], [math.prod(grid.shape[:axis]) for grid in grids]
        )
        items = pa.ListArray.from_arrays(pa.array(np.append(0, sizes.cumsum()), pa.int32()), items)
    offsets = pa.array([0, *accumulate(0 if value is None else len(value) for value in values)], pa.int32())
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array([value is None for value in values]))


def _same_zone(values: list[Any]) -> bool:
    # Arrow would move every time into the first one's zone, which changes the hour of the day.
    return len({str(getattr(value, "tzinfo", None)) for value in values if value is not None}) == 1


def _texts(values: Iterable[Any]) -> pa.Array:
    return strings.array([None if value is None else text(value) for value in values])


def is_list(kind: pa.DataType) -> bool:
    """Return whether the type is a list, a large list or a list of fixed size."""
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def plain(kind: pa.DataType) -> pa.DataType:
    """Return the type without its storage variants: dictionaries, run ends, views and 64-bit offsets."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind):
        return pa.binary()
    if pa.types.is_float16(kind):
        return pa.float32()
    return pa.list_(plain(kind.value_type)) if is_list(kind) else kind


def nesting(kind: pa.DataType) -> int:
    """Return how many levels of lists and structs the type has."""
    level, depth = [kind], 0
    while level := [outer.field(index).type for outer in level for index in range(outer.num_fields)]:
        depth += 1
    return depth


def common(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Return a type that holds the values of both."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if is_list(first) and is_list(second):
        return pa.list_(common(first.value_type, second.value_type))
    if all(pa.types.is_integer(kind) for kind in (first, second)):
        return pa.string() if pa.uint64() in (first, second) else pa.int64()
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (first, second)):
        return pa.float64()
    if all(pa.types.is_timestamp(kind) for kind in (first, second)) and first.tz == second.tz:
        return pa.timestamp("us", first.tz)
    return pa.string()


def conform(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return the array in a type that `plain` or `common` chose for it."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_run_end_encoded(array.type):
        return conform(arrays.plain(array), kind)
    if pa.types.is_dictionary(array.type):
        labels = array.dictionary
        # Arrow can't pick rows from a view.
        if pa.types.is_string_view(labels.type):
            labels = labels.cast(pa.large_string())
        return conform(labels.take(array.indices), kind)
    if kind == pa.string() and plain(array.type) != kind:
        return _texts(map(native, array.to_pylist()))
    if is_list(kind):
        sizes = array.value_lengths().fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], sizes.cumsum()]), pa.int32())
        items = conform(array.flatten(), kind.value_type)
        return pa.ListArray.from_arrays(offsets, items, type=kind, mask=array.is_null())
    # A slice keeps its parent's offsets, which may not fit in 32 bits.
    return (pa.concat_arrays([array]) if array.offset else array).cast(kind, safe=False)


def conform_batch(given: Iterable[pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    """Return the arrays as a batch with this schema, each converted by `conform`."""
    columns = [conform(array, kind) for array, kind in zip(given, schema.types, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def plain_schema(names: Iterable[str], kinds: Iterable[pa.DataType], place: str) -> pa.Schema:
    """Return the schema that a typed table is read in, once it is known to be within the limits."""
    fields = list(zip(names, kinds, strict=True))
    limits.check_columns(len(fields), place)
    for name, kind in fields:
        if nesting(kind) > limits.MAX_NESTING:
            raise limits.too_deep(f"{place}, column {name!r},")
    return pa.schema([(name, plain(kind)) for name, kind in fields])
