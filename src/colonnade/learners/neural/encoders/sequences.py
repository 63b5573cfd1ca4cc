"""What the encoders that read steps in order share, and the plainest of them."""

from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from colonnade.features.base import FeatureType
from colonnade.features.token_codes import PADDING, RESERVED, UNKNOWN, Vocabulary
from colonnade.learners.neural.encoders.categories import WordVectors
from colonnade.learners.neural.layers.dense import (
    Activation,
    BiasInitializer,
    DenseStack,
    Dropout,
    Initializer,
    Layers,
    Linear,
    Norm,
    start_biases,
)
from colonnade.learners.neural.layers.members import tune
from colonnade.learners.neural.layers.steps import (
    Reduce,
    Reduction,
    StepDropout,
    masked,
    on_real_steps,
    stepwise_plan,
)
from colonnade.registry import register_encoder

FAMILIES = ("sequence", "timeseries", "audio")
ReduceOutput = Annotated[
    Reduction | Literal["none"] | None, Field(description="How the steps become one vector. none keeps them.")
]
TOKEN_SCALE = 0.3
SPARSE_FROM = 2_000  # Tokens. A step then updates only those that it has seen.


class TokenVectors(nn.Embedding):
    """An embedding of tokens.

    No training row has the unknown token, so in training rare tokens are often read as unknown, which teaches
    its vector.
    """

    chances: Tensor

    def __init__(self, feature: Any, width: int, token_dropout: float) -> None:
        super().__init__(feature.size, width, padding_idx=PADDING, sparse=feature.size >= SPARSE_FROM)
        self.weight.detach().mul_(TOKEN_SCALE)
        tune(self.weight, decay=False)
        chances, coder = np.zeros(feature.size, np.float32), getattr(feature, "coder", None)
        if isinstance(coder, Vocabulary):
            self.weight.detach()[UNKNOWN] = 0.0
            chances[RESERVED:] = token_dropout / (
                token_dropout + (1 - token_dropout) * np.array(coder.counts)
            )
        self.register_buffer("chances", torch.from_numpy(chances), persistent=False)
        self.drops = bool(chances.any())

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.drops:
            input = torch.where(
                torch.rand(input.shape, device=input.device) < self.chances[input], UNKNOWN, input
            )
        return super().forward(input)


class StepEncoder(nn.Module):
    """A vector for each step, a subclass's `read`, a reduction, then optional dense layers.

    A subclass builds its layers for steps of `self.width`, and ends its constructor with `finish`.
    """

    adjust_plan = staticmethod(stepwise_plan)

    def __init__(
        self,
        feature: FeatureType,
        input_size: int,
        embedding_size: Annotated[PositiveInt, Field(description="The width of a step, as it is read.")] = 64,
        representation: Literal["dense"] = "dense",
        embeddings_trainable: bool = True,
        token_dropout: Annotated[
            Dropout,
            Field(
                description="How often a token of one training row is read as unknown. Less if it is common."
            ),
        ] = 0.5,
        dropout: Dropout = 0.0,
        reduce_output: ReduceOutput = "max",
        num_fc_layers: Annotated[NonNegativeInt, Field(description="Dense layers after the reduction.")] = 0,
        output_size: Annotated[PositiveInt, Field(description="The width of those dense layers.")] = 256,
        fc_layers: Layers = None,
        fc_activation: Activation = "relu",
        fc_dropout: Dropout = 0.0,
        norm: Norm = None,
        use_bias: bool = True,
        weights_initializer: Initializer = None,
        bias_initializer: BiasInitializer = "zeros",
        pretrained_embeddings: WordVectors = None,
    ) -> None:
        super().__init__()
        self.width, self.norm_kind, self.use_bias = embedding_size, norm, use_bias
        self.initializer, self.bias_initializer = weights_initializer, bias_initializer
        self.reduction = None if reduce_output == "none" else reduce_output
        self.embedding: nn.Module = (
            TokenVectors(feature, embedding_size, token_dropout)
            if hasattr(feature, "size") and feature.family == "sequence"
            else Linear(1, input_size, embedding_size)
        )
        self.embedding.requires_grad_(embeddings_trainable)
        self.dropout = StepDropout(dropout)
        self._stack = partial(
            DenseStack,
            num_fc_layers=num_fc_layers,
            output_size=output_size,
            fc_layers=fc_layers,
            activation=fc_activation,
            norm=norm,
            dropout=fc_dropout,
            use_bias=use_bias,
            weights_initializer=weights_initializer,
        )

    @staticmethod
    def preprocessing(options: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        """Refuse n-grams, which have no order. Nothing else is asked of the preprocessing."""
        if chosen.get("ngrams"):
            raise ValueError(f"the encoder {options['type']} reads tokens in order, so remove ngrams.")
        return {}

    def finish(self, width: int) -> None:
        """Build the reduction and the dense layers, for the steps of `width` that `read` gives."""
        self.reduce = Reduce(self.reduction, width) if self.reduction else None
        self.dense = self._stack(width)
        start_biases(self, self.bias_initializer)

    def read(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Map steps that are zero at the padding to new steps and their mask. Subclasses override this."""
        return steps, mask

    def forward(self, x: Tensor, mask: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if x.is_floating_point():
            x = x.reshape(*mask.shape, -1)
        steps, mask = self.read(masked(self.dropout(self.embedding(x)), mask), mask)
        if self.reduce is not None:
            return self.dense(self.reduce(steps, mask))
        return (on_real_steps(self.dense, steps, mask) if self.dense.layers else steps), mask


@register_encoder("embed", "sequence")
class EmbedTokens(StepEncoder):
    """A learned vector for each token."""

    def __init__(
        self, feature: FeatureType, input_size: int, reduce_output: ReduceOutput = "mean", **options: Any
    ) -> None:
        super().__init__(feature, input_size, reduce_output=reduce_output, **options)
        self.finish(self.width)
