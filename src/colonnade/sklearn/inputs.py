"""scikit-learn's `X` and `sample_weight`, as a table and its input features."""

import logging
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, validate_data

from colonnade.errors import DataError, quote
from colonnade.features.detect import Wanted, infer_config
from colonnade.tables.open import open_source

logger = logging.getLogger("colonnade")


class InputError(DataError, ValueError):
    """A fault in `X`, `y` or the weights. It is a ValueError too, as scikit-learn's tools expect."""


def checked(estimator: Any, x: Any, fitting: bool) -> Any:
    """Validate `X`, and return a frame as it is and anything else as a matrix.

    When `fitting`, its width and column names are noted on the estimator. Later they are compared.
    """
    if not (hasattr(x, "columns") and hasattr(x, "shape")):
        matrix = check_array(x, dtype=None, ensure_all_finite=False, estimator=estimator, input_name="X")
        # numpy makes text of the numbers in rows that have any text.
        x = np.array(x, object) if isinstance(x, list | tuple) and matrix.dtype.kind == "U" else matrix
    elif 0 in x.shape:
        raise InputError(f"X has the shape {x.shape}. Give it at least one row and one column.")
    return validate_data(estimator, x, reset=fitting, skip_check_array=True)


def to_table(x: Any, names: list[str] | None = None) -> pa.Table:
    """Convert a checked `X` to an Arrow table, with these `names` if they are given.

    Columns with no names are x0, x1 and so on, as in scikit-learn.
    """
    if isinstance(x, np.ndarray):
        x = x.astype(np.float64) if x.dtype.kind in "bf" else x
        x = {f"x{position}": column for position, column in enumerate(x.T)}
    source = open_source(x)
    table = pa.Table.from_batches(source.chunks(source.names), source.schema)
    return table.rename_columns(names) if names else table


def input_features(x: Any, table: pa.Table, target: str, group: str | None) -> list[dict[str, Any]]:
    """Infer the config's `input_features`, and warn of columns that are left out.

    `table` has the columns of `x`, and then the target.
    """
    names = table.column_names[:-1]
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":  # It holds neither codes nor identifiers.
        return [{"name": name, "type": "number"} for name in names if name != group]
    source = open_source(table)
    source.name = "X"
    try:
        # The caller chose these columns, and a pipeline or a search must get the same ones in every fold.
        inferred = infer_config(source, Wanted([target], [group] if group else []), keep_leaks=True)
    except DataError as error:
        raise InputError(str(error)) from None
    for reason in dict.fromkeys(own for name, own in inferred.left_out.items() if name != group):
        left_out = ", ".join(quote(name) for name, own in inferred.left_out.items() if own == reason)
        logger.warning(f"Left out {left_out} ({reason}). To use one, list the config's input_features.")
    for name in names:
        if remark := inferred.remarks.get(name):
            logger.warning(f"Column {quote(name)}, {remark}.")
    kinds = dict(zip(names, map(str, getattr(x, "dtypes", ())), strict=False))
    return [
        each | {"type": "category"}
        if each["type"] == "number" and kinds.get(each["name"]) == "category"
        else each
        for each in inferred.config["input_features"]
    ]


def row_weights(given: Any, rows: int) -> NDArray[np.float64]:
    """Check `sample_weight`, and return one weight for each row."""
    given = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(given, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has the shape {weights.shape}. Give one for each of {rows:,} rows.")
    if (weights < 0).any():
        raise InputError(f"sample_weight[{(weights < 0).argmax()}] is negative. Give weights of 0 or above.")
    if not weights.any():
        raise InputError("Every sample weight is zero, so no row would train. Raise some.")
    return weights


def free_name(name: str, taken: Collection[str]) -> str:
    """Return the name, with as many underscores appended as set it apart from those that are taken."""
    while name in taken:
        name += "_"
    return name
