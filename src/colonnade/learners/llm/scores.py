"""The loss and metrics of an LLM's text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.learners.llm.tokens import to_ids
from colonnade.metrics.confidence import Confidence
from colonnade.predict.scores import RowLoss, Scores
from colonnade.tables.ragged import Ragged, runs

FORCED = ("token_accuracy", "sequence_accuracy", "perplexity")  # They need no generated text.
PREFERENCE = ("preference_accuracy", "reward_margin")


class TextScores(Scores):
    """Scores an LLM's text output.

    The loss is a mean over tokens. The metrics in `FORCED` are computed by teacher forcing, and every other
    is given arrays of strings. While preference tuning validates, the loss is its own, as a mean over rows.
    """

    generated = 0  # Rows that had text.

    def __init__(self, feature: Any, row_loss: RowLoss, overall: bool = False) -> None:
        super().__init__(feature, row_loss)
        self.confidence = Confidence() if overall else None
        self.preferences = np.zeros(len(PREFERENCE))  # Their weighted sums.
        self.compares = False

    def fresh(self) -> "TextScores":
        return TextScores(self.feature, self.row_loss, self.confidence is not None)

    def update(
        self, answer: Any, truth: Any, weights: NDArray[Any] | None = None, groups: Any = None
    ) -> None:
        response, feature = answer.response, self.feature
        counts = response.likelihoods.lengths
        share, losses = (
            np.ones(len(counts)) if weights is None else weights.astype(np.float64),
            response.losses,
        )
        if response.margins is None:
            share = share * counts
        else:
            share, margins = share * ~np.isnan(response.margins), np.nan_to_num(response.margins)
            losses, self.compares = np.nan_to_num(response.preference_losses), True
            self.preferences += np.stack([margins > 0, margins]) @ share
        self.loss += float(losses @ share)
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
        self.preferences += other.preferences
        self.compares |= other.compares

    def result(self) -> dict[str, Any]:
        result = super().result()
        if self.weight and not self.generated:
            result = {name: value for name, value in result.items() if name in ("loss", *FORCED)}
        if self.weight and self.compares:
            result |= dict(zip(PREFERENCE, (self.preferences / self.weight).tolist(), strict=True))
        return result
