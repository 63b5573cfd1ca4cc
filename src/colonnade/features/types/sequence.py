"""The `sequence` type."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features.base import Answer, to_arrow, to_lists
from colonnade.features.notes import Notes
from colonnade.features.token_codes import PADDING, RESERVED, Vocabulary
from colonnade.features.types.labelled import label_weights, typed_labels
from colonnade.features.types.tokens import Tokenized
from colonnade.features.written import Written
from colonnade.metrics.residuals import TokenStats
from colonnade.registry import register_feature_type
from colonnade.tables.ragged import Ragged


@register_feature_type("sequence")
class Sequence(Tokenized):
    """Tokens in order. Encodes to one integer for each, from 1 up and below `size`."""

    output_defaults = {  # noqa: RUF012
        "decoder": "generator",
        "loss": "sequence_softmax_cross_entropy",
        "metrics": ["token_accuracy", "sequence_accuracy", "perplexity"],
        "reduce_input": "mean",
        "source": None,
    }
    stepwise = True

    @property
    def vocabulary(self) -> Vocabulary:
        """The coder, for a feature that is known to have one code for each token."""
        assert isinstance(self.coder, Vocabulary)
        return self.coder

    @property
    def output_size(self) -> int:  # type: ignore[override]
        """Logits for each step."""
        return self.size

    @cached_property
    def labels(self) -> pa.Array:
        """The vocabulary's tokens as an Arrow array, of integers if all of them are."""
        return typed_labels(self.vocabulary.tokens)

    def code_of(self, token: str) -> int:
        """Return a token's code. One that training never saw gives 0, which no token has."""
        return self.vocabulary.index.get(token, PADDING)

    def token_weights(self) -> NDArray[np.float32] | None:
        """Return the loss's weight for each code, or None if the config gives none.

        A word of a text has the same weight with or without a space before it.
        """
        if not self.output.loss["class_weights"]:
            return None
        tokens = np.array([token.strip() for token in self.vocabulary.tokens], object)
        keys, places = np.unique(tokens, return_inverse=True)
        weights = label_weights(self, keys.tolist(), [])
        return None if weights is None else np.pad(weights[places], (RESERVED, 0), constant_values=1)

    def fit(self, statistics: Any, from_text: bool) -> None:
        super().fit(statistics, from_text)
        if self.is_output and self.size == RESERVED:
            raise DataError(f"The output {quote(self.name)} has no token in any row. Check its tokenizer.")

    def truth(self, cells: pa.Array, notes: Notes, training: bool) -> Ragged:
        return self.encode(cells, notes)

    def known(self, truth: Any) -> NDArray[np.bool_]:
        return truth.lengths > 0

    def target(self, truth: Any) -> tuple[Any, NDArray[np.bool_]]:
        return truth, self.known(truth)

    def overall_stats(self) -> TokenStats:
        return TokenStats(self.output_size)

    def answer(self, logits: Any) -> Answer:
        written: Written = logits
        return Answer(written.codes, written.logs, np.exp(written.total), written.likelihoods, written.losses)

    def note_answer(self, written: Written, notes: Notes) -> None:
        """Count the rows that a generator didn't finish."""
        limit = self.vocabulary.limit
        notes.add(f"stopped at max_sequence_length, {limit:,} tokens", written.codes.lengths >= limit)

    def spelled(self, codes: Ragged) -> pa.Array:
        """Return rows of codes as the cells that they stand for."""
        return to_lists(self.labels.take(to_arrow(codes.values - RESERVED)), codes.offsets)

    def columns(self, answer: Answer) -> dict[str, pa.Array]:
        assert answer.probabilities is not None
        return {
            "predictions": self.spelled(answer.predictions),
            "probability": to_arrow(answer.probabilities),
        }
