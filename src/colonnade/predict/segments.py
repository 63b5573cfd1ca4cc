"""Scores broken down by the values of a column."""

import datetime
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.features.privacy import keepable
from colonnade.features.scale import NumberStatistics
from colonnade.features.vocabulary import LabelCounts, by_frequency
from colonnade.metrics.figures import Figures, headline, interval, metrics
from colonnade.predict.pipeline import EncodedRows
from colonnade.predict.scores import Scores
from colonnade.system.group import Group
from colonnade.tables.holding_out import ordered_spelling
from colonnade.tables.parse.arrays import plain
from colonnade.tables.parse.dates import DateParser
from colonnade.tables.parse.labels import MISSING, LabelIndex
from colonnade.tables.source import Source

MOST_LABELS, FEW_VALUES, RANGES = 50, 24, 5
FEWEST_ROWS = 5  # A rarer label has no score to speak of, and may be a person's name.
OTHER, EMPTY = "(other)", "(empty)"


class Segments:
    """One column's segments, and each output's scores in each of them.

    A segment is a label or, where the column has many numbers or dates, a fifth of their range by rank.
    Finding them takes a pass over that column.

    Args:
        source: The table.
        column: The column's name in it.
        position: Where the column is in the batches that are scored.
        scores: Each output's scores over all rows, which those of the segments are like.
    """

    def __init__(self, source: Source, column: str, position: int, scores: Sequence[Scores]) -> None:
        self.column, self.position = column, position
        is_coded = any(re.match(r"0\d+$", str(each)) for each in source.head([column]).column(0).to_pylist())
        self.spelling = None if is_coded else ordered_spelling(source, column)  # 00731 is no quantity.
        self.edges: NDArray[np.float64] | None = None
        self.names = [*(self._ranges(source) or self._labels(source)), OTHER, EMPTY]
        self.index = LabelIndex(self.names[:-2])
        self.scores = [[each.for_segment() for each in scores] for _ in self.names]

    def _ranges(self, source: Source) -> list[str]:
        values = NumberStatistics()
        for batch in source.batches([self.column]) if self.spelling else ():
            assert self.spelling is not None
            values.update(self.spelling.parse(plain(batch.data.column(0)), batch.rows).values)
        if self.spelling is None or len(values.histogram.values) <= FEW_VALUES:
            return []
        cuts = values.histogram.quantiles(np.arange(1, RANGES) / RANGES)
        if isinstance(self.spelling.first, DateParser):
            step = 86_400 if np.ptp(cuts) > 86_400 * RANGES else 1
            self.edges, start = np.unique(np.round(cuts / step) * step), datetime.datetime(1970, 1, 1)
            moments = [start + datetime.timedelta(seconds=each) for each in self.edges.tolist()]
            ends = [str(each).removesuffix(" 00:00:00") for each in moments]
        else:
            digits = 2 - math.floor(math.log10(np.ptp(cuts) or values.moments.std or 1))
            self.edges = np.unique(np.round(cuts, digits))
            ends = [f"{each:,.12g}" for each in self.edges]
        return [f"under {ends[0]}", *(f"{a} to under {b}" for a, b in pairwise(ends)), f"{ends[-1]} and over"]

    def _labels(self, source: Source) -> list[str]:
        seen = LabelCounts(self.column)
        for batch in source.batches([self.column]):
            seen.update(batch.data.column(0))
        common = {label: count for label, count in seen.result().counts.items() if count >= FEWEST_ROWS}
        return by_frequency(keepable(common, sum(seen.counts.values()), self.column))[:MOST_LABELS]

    def _places(self, cells: pa.Array, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        other, empty = len(self.names) - 2, len(self.names) - 1
        if self.edges is None or self.spelling is None:
            codes = self.index.lookup(cells)
            return np.where(codes >= 0, codes, np.where(codes == MISSING, empty, other))
        values = self.spelling.parse(plain(cells), rows).values
        return np.where(np.isnan(values), empty, np.searchsorted(self.edges, values, "right"))

    def update(self, rows: EncodedRows) -> None:
        """Add answered rows to the scores of their segments."""
        places = self._places(rows.batch.data.column(self.position), rows.batch.rows)
        for place in np.unique(places).tolist():
            rows.score(self.scores[place], places == place)

    def merge(self, group: Group) -> None:
        """Take in the scores of the other ranks."""
        self.scores = [[group.merge(each, each.for_segment) for each in own] for own in self.scores]

    def result(self, at: int, whole: Figures) -> list[dict[str, Any]]:
        """Return the segments of the output at this position, the worst first.

        `whole` has its figures over all rows. A segment is `worse` if its interval lies past those.
        """
        metric, found = headline(whole), []
        sign = 1 if self.scores[0][at].is_higher_better(metric) else -1
        usual = whole[metric]
        if (
            metric == "roc_auc"
        ):  # Rows of one segment are more alike, and so harder to rank, than any two are.
            areas = [(own[at].result()[metric], own[at].rows) for own in self.scores if own[at].rows]
            if areas := [each for each in areas if not math.isnan(each[0])]:
                usual = np.average([area for area, _ in areas], weights=[rows for _, rows in areas])
        for name, own in zip(self.names, self.scores, strict=True):
            if own[at].rows:
                figures = own[at].result()
                ends = interval(figures, metric)
                worse = bool(ends) and all(sign * end < sign * usual for end in ends or ())
                about = {"segment": name, "rows": own[at].rows, "interval": ends, "worse": worse}
                found.append(about | metrics(figures))
        return sorted(found, key=lambda each: (math.isnan(each[metric]), np.nan_to_num(sign * each[metric])))
