"""`LogisticRegressionModel`: fitted coefficients as a Spark stage."""

from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.numpy
from pyspark import ml
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.sql import DataFrame, types

from colonnade.errors import ConfigError, DataError, ModelError, quote
from colonnade.spark import arrow
from colonnade.spark.columns import GIVES_WAY, has_column
from colonnade.spark.logistic import frames
from colonnade.spark.logistic.options import Names
from colonnade.spark.logistic.saved import SavedLogistic
from colonnade.spark.logistic.scoring import Coefficients, score
from colonnade.spark.wording import warn_of_taken

if TYPE_CHECKING:
    import torch


class LogisticRegressionModel(ml.Model, SavedLogistic):
    """Fitted coefficients, whose `transform` adds predictions to a Spark or pandas DataFrame.

    Get one from `LogisticRegression.fit`, `load` or `loadFromLocal`. It has the estimator's Params.
    """

    __module__ = "colonnade.spark"  # Spark saves the class's path.

    _kind, _has_weights = "LogisticRegressionModel", True
    _fitted: Coefficients | None = None

    @classmethod
    def _of(cls, linear: Coefficients) -> Self:
        model = cls()
        model._fitted = linear
        return model

    @property
    def _linear(self) -> Coefficients:
        if self._fitted is None:
            raise ModelError(
                "This LogisticRegressionModel is empty. Get one from LogisticRegression.fit, load or "
                "loadFromLocal."
            )
        return self._fitted

    @property
    def numFeatures(self) -> int:
        """The length of the vectors that the model reads."""
        return self._linear.weight.shape[1]

    @property
    def numClasses(self) -> int:
        """The number of classes, which are numbered from 0."""
        return self._linear.classes

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """The coefficients on the features' own scale: a row for each class, or one row for two classes."""
        weight = self._linear.weight
        return DenseMatrix(*weight.shape, weight.flatten(), isTransposed=True)

    @property
    def interceptVector(self) -> DenseVector:
        """The intercepts, one for each row of `coefficientMatrix`."""
        return DenseVector(self._linear.bias.copy())

    @property
    def coefficients(self) -> DenseVector:
        """The coefficients of the log odds of class 1, in a model of two classes."""
        return DenseVector(self._binary("coefficients", "coefficientMatrix").weight[0].copy())

    @property
    def intercept(self) -> float:
        """The intercept of the log odds of class 1, in a model of two classes."""
        return float(self._binary("intercept", "interceptVector").bias[0])

    def _binary(self, asked: str, instead: str) -> Coefficients:
        if self.numClasses > 2:
            raise ModelError(f"A model of {self.numClasses} classes has no single {asked}. Use {instead}.")
        return self._linear

    def toTorch(self, dtype: "torch.dtype | None" = None) -> "torch.nn.Sequential":
        """Copy the model into a torch module.

        Args:
            dtype: The type of the weights. By default, it is float32.

        Returns:
            A `Linear` and a `Softmax`, which turn [rows, numFeatures] into [rows, numClasses].
        """
        import torch

        layer = torch.nn.Linear(self.numFeatures, self.numClasses, device="meta")
        for name, values in (("weight", self._linear.weight), ("bias", self._linear.bias)):
            whole = np.concatenate([np.zeros_like(values), values]) if len(values) == 1 else values
            setattr(layer, name, torch.nn.Parameter(torch.tensor(whole, dtype=dtype or torch.float32)))
        return torch.nn.Sequential(layer, torch.nn.Softmax(dim=-1)).eval()

    def _weights(self) -> bytes:
        return safetensors.numpy.save({"coefficients": self._linear.weight, "intercepts": self._linear.bias})

    def _load_weights(self, data: bytes) -> None:
        tensors = safetensors.numpy.load(data)
        weight, bias = (tensors[name].astype(np.float64) for name in ("coefficients", "intercepts"))
        if weight.ndim != 2 or not weight.size or bias.shape != weight.shape[:1]:
            raise ValueError("The shapes don't match.")
        self._fitted = Coefficients(weight, bias)

    def _transform(self, dataset: Any) -> Any:
        local = frames.is_pandas(dataset, "LogisticRegressionModel.transform")
        added = self._added(dataset, local)
        for (field, name), (other, its_name) in combinations(added.items(), 2):
            if name.lower() == its_name.lower():
                raise ConfigError(f"{field}Col and {other}Col are both {quote(name)}. Change one.")
        for field, name in added.items():
            if name in dataset.columns or (not local and has_column(dataset, name)):
                raise DataError(
                    f"The DataFrame has a column {quote(name)} already. Drop or rename it, or set {field}Col."
                )
        return self._on_pandas(dataset, added) if local else self._on_spark(dataset, added)

    def _added(self, dataset: Any, local: bool) -> dict[str, str]:
        """Return the name of each column to add, by its field of `Coefficients.predict`."""
        added = {"prediction": self.getPredictionCol(), "probability": self.getProbabilityCol()}
        raw = self.getRawPredictionCol()
        if not self.isSet("rawPredictionCol"):  # It is there for MLlib's evaluators, and gives way.
            if local or not added["probability"] or raw.lower() in map(str.lower, added.values()):
                raw = ""
            elif has_column(dataset, raw):
                warn_of_taken(raw, "Set rawPredictionCol, here and on the evaluator.")
                raw = ""
        return {field: name for field, name in (added | {"rawPrediction": raw}).items() if name}

    def _on_pandas(self, frame: Any, added: dict[str, str]) -> Any:
        names = Names(self.getFeaturesCol())
        answers = self._linear.predict(frames.pandas_vectors(frame, names), names.features, names.row)
        result = frame.copy(deep=False)
        for field, name in added.items():
            own = answers[field]
            result[name] = own if own.ndim == 1 else np.fromiter(own, object, len(own))
        return result

    def _on_spark(self, frame: DataFrame, added: dict[str, str]) -> DataFrame:
        """Add the columns with a UDF, so that only the features go to Python and only the answers return."""
        name, returns = self.getFeaturesCol(), types.StructType()
        for field in added:
            returns.add(
                field, types.DoubleType() if field == "prediction" else types.ArrayType(types.DoubleType())
            )
        function = partial(score, self._linear, name, list(added))
        answers = arrow.apply(function, frame, frames.spark_vectors(frame, name), returns)
        columns = []
        for field, own in added.items():
            if field == "rawPrediction":
                columns.append(array_to_vector(answers[field]).alias(own, metadata=GIVES_WAY))
            elif field == "prediction":
                columns.append(answers[field].cast(self.getPredictionType()).alias(own))
            else:
                columns.append(answers[field].alias(own))
        return frame.select("*", *columns)
