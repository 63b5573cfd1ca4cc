"""A model's tokenizer, with users' text kept apart from its special tokens."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from colonnade.tables.ragged import Ragged


def to_codes(rows: Sequence[Sequence[int]]) -> Ragged:
    """Turn rows of token ids into codes. A code is an id plus 1, so no token is taken for the padding, 0."""
    values = np.array([token for row in rows for token in row], np.int32)
    return Ragged.of_lengths(values + 1, [len(row) for row in rows])


def to_ids(codes: Any) -> list[list[int]]:
    """Turn codes, as `Ragged` rows or a padded tensor, back into rows of token ids."""
    if isinstance(codes, Ragged):
        codes = codes.padded()
    return [[code - 1 for code in row if code] for row in codes.tolist()]


class LlmTokenizer:
    """Wraps a transformers tokenizer, so that a template can give special tokens and a cell can't."""

    def __init__(self, tokenizer: Any) -> None:
        from tokenizers import Tokenizer

        written = tokenizer.backend_tokenizer.to_str()
        # Two copies, since reading and generating go on in different threads.
        self.markup, self.plain = Tokenizer.from_str(written), Tokenizer.from_str(written)
        for own in (self.markup, self.plain):
            own.no_padding()
            own.no_truncation()
        self.plain.encode_special_tokens = True
        added = self.markup.get_added_tokens_decoder()
        self.special = {token for token, own in added.items() if own.special}

    def marked(self, text: str) -> list[int]:
        """Return the ids of a template's text, in which special tokens count as such."""
        return self.markup.encode(text, add_special_tokens=False).ids

    def specials(self, ids: Sequence[int]) -> list[int]:
        """Return those of the ids that are special tokens."""
        return [token for token in ids if token in self.special]

    def following(self, text: str) -> list[int]:
        """Return the ids of plain text that goes on from other text.

        Given the text alone, some tokenizers would put a space before it.
        """
        ids, start = self.plain.encode("\n" + text, add_special_tokens=False).ids, self._new_line
        if ids[: len(start)] == start:
            return ids[len(start) :]
        return self.plain.encode(text, add_special_tokens=False).ids

    @cached_property
    def _new_line(self) -> list[int]:
        return self.marked("\n")

    @cached_property
    def opening(self) -> list[int]:
        """What the tokenizer puts before any text."""
        own = self.markup.encode("a")
        return own.ids[: own.special_tokens_mask.index(0)]

    def ends(self, text: str) -> list[int]:
        """Return the position in the text at which each of its tokens ends."""
        return [end for _, end in self.plain.encode(text, add_special_tokens=False).offsets]

    def text(self, ids: Sequence[int], special: bool = False) -> str:
        """Decode ids to text. Special tokens are left out unless `special` is true."""
        return self.markup.decode(list(ids), skip_special_tokens=not special)
