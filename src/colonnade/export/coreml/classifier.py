"""What makes a package a Core ML classifier, which gives a label and a dictionary of scores for one row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

LABEL, SCORES = "classLabel", "classLabel_probs"  # The names that coremltools and Xcode's examples use.
MARGIN = 1e-6  # Keeps two scores apart, since Core ML doesn't say which label wins a tie.


@dataclass(frozen=True)
class Classifier:
    """The one output of a model that has a class for each row.

    Args:
        at: Its position among the outputs.
        labels: Its classes as Core ML takes them: all whole numbers, or all strings.
        threshold: For a binary output, the probability from which the second class is predicted.
    """

    at: int
    labels: list[Any]
    threshold: float | None

    @classmethod
    def of(cls, outputs: Sequence[Mapping[str, Any]]) -> Self | None:
        """Find it in the metadata's `outputs`, or return None if there is none or more than one."""
        found = [
            at
            for at, entry in enumerate(outputs)
            if "classes" in entry and entry.get("type") not in ("set", "sequence")
        ]
        if len(found) != 1:
            return None
        entry = outputs[found[0]]
        whole = all(type(each) is int and -(2**63) <= each < 2**63 for each in entry["classes"])
        labels = [each if whole else str(each) for each in entry["classes"]]
        return cls(found[0], labels, entry.get("threshold")) if len(set(labels)) == len(labels) else None

    def scores(self, outputs: Sequence[Tensor]) -> Tensor:
        """Return the first row's scores, of which Core ML takes the largest for the label.

        A binary output's odds are divided by those of its threshold, so the label is that of `predict`.
        """
        row = outputs[self.at][:1].float()
        if self.threshold is None:
            return row.clone()
        second, threshold = row[:, 1:], min(max(self.threshold, MARGIN), 1 - MARGIN)
        share = second * (1 - threshold) / (second * (1 - threshold) + (1 - second) * threshold)
        share = torch.where(
            second >= self.threshold, share.clamp(min=0.5 + MARGIN), share.clamp(max=0.5 - MARGIN)
        )
        return torch.cat([1 - share, share], 1)
