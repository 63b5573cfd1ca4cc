"""Predictions from coefficients. It needs no torch, so a fresh Python worker starts quickly."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from colonnade.spark.logistic.vectors import Numbers, Positions, Vectors, read_vectors


@dataclass(frozen=True)
class Coefficients:
    """A fitted linear model. For two classes there is one output: the log odds of class 1."""

    weight: Numbers  # [outputs, width]
    bias: Numbers  # [outputs]

    @property
    def classes(self) -> int:
        """The number of classes."""
        return max(len(self.bias), 2)

    def _logits(self, vectors: Vectors) -> Numbers:
        if vectors.columns is None:  # BLAS would round a row differently in different batches.
            return np.einsum("rw,ow->ro", vectors.dense(), self.weight) + self.bias
        rows, products = vectors.rows(), (each[vectors.columns] * vectors.values for each in self.weight)
        return np.stack([np.bincount(rows, each, len(vectors)) for each in products], 1) + self.bias

    def predict(
        self, arrays: list[pa.Array], name: str, row: Callable[[int], str]
    ) -> tuple[Positions, Numbers]:
        """Return each row's likeliest class, and all classes' probabilities.

        `read_vectors` documents the arguments.
        """
        logits = self._logits(read_vectors(arrays, name, row, (self.weight.shape[1], "the model")))
        if len(self.bias) == 1:
            logits = np.concatenate([np.zeros_like(logits), logits], 1)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return logits.argmax(1), odds / odds.sum(1, keepdims=True)


def score(linear: Coefficients, name: str, probabilities: bool, arrays: list[pa.Array]) -> pa.Array:
    """Predict one of Spark's batches, and return a struct of `prediction` and, if asked, `probability`."""
    classes, chances = linear.predict(arrays, name, lambda _: "a row")
    fields = {"prediction": _array(classes, pa.int64())}
    if probabilities:
        offsets = _array(np.arange(len(classes) + 1, dtype=np.int32) * linear.classes, pa.int32())
        fields["probability"] = pa.ListArray.from_arrays(offsets, _array(chances.ravel(), pa.float64()))
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _array(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """Wrap numpy's values as an Arrow array. `pa.array` would import pandas."""
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
