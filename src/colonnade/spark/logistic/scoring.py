"""Predictions from coefficients. It needs no torch, so a fresh Python worker starts quickly."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from colonnade.spark.logistic.vectors import Numbers, Vectors, read_vectors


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

    def predict(self, arrays: list[pa.Array], name: str, row: Callable[[int], str]) -> dict[str, np.ndarray]:
        """Return the rows' `prediction`, and each class's `probability` and `rawPrediction`.

        `read_vectors` documents the arguments.
        """
        logits = self._logits(read_vectors(arrays, name, row, (self.weight.shape[1], "the model")))
        margins = logits
        if len(self.bias) == 1:  # As in MLlib, class 0's margin is the negative of the log odds.
            margins, logits = np.hstack([-logits, logits]), np.hstack([np.zeros_like(logits), logits])
        odds = np.exp(logits - logits.max(1, keepdims=True))
        chances = odds / odds.sum(1, keepdims=True)
        return {"prediction": logits.argmax(1), "probability": chances, "rawPrediction": margins}


def score(
    linear: Coefficients, name: str, fields: Collection[str], batches: Iterator[list[pa.Array]]
) -> Iterator[pa.StructArray]:
    """Predict each of Spark's batches, and yield these fields of `predict` as a struct of doubles."""
    for arrays in batches:
        answers = linear.predict(arrays, name, lambda _: "a row")
        yield pa.StructArray.from_arrays([_doubles(answers[field]) for field in fields], list(fields))


def _doubles(values: np.ndarray) -> pa.Array:
    """Return a double for each value of a vector, or a list of doubles for each row of a matrix."""
    flat = _array(values.astype(np.float64, copy=False).ravel(), pa.float64())
    if values.ndim == 1:
        return flat
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(_array(offsets, pa.int32()), flat)


def _array(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """Wrap numpy's values as an Arrow array. `pa.array` would import pandas."""
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
