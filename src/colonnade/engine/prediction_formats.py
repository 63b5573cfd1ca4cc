"""Chunks of predictions as a Parquet, JSON Lines or .pt file, one chunk in memory at a time."""

import json
import pickle
import sys
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from colonnade.errors import DataError, TrainingError, quote
from colonnade.system.atomic import atomic_file
from colonnade.tables import limits
from colonnade.tables.values import jsonable
from colonnade.tables.write import open_sink

Cells = NDArray[Any] | list[Any]  # One for each row. An array holds numbers or booleans.


Chunk = dict[str, Cells]


class PredictionFormat(ABC):
    """The base class of the writers of one predictions file. A chunk is the columns of one batch."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def note(self, chunk: Chunk) -> None:  # noqa: B027
        """See a chunk when its batch ends, and refuse what the format can't hold."""

    @abstractmethod
    def write(self, names: list[str], chunks: Iterable[Chunk], outputs: ExitStack) -> None:
        """Write the chunks, each of which has all the columns. The file appears when `outputs` closes."""


def _rows(chunk: Chunk) -> list[dict[str, Any]]:
    return [dict(zip(chunk, row, strict=True)) for row in zip(*map(as_list, chunk.values()), strict=True)]


class JsonLines(PredictionFormat):
    """Writes one JSON object for each row."""

    def write(self, names: list[str], chunks: Iterable[Chunk], outputs: ExitStack) -> None:
        encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
        temporary = outputs.enter_context(atomic_file(self.path))
        with temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            for chunk in chunks:
                for row in _rows(chunk):
                    try:
                        line = encode(row)
                    except ValueError:  # JSON has no NaN or infinity.
                        line = encode(jsonable(row))
                    file.write(line + "\n")


class Torch(PredictionFormat):
    """Writes a list of dicts, one for each row, that `torch.load` reads.

    `torch.save` needs the whole list in memory, so its archive is written here, piece by piece.
    """

    def write(self, names: list[str], chunks: Iterable[Chunk], outputs: ExitStack) -> None:
        # The pickle of a list is that of the empty list, with instructions to append before its last byte.
        head = pickle.dumps([], 2)[:-1]
        with zipfile.ZipFile(outputs.enter_context(atomic_file(self.path)), "w") as archive:
            with archive.open("archive/data.pkl", "w", force_zip64=True) as file:
                file.write(head)
                for chunk in chunks:
                    file.write(pickle.dumps(_rows(chunk), 2)[len(head) : -1])
                file.write(pickle.STOP)
            archive.writestr("archive/byteorder", sys.byteorder)
            archive.writestr("archive/version", "3\n")


class Parquet(PredictionFormat):
    """Writes a Parquet file, in which each column has a type wide enough for all its chunks."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.kinds: dict[str, pa.DataType] = {}

    def note(self, chunk: Chunk) -> None:
        for name, cells in chunk.items():
            with self._typed(name):
                self.kinds[name] = _wider(self.kinds.get(name, pa.null()), _arrow(cells).type)

    def write(self, names: list[str], chunks: Iterable[Chunk], outputs: ExitStack) -> None:
        schema = pa.schema([(name, _storable(self.kinds.get(name, pa.null()))) for name in names])
        sink = outputs.enter_context(open_sink(self.path, schema))
        for chunk in chunks:
            arrays = []
            for (name, cells), kind in zip(chunk.items(), schema.types, strict=True):
                if kind != self.kinds.get(name, kind):
                    cells = [_without_empty_dicts(cell, kind) for cell in as_list(cells)]
                with self._typed(name):
                    arrays.append(_arrow(cells, kind))
            sink.write(pa.RecordBatch.from_arrays(arrays, schema=schema))
        sink.flush()

    @contextmanager
    def _typed(self, name: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise TrainingError(
                f"The values of the column {quote(name)} fit no one Parquet type ({error}). Give them one "
                f"type, or write .jsonl or .pt in place of {self.path.name}."
            ) from None


def _arrow(cells: Cells, kind: pa.DataType | None = None) -> pa.Array:
    if isinstance(cells, list):
        return pa.array(cells, kind)
    if cells.ndim == 1:
        array = pa.array(cells)
    else:
        rows, width, *inner = cells.shape
        offsets = pa.array(np.arange(rows + 1) * width, pa.int32())
        array = pa.ListArray.from_arrays(offsets, _arrow(cells.reshape(rows * width, *inner)))
    return array if kind is None or array.type == kind else array.cast(kind)


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Return a type for the values of both. Unlike in a table that is read, nothing falls back to text."""
    both = (first, second)
    if first == second or pa.null() in both:
        return second if first == pa.null() else first
    if all(map(pa.types.is_list, both)):
        return pa.list_(_wider(first.value_type, second.value_type))
    if all(map(pa.types.is_struct, both)):
        fields = {field.name: field.type for field in first}
        for field in second:
            fields[field.name] = _wider(fields.get(field.name, pa.null()), field.type)
        return pa.struct(fields)
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in both):
        return pa.from_numpy_dtype(np.result_type(*(pa.array([], kind).to_numpy() for kind in both)))
    raise TypeError(f"first {first}, then {second}")


