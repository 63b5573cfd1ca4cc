"""Rows that are put together from the cells of other rows."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.notes import Notes
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.tables import strings
from colonnade.tables.parse.tokens import as_text
from colonnade.tables.ragged import Array, Ragged

# Cells by the layout's group, encoded. Those of a prompt are encoded together, so they stay text, by feature.
Pool = Mapping[str, Array]


class InputColumns:
    """A model's input columns. Features that read one column change together."""

    def __init__(self, layout: Layout) -> None:
        self.joint = layout.joint
        self.features: dict[str, list[FeatureType]] = {}
        for feature in layout.inputs:
            self.features.setdefault(feature.table_column, []).append(feature)
        self.names = list(self.features)
        places = {name: place for place, name in enumerate(self.names)}
        groups = {each.name: [each] for each in layout.inputs} if self.joint else layout.groups
        self._places = {key: [places[each.table_column] for each in own] for key, own in groups.items()}

    def pool(self, pipeline: Pipeline, rows: EncodedRows) -> Pool:
        """Return the cells of encoded rows, in the form that `mix` takes them from."""
        if not self.joint:
            return rows.inputs
        pool = {}
        for name in self._places:
            column = copy(pipeline.reader.columns[name])
            column.notes = Notes()  # These cells are counted already.
            cells = column.cells(rows.batch)
            cells = cells if isinstance(cells, np.ndarray) else np.array(as_text(cells).to_pylist(), object)
            pool[name] = cells[:, None]
        return pool

    def mix(self, pool: Pool, donors: NDArray[Any]) -> dict[str, Array]:
        """Put new rows together from the pool's cells, and return them as the model's inputs.

        `donors` is `[rows, columns]`, and names the row of the pool that gives each cell.
        """
        mixed: dict[str, Any] = {}
        for key, array in pool.items():
            own = donors[:, self._places[key]]
            if isinstance(array, Ragged):
                mixed[key] = array.take(own[:, 0])
            else:
                mixed[key] = np.ascontiguousarray(array[own, np.arange(own.shape[1])])
        if not self.joint:
            return mixed
        cells = {
            name: strings.array(own[:, 0].tolist()) if own.dtype.hasobject else own[:, 0]
            for name, own in mixed.items()
        }
        return self.joint.encode(cells, {name: Notes() for name in cells})

    def equal(self, pool: Pool, one_row: Pool, rows: int) -> NDArray[np.bool_]:
        """Return `[rows, columns]`, true at the pool's cells that the model can't tell from `one_row`'s."""
        equal = np.ones((len(self.names), rows), np.bool_)
        for key, array in pool.items():
            other: Any = one_row[key]
            if isinstance(array, Ragged):
                same = (array.lengths == 0) & (other.lengths == 0)
            else:
                same = (array == other) | ((array != array) & (other != other))
                same = same.reshape(rows, array.shape[1], -1).all(axis=2)
            np.logical_and.at(equal, self._places[key], same.reshape(rows, -1).T)
        return equal.T
