"""Running an exported ONNX file on a table, without torch."""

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
        self._inputs = Inputs(metadata)
        self._names = [each.name for each in self._session.get_outputs()]
        self._sets = {
            f"{each['feature']}_predictions": pa.array(each["classes"])
            for each in self._inputs.metadata["outputs"]
            if each["type"] == "set"
        }

    def predict(self, data: Any, **reading: Any) -> Any:
        """As `Model.predict`: the same kinds of table, and the same columns."""
        answers = [self._session.run(self._names, arrays) for arrays in self._inputs.batches(data, **reading)]
        columns = {
            name: self._column(name, np.concatenate(parts))
            for name, parts in zip(self._names, zip(*answers or [self._no_rows()], strict=True), strict=True)
        }
        return like(pa.table(columns), data, [])

    def _no_rows(self) -> list[NDArray[Any]]:
        kinds = {"tensor(float)": "float32", "tensor(string)": "object"}
        return [
            np.empty((0, *each.shape[1:]), kinds.get(each.type, each.type.removeprefix("tensor(")[:-1]))
            for each in self._session.get_outputs()
        ]

    def _column(self, name: str, values: NDArray[Any]) -> pa.Array:
        if name in self._sets:
            return to_lists(self._sets[name].take(values.nonzero()[1]), np.append(0, values.sum(1).cumsum()))
        if values.dtype.kind == "f":
            return to_arrow(values)
        return pa.array(values, pa.string() if values.dtype == object else None)
