"""Telling the notes below a table from rows that have few values."""

import re
from functools import cached_property

from colonnade.tables.read.cell_kinds import Cells, ColumnKinds, kind

_MARKED = re.compile(
    r"""["(\s]*(
        (data\ )?(sources?|(foot)?notes?|legend|key|n\.?b\.?|remarks?|disclaimer|quellen?|anmerkung(en)?
            |hinweise?|stand|fuentes?|font[ei]|notas?|bron|k[äi]l[ld][ae]|źródło|zdroj|источник|примечани[ея]
            |出典|資料|注|(资料|数据)?来源)\ ?\d*\ ?[:：]
        |(generated|exported|downloaded|printed|created|extracted|last\ updated?)(\ (on|at|by|from|with)\b|:)
        |copyright\b|©|[*†‡¹²³]+\ ?\w|\#\ |(\(\w\)|\[\w\]|\w\))\ \w|\d+\ rows?\b|end\ of\ (report|file|data)
        |[-=_`]{3,}
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_WORD = re.compile(r"[^\W\d_]{2,}")


class Footnotes:
    """Judges whether rows are notes, by the columns above them.

    `RowFilter` skips such a row only if no data follows it.
    """

    def __init__(self, kinds: ColumnKinds, columns: int) -> None:
        self._kinds, self._columns = kinds, columns

    def starts(self, cells: Cells, after_gap: bool) -> bool:
        """Return whether the row reads as a note. `after_gap` says that an empty row lies above it."""
        # Nearly every row is settled here.
        if len(cells) == self._kinds.width and cells[-1] and cells[0] and ":" not in cells[0]:
            return False
        if self._columns < 2 or not self.continues(cells):
            return False
        at, first = next(((at, cell) for at, cell in enumerate(cells) if cell.strip()), (0, ""))
        if not first or at > self._first_column:
            return False
        text = " ".join(" ".join(cells).split())
        column, words = self._kinds[at], len(_WORD.findall(text))
        # The sample of a small table holds the notes too.
        others = [row[at] for row in self._kinds.rows if not self.continues(row)]
        marked = _MARKED.match(text) is not None
        if column.is_typed or (others and all(kind(cell) in ("number", "date", None) for cell in others)):
            return marked or words > 2 or (after_gap and words > 0)
        if not others:
            return marked and after_gap
        # In a column of free text, anything may be a value.
        if not after_gap and sum(len(cell.split()) for cell in others) >= 4 * len(others):
            return False
        if marked and not any(cell[:1] == text[0] and _MARKED.match(cell) for cell in others):
            return True
        longest = max(len(_WORD.findall(cell)) for cell in others)
        sentence = text.endswith(".") or ": " in text
        return words > longest + (1 if after_gap else 2 if sentence else 5)

    def continues(self, cells: Cells) -> bool:
        """Return whether the row is sparse enough for a note: one cell, a label and value, or a sentence."""
        written = [cell for cell in cells if cell.strip()]
        if len(written) < 2:
            return not written or kind(written[0]) == "text" or _MARKED.match(written[0]) is not None
        if len(cells) == self._kinds.width and len(written) == self._columns:
            return False
        if _MARKED.match(" ".join(written)):
            return written[0].rstrip().endswith(":") or kind(written[1]) == "text" or written[1][0] == " "
        return (
            kind(written[0]) == "text"
            and all(cell[0] == " " and kind(cell) == "text" for cell in written[1:])
            and not self._kinds.is_padded
        )

    @cached_property
    def _first_column(self) -> int:
        return next((at for at in range(self._kinds.width) if self._kinds[at].cells), 0)
