"""A profile of the training rows, column by column. It holds counts and quantiles, and never a row."""

from collections.abc import Mapping
from typing import Any

from colonnade.features.layout import Layout
from colonnade.features.notes import Notes


def profile_of(
    layout: Layout, rows: int, statistics: Mapping[str, Any], notes: Mapping[str, Notes]
) -> dict[str, Any]:
    """Return the profile as JSON values.

    Args:
        layout: The features, once they are fitted.
        rows: How many rows they were fitted on.
        statistics: By feature, the accumulator that it was fitted from.
        notes: By feature, the counts of its missing, unreadable and other odd cells.
    """
    columns = {
        feature.name: {
            "column": feature.table_column,
            "type": feature.type,
            "role": "output" if feature.is_output else "input",
            "odd_cells": dict(notes[feature.name].counts),
            **feature.summary(statistics[feature.name]),
        }
        for feature in layout.features
    }
    return {"rows": rows, "columns": columns}
