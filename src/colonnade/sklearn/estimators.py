"""`Classifier` and `Regressor`, which wrap a `Model` in scikit-learn's interface."""

import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    column_or_1d,
)

from colonnade.config.files import read_config
from colonnade.config.load import ConfigLike
from colonnade.config.search.variants import with_value
from colonnade.config.validation import mapping, typed
from colonnade.errors import ConfigError, quote, suggest
from colonnade.features.types.binary import in_order
from colonnade.model import Model
from colonnade.sklearn.inputs import (
    InputError,
    checked,
    free_name,
    input_features,
    row_weights,
    to_table,
)
from colonnade.tables.parse.labels import label_key

POSITIVE = "fallback_true_label"


class _Estimator(BaseEstimator):
    _types: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        config: ConfigLike | None = None,
        *,
        group: str | None = None,
        time: str | None = None,
        random_state: Any = 42,
        device: str = "auto",
        threads: int | None = None,
        verbose: bool = False,
        allow_mismatch: bool = False,
    ) -> None:
        self.config, self.group, self.time, self.random_state = config, group, time, random_state
        self.device, self.threads, self.verbose = device, threads, verbose
        self.allow_mismatch = allow_mismatch

    def set_params(self, **params: Any) -> Self:
        """Set the constructor's arguments, or single keys of the config.

        Args:
            params: The new values. A key of the config is named as in `config__trainer__learning_rate`.

        Returns:
            This estimator.
        """
        inner = {name: params.pop(name) for name in list(params) if name.startswith("config__")}
        super().set_params(**params)
        for name, value in inner.items():
            plain = value.item() if isinstance(value, np.generic) else value
            self.config = with_value(self._config(), tuple(name.split("__")[1:]), plain)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train a new model.

        Args:
            X: A matrix, or a frame with columns of any type.
            y: The target of each row.
            sample_weight: The weight of each row. It multiplies the row's loss, and 0 leaves the row out.
            groups: The group of each row, in the place of a `group` column of X.

        Returns:
            This estimator.
        """
        self.__dict__.pop("model_", None)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        x, y = checked(self, X, fitting=True), column_or_1d(y, warn=True)
        check_consistent_length(x, y)
        config, table = self._config(), to_table(x)
        self._columns = table.column_names
        output = self._given_output(config)
        name = output["name"] = free_name(str(output.get("name", "target")), self._columns)
        output["column"] = name
        table = table.append_column(name, pa.array(self._target(y, output)))
        config["input_features"] = config.get("input_features") or input_features(x, table, name, self.group)
        config["output_features"] = [output]
        if sample_weight is not None:
            if mapping(config.get("trainer"), "trainer").get("weight_column"):
                raise ConfigError("trainer.weight_column and sample_weight both weight the rows. Keep one.")
            column = free_name("sample_weight", table.column_names)
            table = table.append_column(column, pa.array(row_weights(sample_weight, len(table))))
            config = with_value(config, ("trainer", "weight_column"), column)
        if groups is not None:
            if self.group is not None:
                raise ConfigError("group and groups both say which rows belong together. Keep one.")
            check_consistent_length(x, groups := column_or_1d(groups))
            table = table.append_column(
                free_name("groups", table.column_names), pa.array(groups, from_pandas=True)
            )
        group = self.group if groups is None else table.column_names[-1]
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        model = Model(
            config, device=self.device, workers=1, threads=self.threads, progress=bool(self.verbose)
        )
        statistics = model.train(table, group=group, time=self.time, random_seed=int(seed), report=False)
        if statistics["stopped"] == "interrupted":
            raise KeyboardInterrupt  # Or a search would score this model, and go on to the next.
        self.model_, self._output = model, name
        return self

    def _config(self) -> dict[str, Any]:
        return (
            read_config(self.config)
            if isinstance(self.config, str | os.PathLike)
            else mapping(self.config, "")
        )

    def _given_output(self, config: Mapping[str, Any]) -> dict[str, Any]:
        outputs = config.get("output_features") or [{}]
        if not isinstance(outputs, list | tuple) or len(outputs) > 1:
            raise ConfigError(
                "output_features: list one entry, which is y. For several, use colonnade.Model."
            )
        output = mapping(outputs[0], "output_features[0]")
        if output.get("type", self._types[0]) not in self._types:
            raise ConfigError(
                f"output_features[0].type: a {type(self).__name__} predicts {' or '.join(self._types)}, not "
                f"{quote(output['type'])}. Use another estimator, or colonnade.Model."
            )
        return output

    def _target(self, y: NDArray[Any], output: dict[str, Any]) -> NDArray[Any]:
        """Return the column to train on, and complete `output`, the target's entry in the config."""
        raise NotImplementedError

    def _predicted(self, X: Any, part: str) -> pa.ChunkedArray:
        check_is_fitted(self, "model_")
        table = to_table(checked(self, X, fitting=False), self._columns)
        # scikit-learn's tools need an answer for every row, so a total gets one too.
        answers = self.model_.predict(table, keep_totals=True, allow_mismatch=self.allow_mismatch)
        return answers[f"{self._output}_{part}"]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """Predicts one label for each row of a matrix, or of a frame with columns of any type.

    Args:
        config: Any keys of a config, or a file with them. With no `input_features`, they are inferred.
        group, time: Columns of X by which rows are held out within `fit`, as for `Model.train`.
        random_state: The seed, a numpy RandomState, or None for numpy's own.
        device, threads: As for `Model`.
        verbose: Show progress.
        allow_mismatch: Predict even for rows that are grossly unlike those that trained.

    Attributes:
        classes_: The labels, sorted.
        model_: The trained `Model`. Its labels are positions in `classes_`.

    Examples:
        >>> from colonnade.sklearn import Classifier
        >>> X, y = [[at / 2] for at in range(100)], ["short"] * 60 + ["tall"] * 40
        >>> Classifier({"learners": ["linear"]}).fit(X, y).predict([[5.0], [45.0]]).tolist()
        ['short', 'tall']
    """

    _types = ("binary", "category")

    def _target(self, y: NDArray[Any], output: dict[str, Any]) -> NDArray[Any]:
        for row, label in enumerate(y if y.dtype == object else ()):
            if not isinstance(label, str | Real | np.bool_) or label != label:
                raise InputError(f"y[{row}] is {quote(label)}. Give it a label, or leave out the row.")
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        # By position, since a table's cells "1" and "1.0" are one label, and "" is none.
        self.classes_, positions = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has one class, {quote(self.classes_.tolist()[0])}. Add rows of another.")
        output.setdefault("type", "binary" if len(self.classes_) == 2 else "category")
        preprocessing = mapping(output.get("preprocessing"), "output_features[0].preprocessing")
        if output["type"] == "binary" and len(self.classes_) == 2:
            positive = self._positive(preprocessing.pop(POSITIVE, None), np.bincount(positions))
            output["preprocessing"] = {POSITIVE: positive}
        if preprocessing:
            raise ConfigError("output_features[0].preprocessing: the classes are those of y. Remove the key.")
        loss = typed(output.get("loss"), "output_features[0].loss")
        if isinstance(weights := loss.get("class_weights"), Mapping | list):
            output["loss"] = loss | {"class_weights": self._by_position(weights)}
        return positions

    def _keys(self) -> list[str]:
        return [label_key(each) or "" for each in self.classes_.tolist()]

    def _position(self, label: Any, path: str) -> int:
        keys, key = self._keys(), label_key(label) or ""
        if key not in keys:
            raise ConfigError(f"{path}: {quote(label)} isn't a class. {suggest(label, keys)}")
        return keys.index(key)

    def _positive(self, given: Any, counts: NDArray[np.intp]) -> int:
        """Return the position of the class that a threshold is for. The model sees no labels to choose by."""
        if given is not None:
            return self._position(given, f"output_features[0].preprocessing.{POSITIVE}")
        keys = self._keys()
        return int(in_order(keys, dict(zip(keys, counts.tolist(), strict=True)))[1] == keys[1])

    def _by_position(self, weights: Mapping[Any, Any] | list[Any]) -> dict[int, Any]:
        path, keys = "output_features[0].loss.class_weights", self._keys()
        if isinstance(weights, list):
            if len(weights) != len(keys):
                raise ConfigError(f"{path}: give one for each of the {len(keys)} classes, in sorted order.")
            return dict(enumerate(weights))
        return {self._position(label, path): weight for label, weight in weights.items()}

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict each row's label.

        Args:
            X: Rows with the columns that `fit` was given.

        Returns:
            One of `classes_` for each row.
        """
        positions = self._predicted(X, "predictions").to_numpy()
        return self.classes_[positions]

    def predict_proba(self, X: Any) -> NDArray[np.float32]:
        """Predict each row's probability of each class.

        Args:
            X: Rows with the columns that `fit` was given.

        Returns:
            An array of `[rows, classes]`, in the order of `classes_`. A class that no row trained has 0.
        """
        lists = self._predicted(X, "probabilities").combine_chunks()
        probabilities = np.zeros((len(lists), len(self.classes_)), np.float32)
        probabilities[:, self.model_.classes(self._output)] = (
            lists.flatten().to_numpy().reshape(len(lists), -1)
        )
        return probabilities


class Regressor(RegressorMixin, _Estimator):
    """Predicts one number for each row of a matrix, or of a frame with columns of any type.

    Args:
        config, group, time, random_state, device, threads, verbose, allow_mismatch: As for `Classifier`.

    Attributes:
        model_: The trained `Model`.

    Examples:
        >>> from colonnade.sklearn import Regressor
        >>> X, y = [[at / 2] for at in range(100)], list(range(100))
        >>> Regressor({"learners": ["linear"]}).fit(X, y).predict([[5.0], [45.0]]).round().tolist()
        [10.0, 90.0]
    """

    _types = ("number",)

    def _target(self, y: NDArray[Any], output: dict[str, Any]) -> NDArray[Any]:
        output["type"] = "number"
        return check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Predict each row's target.

        Args:
            X: Rows with the columns that `fit` was given.

        Returns:
            One number for each row.
        """
        return np.array(self._predicted(X, "predictions").to_numpy())
