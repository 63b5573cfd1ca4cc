"""Partial dependence: the mean answer when one column has a given value in every row."""

import datetime
from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.notes import Notes
from colonnade.predict.answers import Answers
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.tables import strings

MOST_COLUMNS = 6
FEWEST_ROWS, MOST_ROWS = 5, 500
MOST_LINES = 5
POINTS, MOST_LABELS = 15, 10  # On one curve.


def dependence(
    pipeline: Pipeline, rows: EncodedRows, output: FeatureType, ranked: list[str]
) -> dict[str, Any]:
    """Return, for the first of the ranked columns that have a grid, its values and the mean answer at each.

    The answers are by class, or for a number, under the output's name.
    """
    layout, found = pipeline.layout, dict[str, Any]()
    chosen = np.arange(0, len(rows.batch), -(-len(rows.batch) // MOST_ROWS))
    batch = replace(rows.batch, rows=rows.batch.rows[chosen])  # From here on, only its length is read.
    for column in () if layout.joint else ranked:
        features = [each for each in layout.inputs if each.table_column == column]
        grid = _grid(features[0], rows, layout) if len(features) == 1 else None
        if grid is None or len(found) == MOST_COLUMNS:
            continue
        (key, position), means = layout.places[features[0].name], []
        inputs: dict[str, Any] = {name: array[chosen] for name, array in rows.inputs.items()}
        for encoded in np.asarray(features[0].encode(grid[1], Notes())):
            inputs[key][:, position] = encoded
            answer = pipeline.run(
                EncodedRows(batch, inputs, {name: own[chosen] for name, own in rows.truths.items()})
            )
            if (numbers := Answers(output).numbers(answer.answers[output.name])) is None:
                return {}
            means.append(numbers.mean(axis=0))
        lines, names = (
            np.transpose(means),
            getattr(output, "classes", [output.name])[output.family == "binary" :],
        )
        moving = sorted(np.argsort(-np.ptp(lines, axis=1), kind="stable")[:MOST_LINES].tolist())
        found[column] = {
            "type": features[0].type,
            "values": grid[0],
            "answers": {names[at]: lines[at].tolist() for at in moving},
        }
    return found


def _grid(feature: Any, rows: EncodedRows, layout: Layout) -> tuple[list[Any], Any] | None:
    """Return the values to try, as they are shown and as cells. They come from the training profile."""
    if feature.type in ("binary", "category") and len(feature.keys) > 1:
        return feature.keys[:MOST_LABELS], strings.array(feature.keys[:MOST_LABELS])
    if feature.type == "number":
        values = np.unique([float(f"{each:.6g}") for each in feature.landmarks])
    elif feature.type == "date":
        values = np.unique(feature.scales[0].undo(np.array(feature.scales[0].knots, np.float32)).round())
    else:
        return None
    # A value that few rows reach would be one of theirs, and the curve there would rest on them alone.
    (key, position), scale = (
        layout.places[feature.name],
        feature.scale if feature.type == "number" else feature.scales[0],
    )
    cells = np.asarray(rows.inputs[key])[:, position].reshape(len(rows.batch), -1)[:, :1]
    apart = cells - scale.apply(values)
    values = values[np.minimum((apart >= -1e-4).sum(axis=0), (apart <= 1e-4).sum(axis=0)) >= FEWEST_ROWS]
    if len(values) > POINTS:  # The outermost values may be outliers, which would squeeze the rest together.
        values = values[
            np.unique(np.rint(np.linspace(0.03, 0.97, POINTS) * (len(values) - 1)).astype(np.int64))
        ]
    if len(values) < 2:
        return None
    if feature.type == "number":
        return values.tolist(), values
    return [
        str(datetime.date(1970, 1, 1) + datetime.timedelta(days=each)) for each in values
    ], values * 86_400
