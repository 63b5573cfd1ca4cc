"""One pass over held-out rows: temperatures, then the scores of each member and of all."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.features.layout import Layout
from colonnade.learners.neural.batch import TableBatch
from colonnade.predict.scores import Scores, summarize
from colonnade.system.group import Group

Logits = dict[str, Any]  # `[rows, output_size]`, or what was written for a stepwise output.
Statistics = dict[str, dict[str, Any]]

MAX_LOGITS = 2_000_000


class Validation:
    """Scores held-out rows, after fitting the temperatures on the first `fit_rows` of them.

    So an epoch is judged by the loss that it would have once it is calibrated. By its raw loss, a network
    that is still learning but has grown too sure of itself would be stopped early.

    Ranks share the network's work, and each then scores all batches in order, so all reach one decision.
    """

    def __init__(
        self, layout: Layout, new_scores: Callable[[], list[Scores]], fit_rows: int, group: Group
    ) -> None:
        self.group = group
        self.new_scores, self.calibrated = new_scores, [each for each in layout.outputs if each.calibrates]
        logits_per_row = sum(feature.kept_logits for feature in layout.outputs)
        self.rows_wanted = min(fit_rows, MAX_LOGITS // logits_per_row) if self.calibrated else 0
        self.waiting: list[tuple[TableBatch, Logits]] = []
        self.members: list[list[Scores]] = []  # For each member that has rows of its own, for each output.

    def update(self, batch: TableBatch, logits: Logits) -> None:
        """Take in this rank's next batch and its logits, along with those of the other ranks."""
        self._exchange((replace(batch, inputs={}, targets={}, shares={}), logits))

    def _exchange(self, own: tuple[TableBatch, Logits] | None) -> bool:
        """Take in each rank's next batch. False once none has any."""
        batches = [each for each in self.group.gather(own) if each is not None]
        for each in batches:
            self._take(*each)
        return bool(batches)

    def _take(self, batch: TableBatch, logits: Logits) -> None:
        if self.rows_wanted <= 0:
            self._score(batch, logits)
            return
        self.waiting.append((batch, logits))
        self.rows_wanted -= len(next(iter(logits.values())))
        if self.rows_wanted <= 0:
            self._flush()

    def _flush(self) -> None:
        waiting, self.waiting = self.waiting, []
        for feature in self.calibrated if waiting else ():
            logits = np.concatenate([own[feature.name] for _, own in waiting])
            feature.calibrate(logits, np.concatenate([batch.truths[feature.name] for batch, _ in waiting]))
        for batch, own in waiting:
            self._score(batch, own)

    def _score(self, batch: TableBatch, logits: Logits) -> None:
        runs = len(next(iter(logits.values()))) // batch.num_rows
        self.members = self.members or [self.new_scores() for _ in range(runs)]
        for member, scores in enumerate(self.members):
            rows = slice(member * batch.num_rows, (member + 1) * batch.num_rows)
            weights, groups = (None if each is None else each[rows] for each in (batch.weights, batch.groups))
            for each in scores:
                name = each.feature.name
                each.update(
                    each.feature.answer(logits[name][rows]), batch.truths[name][rows], weights, groups
                )

    def result(self) -> tuple[Statistics, list[Statistics]]:
        """Return the statistics of all rows, and each member's where they had rows of their own."""
        while self._exchange(None):
            pass
        self._flush()
        first, *others = self.members
        own = [summarize(scores) for scores in self.members] if others else []
        for scores in others:
            for mine, theirs in zip(first, scores, strict=True):
                mine.merge(theirs)
        return summarize(first), own
