"""The ways from a column's cells to rows of integer codes, and the plainest of them: one code for a token."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features.notes import Notes
from colonnade.features.privacy import keepable
from colonnade.features.vocabulary import MAX_DISTINCT, by_frequency
from colonnade.metrics.accumulator import Accumulator
from colonnade.tables import strings
from colonnade.tables.parse.arrays import TEXT, flags, plain, select
from colonnade.tables.parse.contacts import CONTACT, MAYBE_CONTACT
from colonnade.tables.parse.tokens import Tokens
from colonnade.tables.ragged import Ragged

PADDING, UNKNOWN, RESERVED = 0, 1, 2
Split = Callable[[pa.Array], Tokens]


class Coder(Protocol):
    """Turns cells into rows of int32 codes, which are 1 or more and below `size`."""

    @property
    def size(self) -> int:
        """One more than the highest code."""

    @property
    def frequencies(self) -> NDArray[np.float64]:
        """For each code, the share of the training rows that have it."""

    def statistics(self, column: str) -> Accumulator | None:
        """Return an empty accumulator for the training cells.

        The column's name is for messages and privacy.
        """

    def fit(self, statistics: Any) -> None:
        """Learn the codes from that accumulator, once it has seen the training rows."""

    def state(self) -> dict[str, Any]:
        """Return what `fit` learned, as JSON values."""

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore what `state` returned."""

    def encode(self, cells: pa.Array, notes: Notes) -> Ragged:
        """Return each cell's codes, and count the cells that were cut or had unseen tokens in `notes`."""


def limited(codes: Ragged, limit: int, notes: Notes) -> Ragged:
    """Return the first `limit` codes of each row, and count the rows that were cut in `notes`."""
    notes.add(f"cut to max_sequence_length, {limit:,} tokens", codes.lengths > limit)
    return codes.head(limit)


def _row_counts(words: pa.Array, codes: Ragged) -> dict[str, int]:
    counts = np.bincount(codes.distinct().values, minlength=len(words))
    return {word: count for word, count in zip(words.to_pylist(), counts.tolist(), strict=True) if count}


def _contacts(cells: pa.Array) -> list[str]:
    """For each text that holds e-mail addresses or phone numbers, those alone."""
    if (cells := plain(cells)).type.id not in TEXT or not len(cells := cells.drop_null()):
        return []
    texts = select(cells, flags(pc.match_substring_regex(cells, MAYBE_CONTACT))).to_pylist()
    return [" ".join(found) for text in texts if (found := CONTACT.findall(text))]


class TokenCounts(Accumulator):
    """Counts the rows in which each token occurs, and finds the length of the longest row."""

    def __init__(self, column: str, split: Split, limit: int) -> None:
        self.column, self.split, self.limit = column, split, limit
        self.counts: Counter[str] = Counter()
        # A tokenizer may cut an e-mail address or a phone number into pieces that don't look like one.
        self.in_contacts: Counter[str] = Counter()
        self.rows = self.longest = 0

    def update(self, cells: pa.Array) -> None:
        words, codes = self.split(cells)
        self.counts.update(_row_counts(words, codes.head(self.limit)))
        if contacts := _contacts(cells):
            self.in_contacts.update(_row_counts(*self.split(strings.array(contacts))))
        self.rows += len(codes)
        self.longest = max(self.longest, int(codes.lengths.max(initial=0)))
        if len(self.counts) > MAX_DISTINCT:
            raise DataError(
                f"Column {quote(self.column)} has more distinct tokens than the limit of {MAX_DISTINCT:,}. "
                "Read it as text with the encoder ngrams, which has no such limit."
            )

    def merge(self, other: Self) -> None:
        self.counts.update(other.counts)
        self.in_contacts.update(other.in_contacts)
        self.rows, self.longest = self.rows + other.rows, max(self.longest, other.longest)

    def result(self) -> Self:
        return self


class Vocabulary:
    """A `Coder` with one code for each token that training saw.

    Code 0 pads, 1 is any token outside the vocabulary, and the tokens follow, most common first.

    Args:
        split: Turns cells into tokens.
        limit: The most tokens that are read from a cell.
        most_common: The most tokens that get a code, or None for all.
    """

    def __init__(self, split: Split, limit: int, most_common: int | None) -> None:
        self.split, self.limit, self.most_common = split, limit, most_common
        self.tokens: list[str] = []
        self.counts: list[int] = []  # The training rows that have each token.
        self.drops_rare = False  # Whether training saw tokens that were too rare to keep.
        self.rows = self.longest = 0

    @property
    def size(self) -> int:
        return RESERVED + len(self.tokens)

    @property
    def frequencies(self) -> NDArray[np.float64]:
        return np.array([0] * RESERVED + self.counts) / max(self.rows, 1)

    @cached_property
    def index(self) -> dict[str, int]:
        """The code of each token."""
        return {token: code for code, token in enumerate(self.tokens, RESERVED)}

    def statistics(self, column: str) -> TokenCounts:
        return TokenCounts(column, self.split, self.limit)

    def fit(self, statistics: TokenCounts, keep_rare: bool = True) -> None:
        """Choose the tokens. Without `keep_rare`, those that may identify a person are left out."""
        counts: dict[str, int] = statistics.counts
        if not keep_rare:
            counts = keepable(counts, statistics.rows, statistics.column, statistics.in_contacts)
        self.drops_rare = len(counts) < len(statistics.counts)
        self.tokens = by_frequency(counts)[: self.most_common]
        self.counts = [statistics.counts[token] for token in self.tokens]
        self.rows, self.longest = statistics.rows, min(statistics.longest, self.limit)

    def state(self) -> dict[str, Any]:
        state = {"tokens": self.tokens, "counts": self.counts, "rows": self.rows, "longest": self.longest}
        return state | ({"drops_rare": True} if self.drops_rare else {})

    def load_state(self, state: dict[str, Any]) -> None:
        self.tokens, self.counts = state["tokens"], state["counts"]
        self.rows, self.longest = state["rows"], state["longest"]
        self.drops_rare = state.get("drops_rare", False)

    def codes_of(self, words: pa.Array) -> NDArray[np.int32]:
        """Return the code of each of these words, or UNKNOWN."""
        known = self.index.get
        return np.array([known(word, UNKNOWN) for word in words.to_pylist()], np.int32)

    def encode(self, cells: pa.Array, notes: Notes) -> Ragged:
        words, codes = self.split(cells)
        codes = limited(codes.with_values(self.codes_of(words)[codes.values]), self.limit, notes)
        kind = "unseen or too rare to learn" if self.drops_rare else "unseen"
        notes.add(f"with a token that is {kind}", codes.any(codes.values == UNKNOWN))
        return codes
