"""What a step gives `write_prediction`, as a copy that holds only arrays and plain Python values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from colonnade.data import limits
from colonnade.errors import TrainingError, quote

Cells = NDArray[Any] | list[Any]  # One for each row. An array holds numbers or booleans.


def cells_of(name: str, values: Any) -> Cells:
    """A dict of columns, as a DataLoader collates it, becomes one dict for each row."""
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
    return cells if isinstance(cells, list) else cells.tolist()


def common_length(lengths: Mapping[str, int], place: str) -> int:
    (first, rows), *others = lengths.items()
    for name, length in others:
        if length != rows:
            raise TrainingError(
                f"{place}, the columns {quote(first)} and {quote(name)} have {rows} and {length} rows. "
                "Write one value for each row to every column, with None where a row has none."
            )
    return rows


def _array(values: torch.Tensor | NDArray[Any]) -> NDArray[Any]:
    """Floats of under 32 bits become float32, which holds them exactly. A complex number becomes a pair."""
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
