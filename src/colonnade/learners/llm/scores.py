"""The loss and metrics of an LLM's text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.learners.llm.tokens import to_ids
from colonnade.metrics.confidence import Confidence
from colonnade.predict.scores import RowLoss, Scores
from colonnade.tables.ragged import Ragged, runs

FORCED = ("token_accuracy", "sequence_accuracy", "perplexity")  # They need no generated text.


class TextScores(Scores):
    """Scores an LLM's text output.

    The loss is a mean over tokens. The metrics in `FORCED` are computed by teacher forcing, and every other
    is given arrays of strings.
    """

    generated = 0  # Rows that had text.

    def __init__(self, feature: Any, row_loss: RowLoss, overall: bool = False) -> None:
        super().__init__(feature, row_loss)
        self.confidence = Confidence() if overall else None

    def fresh(self) -> "TextScores":
        return TextScores(self.feature, self.row_loss, self.confidence is not None)

    def update(
        self, answer: Any, truth: Any, weights: NDArray[Any] | None = None, groups: Any = None
    ) -> None:
        response, feature = answer.response, self.feature
        counts = response.likelihoods.lengths
        share = counts * (1.0 if weights is None else weights.astype(np.float64))
        self.loss += float(response.losses @ share)
        self.weight += float(share.sum())
        if not (known := feature.known(truth)).any():
            return
        scored = Ragged.of_lengths(truth.values[runs(truth.offsets[:-1], counts)], counts)[known]
        prompts = getattr(feature, "prompts")  # noqa: B009
        texts = np.array([prompts.spelled(ids[:-1]) for ids in to_ids(truth[known])], object)
        written = {}
        for name, metric in self.metrics.items():
            if metric.reads == "likelihoods":
                metric.update(response.likelihoods[known], scored)  # type: ignore[arg-type]
            elif name in FORCED:
                metric.update(response.forced[known], scored)  # type: ignore[arg-type]
            elif response.texts is not None:
                written[name] = metric, self._read(answer, metric, name)[known]
                metric.update(written[name][1], texts)
        if self.confidence is not None:
            self.confidence.update(written, texts, None if groups is None else groups[known])
        self.generated += 0 if response.texts is None else len(texts)

    def merge(self, other: "TextScores") -> None:
        super().merge(other)
        self.generated += other.generated

    def result(self) -> dict[str, Any]:
        result = super().result()
        if self.weight and not self.generated:
            return {name: value for name, value in result.items() if name in ("loss", *FORCED)}
        return result
