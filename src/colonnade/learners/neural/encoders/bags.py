"""Encoders that ignore order."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.features.types.tokens import Tokenized
from colonnade.learners.neural.encoders.categories import WordVectors
from colonnade.learners.neural.layers.bags import BagTable, rarities
from colonnade.learners.neural.layers.dense import DenseStack, Dropout
from colonnade.registry import register_encoder


@register_encoder("embed", ["set", "bag"])
class Members(DenseStack):
    """The sum of a learned vector for each member, then optional dense layers."""

    scales: Tensor

    def __init__(
        self,
        feature: Tokenized,
        members: int,
        embedding_size: PositiveInt = 32,
        dropout: Dropout = 0.0,
        pretrained_embeddings: WordVectors = None,
        embeddings_trainable: bool = True,
        **stack: Any,
    ) -> None:
        super().__init__(embedding_size, members, dropout=dropout, **stack)
        self.table = BagTable(feature.size, members, embedding_size, dropout).requires_grad_(
            embeddings_trainable
        )
        shares = torch.tensor(feature.frequencies, dtype=torch.float32)
        # One scale for all rows, so that how many members a row has still shows.
        self.register_buffer("scales", (shares > 0) / shares.sum().clamp(min=1).sqrt(), persistent=False)

    def forward(self, codes: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(self.table(codes, self.scales[codes]))


@register_encoder("tf_idf", ["sequence", "set", "bag"])
class TfIdf(nn.Module):
    """A slot for each token, with its count times its rarity, scaled to length 1."""

    rarities: Tensor

    def __init__(self, feature: Tokenized, members: int) -> None:
        super().__init__()
        self.register_buffer("rarities", rarities(feature), persistent=False)

    def forward(self, codes: Tensor, mask: Tensor) -> Tensor:
        slots = self.rarities.new_zeros(*codes.shape[:2], len(self.rarities))
        return functional.normalize(slots.scatter_add_(2, codes.long(), self.rarities[codes]), dim=-1)

    @staticmethod
    def preprocessing(options: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        """Ask for long rows, and a vocabulary of bounded size, since each token takes a slot."""
        return {"max_sequence_length": 5_000, "most_common": 5_000}
