"""What a table holds."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from colonnade.errors import quote
from colonnade.features.detect.census import take_census
from colonnade.features.detect.columns import ColumnJudge
from colonnade.tables.parse.arrays import TEXT
from colonnade.tables.parse.parsed import Context
from colonnade.tables.source import Source
from colonnade.tables.spelling import BESIDE_COLUMNS


@dataclass(frozen=True)
class TableProfile:
    """A table's size, the judgement of each of its columns, and how it was read."""

    rows: int
    columns: list[ColumnJudge]
    read: dict[str, Any]  # How the source was read.
    notices: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON values. `distinct` is null for a column with too many values to count."""
        columns = [
            {
                "name": column.name,
                "type": column.type,
                "missing": column.missing,
                "left_out": column.left_out,
                "distinct": _distinct(column),
            }
            for column in self.columns
        ]
        return {"rows": self.rows, "columns": columns, "read": self.read}


def _distinct(column: ColumnJudge) -> int | None:
    if column.is_empty:
        return 0
    if not column.census.exact:
        return None
    if column.type == "binary":
        return 1 if column.is_constant else 2
    return len(column.reading.values if column.reading else column.labels)


def profile(
    source: Source, exclude: Collection[str] = (), types: Mapping[str, str] | None = None
) -> TableProfile:
    """Read the table once, in bounded memory, and judge each column.

    Rows and missing cells are counted exactly. A column in `exclude` isn't judged, so its cells can't cause
    an error. One in `types` has that type.
    """
    rows, censuses = take_census(source)
    folders = list(dict.fromkeys(map(os.path.dirname, source.paths))) or [""]
    texts = {
        name: each.sample for name, each in zip(source.names, censuses, strict=True) if each.kind.id in TEXT
    }

    def context(name: str) -> Context:
        beside = [cells for other, cells in islice(texts.items(), BESIDE_COLUMNS) if other != name]
        where, pooled = f"{source.name}, column {quote(name)}", bool(source.files)
        return Context(where, source.dialect, source.options, beside=beside.copy, pooled=pooled)

    columns = [
        ColumnJudge(name, census, context(name), folders, (types or {}).get(name))
        for name, census in zip(source.names, censuses, strict=True)
        if name not in exclude
    ]
    spelling = [notice for column in columns if column.reading for notice in column.reading.notices]
    return TableProfile(rows, columns, source.describe(), source.all_notices() + spelling)
