"""What the types share whose cells are lists of tokens."""

from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from colonnade.features.base import FeatureType, check_fill
from colonnade.features.notes import Notes
from colonnade.features.token_codes import Coder, Split, Vocabulary
from colonnade.metrics.accumulator import Accumulator
from colonnade.tables import strings
from colonnade.tables.parse.parsed import Context
from colonnade.tables.parse.tokens import Tokenizer, blank, filled, tokenize
from colonnade.tables.ragged import Ragged

Strategy = Annotated[
    Literal["auto", "fill_with_const", "drop_row", "ffill", "bfill"],
    Field(description="auto: a missing cell has no tokens."),
]
Limit = Annotated[int, Field(gt=0, description="Later tokens are left out, and the rows are counted.")]
MostCommon = Annotated[int, Field(gt=0, description="Keep only this many tokens.")]


class Tokenized(FeatureType):
    """The base of the types whose cells are tokens. Each token encodes to an integer from 1 to `size` - 1."""

    input_defaults = {"encoder": "embed"}  # noqa: RUF012
    family = "sequence"
    cell_bytes = 512
    written_lists = True  # Whether a cell such as `[]` is a list, and not writing.

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        fill_value: str | None = None,
        tokenizer: Tokenizer = "space",
        lowercase: bool = False,
        max_sequence_length: Limit = 256,
        most_common: MostCommon = 20_000,
    ) -> None:
        self.missing_value_strategy = check_fill(missing_value_strategy, fill_value)
        self.fill_value = fill_value if self.missing_value_strategy == "fill_with_const" else None
        self.split: Split = partial(tokenize, tokenizer=tokenizer, lowercase=lowercase)
        self.coder: Coder = Vocabulary(self.split, max_sequence_length, most_common)

    @property
    def size(self) -> int:
        """One more than the highest code."""
        return self.coder.size

    @property
    def frequencies(self) -> NDArray[np.float64]:
        """For each code, the share of the training rows that have it."""
        return self.coder.frequencies

    def missing(self, cells: pa.Array) -> NDArray[np.bool_]:
        return blank(cells, self.written_lists)

    def cells(self, array: pa.Array, context: Context, notes: Notes) -> pa.Array:
        missing = blank(array, self.written_lists)
        notes.add("missing", missing)
        if self.fill_value and missing.any() and (context.training or not self.is_output):
            words, codes = self.split(strings.array([self.fill_value]))
            return filled(array, missing, self.fill_value, words.take(codes.values).to_pylist())
        return array

    def statistics(self) -> Accumulator | None:
        return self.coder.statistics(self.spec.column)

    def fit(self, statistics: Any, from_text: bool) -> None:
        if isinstance(self.coder, Vocabulary):  # The other coders save no word of the table.
            self.coder.fit(statistics, keep_rare=self.is_output or self.format_version < 2)
        else:
            self.coder.fit(statistics)

    def state(self) -> dict[str, Any]:
        return self.coder.state()

    def load_state(self, state: dict[str, Any]) -> None:
        self.coder.load_state(state)

    def encode(self, cells: pa.Array, notes: Notes) -> Ragged:
        return self.coder.encode(cells, notes)
