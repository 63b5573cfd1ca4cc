"""The default text encoder."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.ngrams import FIRST_CHARACTER_KEY, Ngrams
from colonnade.features.types.tokens import Tokenized
from colonnade.learners.neural.layers.auxiliary import add_logits
from colonnade.learners.neural.layers.bags import BagTable, rarities
from colonnade.learners.neural.layers.dense import Dropout
from colonnade.learners.neural.layers.members import tuned
from colonnade.registry import register_encoder

RARITY_POWER, CHARACTER_WEIGHT = 1.25, 0.5
WIDTH, FOLDS = 64, 5
MAX_SCORES = 16  # An output with more logits than this learns better through shared vectors.
MAX_SET_WEIGHTS = 2**23  # For each member.
NGRAM_BUDGET = 12_000_000  # A run shows each member about this many n-grams, within the limits on epochs.
MIN_EPOCHS, MAX_EPOCHS, SET_EPOCHS, MIN_STEPS, MAX_MEMBERS = 4, 10, 30, 200, 4


def _prior(feature: Any) -> Tensor:
    """The logits of a model that reads nothing."""
    if feature.family == "set" and hasattr(feature, "vocabulary"):
        return torch.tensor(feature.vocabulary.counts).div(feature.vocabulary.rows).logit(1e-3)
    if feature.activation is None or not hasattr(feature, "counts"):
        return torch.zeros(feature.output_size)
    logs = torch.tensor(feature.counts).float().log1p()
    return logs.diff() if feature.activation == "sigmoid" else logs - logs.mean()


class NgramScores(nn.Module):
    """Linear models from the n-grams to some outputs' logits, trained by losses of their own.

    With `folds`, there are that many, and each leaves out a part of the rows. A training row is scored by the
    model that left it out, so the network learns how far scores can be trusted on new rows, and text that
    tells nothing does no harm. Other rows get the models' mean.
    """

    def __init__(self, outputs: list[FeatureType], table: BagTable, folds: int) -> None:
        super().__init__()
        self.sizes, self.table, self.folds = {each.name: each.output_size for each in outputs}, table, folds
        prior = torch.cat([_prior(each) for each in outputs])
        self.bias = tuned(prior.repeat(table.members, 1, folds, 1), 3.0, decay=False)
        # Without folds, the scores of training rows are too good, so the network hears them only faintly.
        self.scale = min(3 / len(prior), 1.0) if folds > 1 else 0.01

    def by_output(self, scores: Tensor) -> dict[str, Tensor]:
        """Split scores along their last axis into each output's own."""
        return dict(zip(self.sizes, scores.split(list(self.sizes.values()), -1), strict=True))

    def forward(self, codes: Tensor, weights: Tensor) -> Tensor:
        scores = self.table(codes, weights).unflatten(-1, (self.folds, -1))
        if not self.training:
            return scores.mean(2) * self.scale
        own = functional.one_hot(codes.sum(-1) % self.folds, self.folds).expand(len(scores), -1, -1)
        for name, logits in self.by_output(scores + self.bias).items():
            add_logits(name, logits, 1 - own if self.folds > 1 else own)
        return (scores.detach() * own[..., None]).sum(2) * self.scale


@register_encoder("ngrams", "text")
class NgramEncoder(nn.Module):
    """Word and character n-grams, weighted by rarity: linear scores for the outputs, and a summed vector."""

    rarities: Tensor

    def __init__(
        self,
        feature: Tokenized,
        layout: Layout,
        members: int,
        embedding_size: Annotated[
            PositiveInt | Literal["auto"], Field(description="auto: 64, or none if all outputs have scores.")
        ] = "auto",
        dropout: Annotated[
            Dropout | None,
            Field(description="The share of n-grams left out in training. Default: 0.3 to 0.6."),
        ] = None,
    ) -> None:
        super().__init__()

        def table(width: int, own_dropout: float, **settings: float) -> BagTable:
            return BagTable(
                feature.size, members, width, own_dropout if dropout is None else dropout, **settings
            )

        plain = [each for each in layout.outputs if not each.stepwise]
        narrow = [each for each in plain if each.output_size <= MAX_SCORES and each.family != "set"]
        sets = [
            each
            for each in plain
            if each.family == "set" and each.output_size * feature.size <= MAX_SET_WEIGHTS
        ]
        self.scores = nn.ModuleList()
        if width := sum(each.output_size for each in narrow):
            self.scores.append(NgramScores(narrow, table(width * FOLDS, 0.5, pace=170, start=0), FOLDS))
        if width := sum(each.output_size for each in sets):  # A set's member shows in a few words.
            self.scores.append(NgramScores(sets, table(width, 0.3, pace=50, start=0, growth=4), 1))
        wanted = embedding_size != "auto" or len(narrow + sets) < len(layout.outputs)
        self.vectors = table(WIDTH if embedding_size == "auto" else embedding_size, 0.6) if wanted else None
        self.texts = len(_texts(layout))
        weights = rarities(feature) ** RARITY_POWER
        if isinstance(feature.coder, Ngrams):
            weights[1 + np.flatnonzero(feature.coder.keys >= FIRST_CHARACTER_KEY)] *= CHARACTER_WEIGHT
        self.register_buffer("rarities", weights, persistent=False)

    def forward(self, codes: Tensor, mask: Tensor) -> Tensor:
        weights = self.rarities.index_select(0, codes.flatten()).view(codes.shape)
        weights = functional.normalize(weights, dim=-1)
        parts = [*self.scores, *([] if self.vectors is None else [self.vectors])]
        return torch.cat([part(codes, weights) for part in parts], -1)

    def shortcut(self, encoding: Tensor) -> dict[str, Tensor]:
        """Return, by output, what is added straight to its logits, so the network only has to correct it."""
        found: dict[str, Tensor] = {}
        for part in self.scores:
            assert isinstance(part, NgramScores)
            own, encoding = encoding.tensor_split([part.bias.shape[-1]], -1)
            found |= part.by_output(own / part.scale + part.bias.detach().mean(2) / self.texts)
        return found

    @staticmethod
    def preprocessing(options: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        """Return the preprocessing that this encoder asks for: n-grams, many of them, and long rows."""
        return {"ngrams": True, "max_sequence_length": 5_000, "most_common": 100_000}

    @staticmethod
    def adjust_plan(plan: dict[str, Any], section: dict[str, Any], rows: int) -> dict[str, Any]:
        """Fit the plan to text: long texts are learned in few epochs, and a set's rare members in many."""
        layout, combiner = plan["layout"], plan.get("combiner", {})
        if combiner.get("num_members", 1) == 1:  # Another part, or the combiner, has its own recipe.
            return plan
        texts, epoch = _texts(layout), rows / plan["batch_size"]
        affordable = NGRAM_BUDGET / max(rows * sum(each.frequencies.sum() for each in texts), 1)
        steps = min(plan["steps"], max(np.clip(affordable, MIN_EPOCHS, MAX_EPOCHS) * epoch, MIN_STEPS))
        combiner = combiner | {"num_members": min(combiner["num_members"], MAX_MEMBERS)}
        if any(each.family == "set" for each in layout.outputs):
            steps = max(steps, min(affordable, SET_EPOCHS) * epoch)
        elif len(texts) == len(layout.inputs):
            combiner["num_fc_layers"] = 1
        return plan | {"combiner": combiner, "steps": float(steps)}


def _texts(layout: Layout) -> list[Any]:
    return [each for each in layout.inputs if getattr(each.spec, "encoder", {}).get("type") == "ngrams"]
