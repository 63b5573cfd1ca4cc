"""Category encoders: one-hot codes and embeddings."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from colonnade.errors import ConfigError, quote
from colonnade.features.types.category import RESERVED, Category
from colonnade.learners.neural.layers.dense import Dropout
from colonnade.learners.neural.layers.members import join, taken, tune
from colonnade.registry import register_encoder

MAX_ONEHOT = 10_000
SPARSE_LABELS = 2_000  # From here on, a step updates only the rows of the table that its batch used.
HUGE_LABELS = 100_000
RATE = 3.0
HALF_TRUST_ROWS = 10  # A label that training saw this often has its embedding halved.

Size = Annotated[PositiveInt | None, Field(description="Default: 8, and 4 from 100,000 labels on.")]
WordVectors = Annotated[
    str | None, Field(description="A file of words and their vectors, as GloVe has. It sets embedding_size.")
]


def _counts(feature: Category) -> list[int]:
    return feature.reserved_counts + feature.counts


class OneHot(nn.Module):
    """Codes of `[runs, batch, columns]` to a slot for each code that training saw, less its frequency.

    A code that training never saw gives zeros, which is the column's average.
    """

    slots: Tensor
    offsets: Tensor
    owners: Tensor
    centers: Tensor

    def __init__(self, counts: list[list[int]]) -> None:
        super().__init__()
        seen = np.concatenate(counts) > 0
        self.widths = [int(np.count_nonzero(own)) for own in counts]
        shares = np.concatenate([np.array(own) / max(sum(own), 1) for own in counts])
        buffers = {
            "slots": np.where(seen, seen.cumsum() - 1, -1),
            "offsets": np.cumsum([0, *map(len, counts[:-1])]),
            "owners": np.repeat(np.arange(len(counts)), self.widths),
            "centers": shares[seen].astype(np.float32),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        if not len(self.centers):
            return self.centers.new_zeros(*codes.shape[:2], 0)
        slots = taken(self.slots, codes + self.offsets)
        seen = (slots >= 0).float()
        return (seen.index_select(2, self.owners) * -self.centers).scatter_add_(2, slots.clamp(min=0), seen)


class Table(nn.Module):
    """Codes of `[runs, batch, columns]` to `[members, batch, columns * width]`.

    Rare labels are shrunk towards zero, which is also where a label that training never saw stays.
    """

    offsets: Tensor
    member_offsets: Tensor
    trust: Tensor

    def __init__(self, counts: list[list[int]], members: int, width: int, sparse: bool) -> None:
        super().__init__()
        rows = np.concatenate(counts).astype(np.float32)
        self.members, self.widths = members, [width] * len(counts)
        weight = torch.randn(members * len(rows), width).mul_(0.1)
        self.embedding = nn.Embedding.from_pretrained(weight, freeze=False, sparse=sparse)
        tune(self.embedding.weight, RATE)
        buffers = {
            "offsets": torch.from_numpy(np.cumsum([0, *map(len, counts[:-1])])),
            "member_offsets": torch.arange(members).view(-1, 1, 1) * len(rows),
            "trust": torch.from_numpy(rows / (rows + HALF_TRUST_ROWS)),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        rows = codes + self.offsets
        return (self.embedding(rows + self.member_offsets) * taken(self.trust, rows)[..., None]).flatten(2)

    def member_tensors(self, member: int) -> Iterator[Tensor]:
        """Yield a view of the rows of the table that belong to one member."""
        yield self.embedding.weight.detach().chunk(self.members)[member]


@register_encoder("mixed", "category")
class Mixed(nn.Module):
    """One-hot codes for a column with few labels, and an embedding for one with many."""

    order: Tensor

    def __init__(
        self,
        features: list[Category],
        members: int,
        max_onehot: Annotated[NonNegativeInt, Field(description="The most labels that stay one-hot.")] = 16,
        embedding_size: Size = None,
        dropout: Dropout = 0.0,
    ) -> None:
        super().__init__()
        groups: dict[tuple[int, bool], list[int]] = {}  # By embedding width (0: one-hot) and sparseness.
        for position, feature in enumerate(features):
            labels = len(feature.keys)
            width = 0 if 0 < labels <= max_onehot else embedding_size or (8 if labels < HUGE_LABELS else 4)
            groups.setdefault((width, bool(width) and labels >= SPARSE_LABELS), []).append(position)
        self.parts = nn.ModuleList()
        self.widths: dict[str, int] = {}
        for (width, sparse), positions in groups.items():
            counts = [_counts(features[position]) for position in positions]
            part = Table(counts, members, width, sparse) if width else OneHot(counts)
            self.parts.append(part)
            self.widths |= {features[at].name: own for at, own in zip(positions, part.widths, strict=True)}
        self.sizes = [len(positions) for positions in groups.values()]
        self.register_buffer("order", torch.tensor(sum(groups.values(), [])), persistent=False)  # noqa: RUF017
        self.dropout = nn.Dropout(dropout) if dropout else None

    def forward(self, codes: Tensor) -> Tensor:
        groups = codes.index_select(2, self.order).split(self.sizes, 2) if len(self.sizes) > 1 else [codes]
        encoded = join([part(own) for part, own in zip(self.parts, groups, strict=True)])
        return self.dropout(encoded) if self.dropout else encoded

    def embeddings_of(self, name: str) -> list[Tensor]:
        """Return views of `[codes, width]` of one input's embeddings, one for each member."""
        columns = [
            own
            for part in self.parts
            if isinstance(part, Table)
            for own in part.embedding.weight.detach()
            .unflatten(0, (part.members, -1))
            .tensor_split(part.offsets[1:].tolist(), 1)
        ]
        return list(columns[list(self.widths).index(name)])


