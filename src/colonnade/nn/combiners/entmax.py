"""Relatives of softmax that give exact zeros, over the last dimension."""

import torch
from torch import Tensor

BISECTIONS = 24


def sparsemax(scores: Tensor) -> Tensor:
    """The nearest probabilities to the scores (Martins and Astudillo, 2016). Entmax with an alpha of 2."""
    scores = scores - scores.detach().amax(-1, keepdim=True)
    counts = torch.arange(1, scores.shape[-1] + 1, device=scores.device)
    # The threshold at which the k highest scores sum to 1 is largest for the k that is right.
    thresholds = (scores.sort(-1, descending=True).values.cumsum(-1) - 1) / counts
    return (scores - thresholds.max(-1, keepdim=True).values).relu()


def entmax(scores: Tensor, alpha: Tensor | float) -> Tensor:
    """From softmax, as alpha nears 1, to sparsemax at 2 (Peters, Niculae and Martins, 2019)."""
    power = 1 / (alpha - 1)
    scores = (scores - scores.detach().amax(-1, keepdim=True)) * (alpha - 1)
    with torch.no_grad():
        threshold = torch.full_like(scores[..., :1], -1)  # The one that makes a sum of 1 is from -1 to 0.
        for step in range(1, BISECTIONS + 1):
            higher = threshold + 0.5**step
            enough = ((scores - higher).relu() ** power).sum(-1, keepdim=True) >= 1
            threshold = torch.where(enough, higher, threshold)
        above = (scores - threshold).relu()
        slope = power * (above ** (power - 1) * (above > 0)).sum(-1, keepdim=True)
    # A Newton step from the root barely moves it, and gives it its true gradient.
    threshold = threshold + (((scores - threshold).relu() ** power).sum(-1, keepdim=True) - 1) / slope
    return (scores - threshold).relu() ** power
