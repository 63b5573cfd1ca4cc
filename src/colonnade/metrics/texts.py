"""Metrics of written text. BLEU and ROUGE come from their standard libraries."""

import math
import unicodedata
from functools import cache
from itertools import groupby
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import missing_extra
from colonnade.metrics.metric import MeanMetric, Metric
from colonnade.registry import register_metric
from colonnade.tables.ragged import Ragged

ORDERS = 4


class _OfText(Metric):
    higher_is_better = True

    def __init__(self, feature: Any) -> None:
        self.feature = feature

    def texts(self, rows: Any) -> list[str]:
        return self.feature.spelled(rows).to_pylist() if isinstance(rows, Ragged) else list(rows)


@register_metric("exact_match", "text")
class ExactMatch(_OfText, MeanMetric):
    """The share of rows whose text is the true one, but for the spaces around it."""

    def per_row(self, predicted: Any, target: Any) -> NDArray[Any]:
        pairs = zip(self.texts(predicted), self.texts(target), strict=True)
        return np.array([mine.strip() == true.strip() for mine, true in pairs])


class _Words:
    """rouge-score's own tokenizer keeps only a-z and 0-9. This one agrees on ASCII, and keeps all scripts."""

    def tokenize(self, text: str) -> list[str]:
        runs = groupby(text.lower(), lambda letter: unicodedata.category(letter)[0] in "LMN")
        return ["".join(letters) for is_word, letters in runs if is_word]


@cache
def _rouge(kind: str) -> Any:
    try:
        from rouge_score.rouge_scorer import RougeScorer
    except ImportError:
        raise missing_extra("llm", "ROUGE") from None
    return RougeScorer([kind], tokenizer=_Words())


class _Rouge(_OfText, MeanMetric):
    kind: ClassVar[str]

    def per_row(self, predicted: Any, target: Any) -> NDArray[Any]:
        pairs = zip(self.texts(target), self.texts(predicted), strict=True)
        return np.array([_rouge(self.kind).score(*pair)[self.kind].fmeasure for pair in pairs])


@register_metric("rouge1_fmeasure", "text")
class Rouge1(_Rouge):
    """The mean F1 of a row's words."""

    kind = "rouge1"


@register_metric("rouge2_fmeasure", "text")
class Rouge2(_Rouge):
    """The mean F1 of a row's pairs of words."""

    kind = "rouge2"


@register_metric("rougeL_fmeasure", "text")
class RougeL(_Rouge):
    """The mean F1 of a row's longest common subsequence of words."""

    kind = "rougeL"


@cache
def _bleu() -> Any:
    try:
        from sacrebleu import BLEU
    except ImportError:
        raise missing_extra("llm", "BLEU") from None
    return BLEU(force=True, smooth_method="none")


@register_metric("bleu", "text")
class Bleu(_OfText):
    """sacreBLEU's corpus score, from 0 to 1."""

    def __init__(self, feature: Any) -> None:
        super().__init__(feature)
        # For each order the n-grams that match, then all that were written, then the two lengths.
        self.sums = np.zeros(2 * ORDERS + 2, np.int64)

    def update(self, predicted: Any, target: Any) -> None:
        own = _bleu().corpus_score(self.texts(predicted), [self.texts(target)])
        self.sums = self.sums + np.array([*own.counts, *own.totals, own.sys_len, own.ref_len], np.int64)

    def merge(self, other: Self) -> None:
        self.sums = self.sums + other.sums

    def result(self) -> float:
        *counts, written, true = self.sums.tolist()
        if not true:
            return math.nan
        return _bleu().compute_bleu(counts[:ORDERS], counts[ORDERS:], written, true, "exp").score / 100
