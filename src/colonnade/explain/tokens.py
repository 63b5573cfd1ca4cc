"""Columns whose cells can be taken apart into tokens, and put together from some of them."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.features.base import FeatureType, to_arrow, to_lists
from colonnade.features.layout import Layout
from colonnade.features.notes import Notes
from colonnade.features.pretrained_tokenizer import PretrainedTokenizer
from colonnade.features.types.tokens import Tokenized
from colonnade.tables import strings
from colonnade.tables.parse.tokens import Tokens, as_text
from colonnade.tables.ragged import Array, Ragged


def has_tokens(feature: FeatureType, layout: Layout) -> bool:
    """Return whether an input's cells can be explained token by token."""
    if layout.joint:
        return feature.type == "text"
    return isinstance(feature, Tokenized) and layout.is_ragged(layout.places[feature.name][0])


class TokenColumn:
    """Splits one column's cells into tokens, and builds cells from some of them.

    A pretrained tokenizer's pieces are not words, so with one, a token is what lies between spaces.
    """

    def __init__(self, feature: Any, layout: Layout) -> None:
        self.feature, self.in_prompt = feature, bool(layout.joint)
        self.key = feature.name if self.in_prompt else layout.places[feature.name][0]  # In a pool.
        self.by_spaces = self.in_prompt or isinstance(feature.coder, PretrainedTokenizer)
        self.limit = getattr(feature if self.in_prompt else feature.coder, "limit", None) or 2**62

    def split(self, cells: pa.Array) -> Tokens:
        """Return the tokens of each cell, as far as the model reads it."""
        if self.by_spaces:
            rows = [text.split() for text in as_text(cells).to_pylist()]
            words = strings.array([word for row in rows for word in row])
            codes = Ragged.of_lengths(np.arange(len(words)), [len(row) for row in rows])
        else:
            words, codes = self.feature.split(cells)
        if not getattr(self.feature, "repeats", True):  # A set has each member once.
            first = np.zeros(len(codes.values), np.bool_)
            first[np.unique(codes.owners << 32 | codes.values, return_index=True)[1]] = True
            codes = codes.where(first)
        return Tokens(words, codes.head(self.limit))

    def cells(self, words: pa.Array, kept: Ragged) -> Array:
        """Build one cell from each row of `kept`, which indexes `words`, in the form that a `Pool` holds."""
        items = words.take(to_arrow(kept.values))
        if not self.by_spaces:  # A list's items are its tokens.
            return self.feature.encode(to_lists(items, kept.offsets), Notes())
        listed = items.to_pylist()
        texts = [" ".join(listed[start:end]) for start, end in pairwise(kept.offsets)]
        if self.in_prompt:
            return np.array(texts, object)[:, None]
        return self.feature.encode(strings.array(texts), Notes())
