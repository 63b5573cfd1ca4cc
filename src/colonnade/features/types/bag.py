"""The `bag` type."""

from functools import partial

import pyarrow as pa

from colonnade.features.notes import Notes
from colonnade.features.token_codes import Vocabulary
from colonnade.features.types.tokens import MostCommon, Strategy, Tokenized
from colonnade.registry import register_feature_type
from colonnade.tables.parse.tokens import Tokenizer, members
from colonnade.tables.ragged import Ragged

NO_LIMIT = 2**62  # To keep the first members alone would make their order matter.


@register_feature_type("bag")
class Bag(Tokenized):
    """Members in no order, which may repeat. Encodes to their sorted codes, from 1 up and below `size`."""

    family = "bag"
    batch_steps = 2**18
    repeats = True

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        fill_value: str | None = None,
        tokenizer: Tokenizer = "space",
        lowercase: bool = False,
        most_common: MostCommon = 10_000,
    ) -> None:
        super().__init__(missing_value_strategy, fill_value)
        self.split = partial(members, tokenizer=tokenizer, lowercase=lowercase)
        self.coder = self.vocabulary = Vocabulary(self.split, NO_LIMIT, most_common)

    def encode(self, cells: pa.Array, notes: Notes) -> Ragged:
        codes = super().encode(cells, notes)
        return Ragged.of_pairs(codes.owners, codes.values, len(codes), self.repeats)
