"""Running an exported ONNX file on a table, without torch."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.data.frames import like
from colonnade.errors import ModelError, missing_extra
from colonnade.export.inputs import Inputs
from colonnade.export.recipe import METADATA_KEY
from colonnade.features.base import to_arrow, to_lists


def session_of(path: str | os.PathLike[str], threads: int | None) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise missing_extra("onnx", "Running an ONNX file") from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4  # Errors are raised anyway.
    try:
        return onnxruntime.InferenceSession(str(Path(path).expanduser()), options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise ModelError(f"ONNX Runtime can't open {path}: {error}") from error


class OnnxModel:
    """A declared model's ONNX file, in ONNX Runtime on the CPU."""

    def __init__(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        self._session = session_of(path, threads)
        metadata = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        if metadata is None:
            raise ModelError(f"{path} was not exported by Colonnade. Run it with ONNX Runtime itself.")
        self._inputs, self._outputs = Inputs(metadata), json.loads(metadata)["outputs"]
        self._names = [each.name for each in self._session.get_outputs()]

    def predict(self, data: Any, **reading: Any) -> Any:
        """As `Model.predict`: the same kinds of table, and the same columns."""
        batches = [
            batch.restore(self._table(self._session.run(self._names, arrays)))
            for batch, arrays in self._inputs.with_rows(data, **reading)
        ]
        return like(pa.Table.from_batches(batches or [self._table(self._no_rows())]), data, [])

    def _no_rows(self) -> list[NDArray[Any]]:
        kinds = {"tensor(float)": "float32", "tensor(string)": "object"}
        return [
            np.empty(
                [size if isinstance(size, int) else 0 for size in each.shape],
                kinds.get(each.type, each.type.removeprefix("tensor(")[:-1]),
            )
            for each in self._session.get_outputs()
        ]

    def _table(self, values: list[NDArray[Any]]) -> pa.RecordBatch:
        """ONNX has no lists of differing lengths, so those of sets and taggers are made here."""
        columns: dict[str, Any] = dict(zip(self._names, values, strict=True))
        for entry in self._outputs:
            name = f"{entry['feature']}_predictions"
            if entry["type"] == "set":
                columns[name] = _lists(
                    pa.array(entry["classes"]).take(columns[name].nonzero()[1]), columns[name]
                )
            elif entry["type"] == "sequence":
                real = columns.pop(entry["name"]).any(-1)
                columns[name] = _lists(_arrow(columns[name][real]), real)
        return pa.record_batch({name: _arrow(own) for name, own in columns.items()})


def _lists(items: pa.Array, kept: NDArray[np.bool_]) -> pa.Array:
    return to_lists(items, np.append(0, kept.sum(1).cumsum()))


def _arrow(values: Any) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if values.dtype.kind == "f":
        return to_arrow(values)
    return pa.array(values, pa.string() if values.dtype == object else None)
