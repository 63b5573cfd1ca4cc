"""One worker's training rows, checked, with what all workers must agree on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from colonnade.engine.runtime import Runtime
from colonnade.errors import DataError, quote
from colonnade.spark.logistic.matrices import Matrix, matrix_of
from colonnade.spark.logistic.options import Names
from colonnade.spark.logistic.vectors import Numbers, Positions, Vectors, first, read_vectors, unequal
from colonnade.tables.parse.arrays import floats, slots

MAX_CLASSES = 10_000
MAX_COEFFICIENTS = 100_000_000


@dataclass
class Examples:
    """One worker's training rows, as tensors. Rows of weight 0 are left out."""

    matrix: Matrix
    labels: Tensor
    weights: Tensor  # Their sum over all workers is 1.
    places: Positions  # Where each row is in the frame: see `Names.row`.
    width: int
    priors: Tensor  # Each class's part of the weight.

    def __len__(self) -> int:
        return len(self.places)

    @property
    def outputs(self) -> int:
        """The number of rows of coefficients: one for each class, but only one for two classes."""
        return 1 if len(self.priors) == 2 else len(self.priors)


def _check(values: Numbers, good: np.ndarray, name: str, places: Positions, names: Names, fix: str) -> None:
    if (at := first(~good)) is not None:
        what = "is null or NaN" if np.isnan(values[at]) else f"holds {values[at]:g}"
        raise DataError(f"The column {quote(name)} {what} in {names.row(places[at])}. {fix}")


def _read(
    batch: pa.RecordBatch, names: Names, expected: tuple[int, str] | None
) -> tuple[Vectors, Numbers, Numbers, Positions]:
    labels, weights, places = floats(batch["label"]), floats(batch["weight"]), slots(batch["place"], np.int64)
    vectors = read_vectors(batch.columns[:3], names.features, lambda at: names.row(places[at]), expected)
    fix = (
        f"Labels must be whole numbers from 0 to {MAX_CLASSES - 1:,}: drop such rows, or number the classes."
    )
    good = (labels >= 0) & (labels < MAX_CLASSES) & (labels == np.floor(labels))
    _check(labels, good, names.label, places, names, fix)
    fix = "Weights must be finite, and 0 or more: drop such rows, or fill them in."
    _check(weights, (weights >= 0) & (weights < np.inf), names.weight, places, names, fix)
    if (kept := weights > 0).all():
        return vectors, labels, weights, places.copy()
    return vectors.where(kept), labels[kept], weights[kept], places[kept]


def read_examples(batches: Iterable[pa.RecordBatch], names: Names, runtime: Runtime) -> Examples:
    """Read and check this worker's batches, and agree with the others on the width and the classes."""
    parts, rest, expected = [], [(np.empty(0), np.empty(0), np.empty(0, np.int64))], None
    for batch in batches:
        if len(batch):
            vectors, labels, weights, places = _read(batch, names, expected)
            expected = expected or (vectors.width, names.row(batch["place"][0].as_py()))
            parts.append(vectors)
            rest.append((labels, weights, places))
    labels, weights, places = (np.concatenate(each) for each in zip(*rest, strict=True))
    classes = labels.astype(np.int64)
    ranks = runtime.group.gather((expected, np.bincount(classes, weights)))
    width = _common_width([own for own, _ in ranks if own], names)
    totals = _class_totals([own for _, own in ranks], names)
    if width * (len(totals) if len(totals) > 2 else 1) > MAX_COEFFICIENTS:
        raise DataError(
            f"{len(totals):,} classes in {quote(names.label)} and {width:,} features in "
            f"{quote(names.features)} need more than {MAX_COEFFICIENTS:,} coefficients. Use fewer of either."
        )
    device = runtime.device
    return Examples(
        matrix_of(parts, width, device),
        torch.from_numpy(classes).to(device),
        torch.from_numpy(weights / totals.sum()).to(device),
        places,
        width,
        torch.from_numpy(totals / totals.sum()).to(device),
    )


def _common_width(widths: list[tuple[int, str]], names: Names) -> int:
    if not widths:
        raise DataError("The DataFrame has no rows to fit on. Check the filters and joins that made it.")
    for width, row in widths:
        if width != widths[0][0]:
            raise unequal(names.features, width, row, *widths[0])
    return widths[0][0]


def _class_totals(ranks: list[np.ndarray], names: Names) -> Numbers:
    totals = np.zeros(max(map(len, ranks)))
    for own in ranks:
        totals[: len(own)] += own
    if not len(totals):
        raise DataError(f"The column {quote(names.weight)} is 0 in every row. Give some rows a weight.")
    if not np.isfinite(totals.sum()):
        raise DataError(f"The weights in the column {quote(names.weight)} overflow. Scale them down.")
    if np.count_nonzero(totals) < 2:
        among = " in the rows that have weight" if names.weight else ""
        raise DataError(
            f"The column {quote(names.label)} holds only the class {len(totals) - 1}{among}. Fit on rows of "
            "at least two classes."
        )
    return totals
