"""One feature's column in one table: its parser, and the counts of its odd cells."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.features.base import FeatureType
from colonnade.features.notes import Notes
from colonnade.tables.parse.parsed import Context
from colonnade.tables.source import Batch
from colonnade.tables.spelling import Spelling

_ADVICE = {
    "unreadable": " Unreadable cells count as missing.",
    "coded as missing": " If those are real values, train with the column's preprocessing.missing_codes: [].",
}


class Column:
    """Reads one feature's cells from the batches of one table, and counts the odd ones.

    Args:
        feature: The feature whose cells these are.
        position: Where its column is in each batch.
        parser: Reads the cells as numbers. None leaves them to the feature's own `cells`.
        context: Where the column comes from, and what is known of its spelling.
    """

    def __init__(
        self, feature: FeatureType, position: int, parser: Spelling | None, context: Context
    ) -> None:
        self.feature, self.position, self.parser, self.context = feature, position, parser, context
        self.where, self.notes = context.where, Notes()

    def cells(self, batch: Batch) -> Any:
        """Return the column's cells in a batch, as the feature's methods take them."""
        return self.read(batch.data.column(self.position), batch.rows, self.notes)

    def read(self, array: pa.Array, rows: NDArray[np.int64], notes: Notes) -> Any:
        """Return an array's cells as the feature's methods take them.

        `rows` are their numbers in the table.
        """
        notes.begin(array, rows)
        if self.parser is None:
            return self.feature.cells(array, self.context, notes)
        return notes.count(self.parser.parse(array, rows))

    def notices(self, among: str = "") -> list[str]:
        """Return what the user should hear about the column's spelling and its odd cells so far.

        `among` follows the column's name, where the counts are of only a part of its table.
        """
        found = self.parser.notices() if self.parser else []
        if self.notes.counts:
            advice = "".join(text for kind, text in _ADVICE.items() if kind in self.notes.counts)
            found.append(self.notes.notice(self.where + among, advice))
        return found