def _storable(kind: pa.DataType) -> pa.DataType:
    """Parquet has no struct without fields, so dicts that never had a key are stored as missing."""
    if pa.types.is_list(kind):
        return pa.list_(_storable(kind.value_type))
    if pa.types.is_struct(kind):
        fields = {field.name: _storable(field.type) for field in kind}
        return pa.struct(fields) if fields else pa.null()
    return kind


def _without_empty_dicts(value: Any, kind: pa.DataType) -> Any:
    if isinstance(value, list):
        return [_without_empty_dicts(item, kind.value_type) for item in value]
    if isinstance(value, dict) and kind != pa.null():
        return {key: _without_empty_dicts(item, kind.field(key).type) for key, item in value.items()}
    return None if kind == pa.null() else value


_FORMATS: dict[str, type[PredictionFormat]] = {".parquet": Parquet, ".jsonl": JsonLines, ".pt": Torch}


def format_of(path: Path) -> PredictionFormat:
    """Return the writer for a file, chosen by its suffix."""
    if (kind := _FORMATS.get(path.suffix.lower())) is None:
        raise DataError(f"Can't tell the format of {path}. End its name in one of {', '.join(_FORMATS)}.")
    return kind(path)


def cells_of(name: str, values: Any) -> Cells:
    """Convert the values given for the column `name` to an array or a list, with one entry for each row.

    A dict of columns, as a DataLoader collates it, becomes one dict for each row.
    """
    if isinstance(values, Mapping) and values:
        columns = {str(key): as_list(cells_of(f"{name}.{key}", each)) for key, each in values.items()}
        common_length({key: len(each) for key, each in columns.items()}, f"In the prediction {quote(name)}")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if isinstance(values, torch.Tensor | np.ndarray) and values.ndim:
        array = _array(values)
        if array.dtype.kind in "biuf":
            return array
    cells = _plain(values, name, 0)
    if not isinstance(cells, list):
        raise TrainingError(
            f"write_prediction({quote(name)}) takes one value for each row, not {quote(values)}. "
            "Give a tensor or a list, even for one row."
        )
    return cells


def as_list(cells: Cells) -> list[Any]:
    """Return the cells as a list of plain Python values."""
    return cells if isinstance(cells, list) else cells.tolist()


def common_length(lengths: Mapping[str, int], place: str) -> int:
    """Return the length that all columns share, or raise an error that begins with `place`."""
    (first, rows), *others = lengths.items()
    for name, length in others:
        if length != rows:
            raise TrainingError(
                f"{place}, the columns {quote(first)} and {quote(name)} have {rows} and {length} rows. "
                "Write one value for each row to every column, with None where a row has none."
            )
    return rows


def _array(values: torch.Tensor | NDArray[Any]) -> NDArray[Any]:
    """Copy the values to numpy.

    Floats of under 32 bits become float32, which holds them exactly. A complex number becomes a pair.
    """
    if isinstance(values, torch.Tensor):
        if values.is_nested:
            return np.fromiter(values.unbind(), object)
        values = values.dequantize() if values.is_quantized else values.detach().to_dense()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
        values = values.numpy(force=True)
    if values.dtype.kind == "c":
        return np.stack([values.real, values.imag], -1)
    kind = values.dtype.newbyteorder("=") if not values.dtype.isnative else values.dtype
    return np.array(values, np.float32 if kind == np.float16 else kind, order="C")


def _plain(value: Any, name: str, depth: int) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth > limits.MAX_NESTING:
        raise limits.too_deep(f"The prediction {quote(name)}")
    if isinstance(value, torch.Tensor | np.ndarray):
        array = _array(value)
        return array.tolist() if array.dtype.kind in "biuf" else _plain(array.tolist(), name, depth + 1)
    if isinstance(value, Mapping):
        return {str(key): _plain(item, name, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, name, depth + 1) for item in value]
    if hasattr(value, "tolist"):  # A numpy scalar, or a column of a data frame.
        return _plain(value.tolist(), name, depth + 1)
    # A subclass, such as an enum, is a class that torch.load would refuse.
    for kind, convert in ((str, str.__str__), (int, int), (float, float)):
        if isinstance(value, kind):
            return convert(value)
    raise TrainingError(
        f"write_prediction({quote(name)}) can't write a {type(value).__name__}. Convert it to tensors, "
        "numbers, strings, lists or dicts."
    )
