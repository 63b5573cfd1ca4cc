"""The per-class figures, confusion matrix and curves of a binary or category output."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.classification import ClassCounts
from colonnade.metrics.curves import Curves
from colonnade.metrics.histogram import Histogram
from colonnade.metrics.metric import Output
from colonnade.metrics.thresholds import threshold_table

DENSE_CLASSES = 1_000
CURVE_CLASSES = 100
CONFUSED_PAIRS = 2**20  # Enough for every dense matrix. Past it, `confusion_counts` is None.
BINARY_POINTS = 500
CATEGORY_POINTS = 100
CALIBRATION_BINS = 10


class Calibration(Accumulator):
    """A reliability curve, which compares predicted probabilities with how often they came true.

    For each tenth of the range of probabilities, it has the rows, their mean, and the share that came true.
    """

    def __init__(self) -> None:
        self.sums = np.zeros((3, CALIBRATION_BINS))

    def update(self, probability: NDArray[Any], happened: NDArray[np.bool_]) -> None:
        finite = np.isfinite(probability)
        probability, happened = probability[finite].astype(np.float64), happened[finite]
        bins = (probability * CALIBRATION_BINS).astype(np.int64).clip(0, CALIBRATION_BINS - 1)
        self.sums += [np.bincount(bins, each, CALIBRATION_BINS) for each in (None, probability, happened)]

    def merge(self, other: Self) -> None:
        self.sums += other.sums

    def result(self) -> dict[str, list[Any]]:
        rows, probability, happened = self.sums[:, self.sums[0] > 0]
        return {
            "probability": (probability / rows).tolist(),
            "observed": (happened / rows).tolist(),
            "rows": rows.astype(np.int64).tolist(),
        }


class OverallStats(Accumulator):
    """The `overall_stats` of a binary or category output.

    Rows of a class that training never saw count in every figure of a category but the confusion matrix.
    A binary output only counts them, since they may belong to either side.
    """

    def __init__(self, feature: Output) -> None:
        self.labels = list(feature.classes)
        self.binary = feature.type == "binary"
        self.counts = ClassCounts(len(self.labels), self.binary)
        self.pairs = Histogram(CONFUSED_PAIRS)
        self.curves = Curves(feature) if len(self.labels) <= CURVE_CLASSES else None
        self.calibration = Calibration()
        self.threshold = getattr(feature, "threshold", None) if self.binary else None

    def update(self, predictions: NDArray[Any], probabilities: NDArray[Any], target: NDArray[Any]) -> None:
        self.counts.update(predictions, target)
        known = target < len(self.labels)
        self.pairs.update(target[known].astype(np.int64) * len(self.labels) + predictions[known])
        if self.curves:
            self.curves.update(probabilities, target)
        if self.binary:
            self.calibration.update(probabilities[known, 1], target[known] == 1)
        else:
            self.calibration.update(probabilities[np.arange(len(target)), predictions], target == predictions)

    def merge(self, other: Self) -> None:
        self.counts.merge(other.counts)
        self.pairs.merge(other.pairs)
        self.calibration.merge(other.calibration)
        if self.curves and other.curves:
            self.curves.merge(other.curves)

    def result(self) -> dict[str, Any]:
        return {
            "rows": int(self.counts.support.sum()),
            "labels": list(self.labels),
            **({"positive_class": self.labels[1]} if self.binary else {}),
            "per_class_stats": self.counts.by_label(
                self.labels, ("precision", "recall", "specificity", "f1")
            ),
            **self._confusion(),
            "unseen_class_rows": int(self.counts.support[-1]),
            **self._curves(),
            "calibration_curve": self.calibration.result(),
            **({} if self.threshold is None else {"threshold": self.threshold}),
        }

    def _confusion(self) -> dict[str, Any]:
        classes = len(self.labels)
        truth, prediction = np.divmod(self.pairs.values.astype(np.int64), classes)
        counts = self.pairs.counts[:, 0]
        if classes > DENSE_CLASSES:
            rows = np.column_stack([truth, prediction, counts])
            return {"confusion_counts": rows.tolist() if self.pairs.exact else None}
        matrix = np.zeros((classes, classes), np.int64)
        matrix[truth, prediction] = counts
        return {"confusion_matrix": matrix.tolist()}

    def _curves(self) -> dict[str, Any]:
        if not self.curves:
            return {}
        roc: Any
        precision_recall: Any
        table = {}
        if self.binary:
            [curve] = self.curves.result()
            table["threshold_table"] = threshold_table(curve, self.threshold)
            roc, precision_recall = curve.roc(BINARY_POINTS), curve.precision_recall(BINARY_POINTS)
        else:
            roc, precision_recall = {}, {}
            for label, curve in zip(self.labels, self.curves.result(), strict=True):
                roc[label] = curve.roc(CATEGORY_POINTS)
                precision_recall[label] = curve.precision_recall(CATEGORY_POINTS)
        return {
            "roc_curve": roc,
            "precision_recall_curve": precision_recall,
            "curves_exact": self.curves.exact,
            **table,
        }
