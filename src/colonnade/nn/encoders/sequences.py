"""Encoders that read steps in order: tokens, or the vectors of a series."""

from pydantic import PositiveInt
from torch import Tensor, nn

from colonnade.features.sequence import Sequence
from colonnade.nn.steps import Reduce, Reduction
from colonnade.registry import register_encoder


@register_encoder("embed", "sequence")
class Embed(nn.Module):
    """A learned vector for each token."""

    def __init__(
        self, feature: Sequence, embedding_size: PositiveInt = 64, reduce_output: Reduction | None = "mean"
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(feature.size, embedding_size, padding_idx=0)
        self.reduce = Reduce(reduce_output, embedding_size) if reduce_output else None

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        steps = self.embedding(x)
        return self.reduce(steps, mask) if self.reduce else steps