@register_encoder("dense", "category")
@register_encoder("embed", "category")
class Embed(Mixed):
    """A learned vector for each label."""

    def __init__(
        self,
        features: list[Category],
        members: int,
        embedding_size: Size = None,
        dropout: Dropout = 0.0,
        embeddings_trainable: bool = True,
        trainable: Annotated[bool, Field(description="Another name for embeddings_trainable.")] = True,
        pretrained_embeddings: WordVectors = None,
    ) -> None:
        super().__init__(features, members, 0, embedding_size, dropout)
        self.requires_grad_(embeddings_trainable and trainable)


@register_encoder("target", "category")
class TargetScores(Mixed):
    """A learned score for each label, shrunk where it is rare. No mean of a row's own target can leak."""

    def __init__(self, features: list[Category], members: int, output_size: PositiveInt = 1) -> None:
        super().__init__(features, members, 0, output_size)


@register_encoder("hash", "category")
class Hashed(nn.Module):
    """A learned vector for each of a fixed number of buckets, which the labels share."""

    buckets: Tensor

    def __init__(
        self,
        feature: Category,
        members: int,
        num_hash_buckets: PositiveInt = 1024,
        embedding_size: PositiveInt = 8,
    ) -> None:
        super().__init__()
        # Labels are dealt in turn from the commonest down, so no two common ones meet.
        buckets = np.append(np.arange(RESERVED), RESERVED + np.arange(len(feature.keys)) % num_hash_buckets)
        counts = np.bincount(buckets, _counts(feature)).astype(np.int64).tolist()
        self.table = Table([counts], members, embedding_size, len(counts) >= SPARSE_LABELS)
        self.register_buffer("buckets", torch.from_numpy(buckets), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        return self.table(self.buckets[codes][..., None])


@register_encoder("sparse", "category")
@register_encoder("onehot", "category")
class OneHotOnly(Mixed):
    """A slot for each label."""

    def __init__(self, features: list[Category], members: int) -> None:
        for feature in features:
            if len(feature.keys) > MAX_ONEHOT:
                raise ConfigError(
                    f"The input {quote(feature.name)} has {len(feature.keys):,} labels, and the onehot "
                    f"encoder takes up to {MAX_ONEHOT:,}. Use the encoder embed, or set "
                    "preprocessing.most_common."
                )
        super().__init__(features, members, MAX_ONEHOT)
