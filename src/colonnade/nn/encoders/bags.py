"""Encoders that ignore order: n-grams of text, and the members of sets and bags."""

import os
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.features.sequence import Sequence
from colonnade.nn.bags import BagTable
from colonnade.nn.dense import DenseStack, Dropout
from colonnade.nn.members import tune
from colonnade.registry import register_encoder

K = lambda name, default: type(default)(os.environ.get(name, default))


def rarities(feature: Sequence) -> Tensor:
    """The inverse document frequency of each code, and 0 for one that no training row has."""
    shares = feature.frequencies
    return torch.tensor(np.where(shares > 0, 1 - np.log(np.maximum(shares, 1e-30)), 0), dtype=torch.float32)


@register_encoder("ngrams", "text")
class Ngrams(nn.Module):
    """Vectors of word and character n-grams, summed by their TF-IDF weights."""

    rarities: Tensor

    def __init__(
        self,
        feature: Sequence,
        members: int,
        embedding_size: PositiveInt = K("W", 64),
        dropout: Annotated[Dropout, Field(description="The share of n-grams left out in training.")] = K(
            "DROP", 0.4
        ),
    ) -> None:
        super().__init__()
        self.table, self.dropout = BagTable(feature.size, members, embedding_size), dropout
        tune(self.table.weight, K("RATE", 100.0))
        r = rarities(feature) ** K("IDF", 1.0)
        r[1:][torch.tensor(feature.coder.keys >= 2**23)] *= K("CH", 0.6)
        self.register_buffer("rarities", r, persistent=False)
        if K("INIT", 0.0):
            self.table.weight.data.normal_(0, K("INIT", 0.0))

    def forward(self, codes: Tensor, mask: Tensor) -> Tensor:
        weights = functional.normalize(
            self.rarities.index_select(0, codes.flatten()).view(codes.shape), dim=-1
        )
        if self.training and self.dropout:
            weights = weights * (torch.rand_like(weights) >= self.dropout) / (1 - self.dropout)
        return self.table(codes, weights)

    @staticmethod
    def preprocessing(options: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        return {"ngrams": True, "max_sequence_length": 5_000, "most_common": K("TOP", 100_000)}


@register_encoder("embed", ["set", "bag"])
class Members(DenseStack):
    """The sum of a learned vector for each member, then optional dense layers."""

    scales: Tensor

    def __init__(
        self,
        feature: Sequence,
        members: int,
        embedding_size: PositiveInt = 32,
        **stack: Any,
    ) -> None:
        super().__init__(embedding_size, members, **stack)
        self.table = BagTable(feature.size, members, embedding_size)
        tune(self.table.weight, 100.0)
        shares = torch.tensor(feature.frequencies, dtype=torch.float32)
        # One scale for all rows, so that how many members a row has still shows.
        self.register_buffer("scales", (shares > 0) / shares.sum().clamp(min=1).sqrt(), persistent=False)

    def forward(self, codes: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(self.table(codes, self.scales[codes]))


@register_encoder("tf_idf", ["text", "sequence", "set", "bag"])
class TfIdf(nn.Module):
    """A slot for each token, with its count times its rarity, scaled to length 1."""

    rarities: Tensor

    def __init__(self, feature: Sequence, members: int) -> None:
        super().__init__()
        self.register_buffer("rarities", rarities(feature), persistent=False)

    def forward(self, codes: Tensor, mask: Tensor) -> Tensor:
        slots = self.rarities.new_zeros(*codes.shape[:2], len(self.rarities))
        return functional.normalize(slots.scatter_add_(2, codes.long(), self.rarities[codes]), dim=-1)

    @staticmethod
    def preprocessing(options: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        return {"max_sequence_length": 5_000, "most_common": 5_000}
