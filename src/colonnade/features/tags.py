"""Matching a tagger's truths to the tokens of its source."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from colonnade.data.ragged import Array, Ragged
from colonnade.errors import DataError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.notes import Notes


def _unmatched(source: str) -> str:
    return f"left out for not having one tag for each token of {quote(source)}"


def aligned(
    truth: Any, feature: FeatureType, layout: Layout, inputs: Mapping[str, Array], notes: Notes
) -> Any:
    """The truth, where a row with more or fewer tags than tokens has none, and is counted."""
    if (source := feature.output.source) is None:
        return truth
    tokens = inputs[layout.places[source][0]]
    assert isinstance(tokens, Ragged)
    unmatched = (truth.lengths != tokens.lengths) & (truth.lengths > 0)
    notes.add(_unmatched(source), unmatched)
    return truth.where(np.repeat(~unmatched, truth.lengths))


def check_matched(feature: FeatureType, matched: int, notes: Notes, where: str) -> None:
    """Where most rows don't match, the fault is in how they are split, and not in some rows."""
    source = feature.output.source
    if source is not None and (count := notes.counts.get(_unmatched(source), 0)) > matched:
        row, value = notes.examples[_unmatched(source)]
        raise DataError(
            f"{where}: {count:,} of {count + matched:,} rows don't have one tag for each token of "
            f"{quote(source)} (first in row {row}: {value}). Check the preprocessing.tokenizer of both, or "
            "use the decoder generator."
        )
