"""Losses: logits and targets to one value per row. The network weights and reduces them.

Number and binary outputs give logits and float targets of `[batch]`, numbers in scaled units.
Category outputs give logits of `[batch, classes]` and integer targets of `[batch]`.
Set and vector outputs give logits and float targets of `[batch, size]`.
Sequence and text outputs give logits of `[batch, length, classes]` and integer targets of `[batch, length]`,
which are -100 at the padding.
"""

import math
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from colonnade.errors import ConfigError, quote
from colonnade.features.base import FeatureType
from colonnade.features.decoding import deviance
from colonnade.features.types.category import Category
from colonnade.features.types.number import Number
from colonnade.features.types.sequence import Sequence
from colonnade.features.types.set import Set
from colonnade.learners.neural.layers.steps import NO_TARGET
from colonnade.predict.losses import log_ends, percentage_errors
from colonnade.registry import register_loss


def _per_row(values: Tensor) -> Tensor:
    return values if values.ndim == 1 else values.flatten(1).mean(1)


@register_loss("mean_squared_error", ["number", "vector"])
class SquaredError(nn.Module):
    """The squared error."""

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return _per_row(functional.mse_loss(logits, target, reduction="none"))


@register_loss("mean_absolute_error", ["number", "vector"])
class AbsoluteError(nn.Module):
    """The absolute error."""

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return _per_row((logits - target).abs())


@register_loss("huber", ["number", "vector"])
class Huber(nn.Module):
    """Squared for small errors, and absolute for large ones."""

    def __init__(self, delta: Annotated[PositiveFloat, Field(description="In scaled units.")] = 1.0) -> None:
        super().__init__()
        self.delta = delta

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return _per_row(functional.huber_loss(logits, target, reduction="none", delta=self.delta))


@register_loss("mean_absolute_percentage_error", "number")
class PercentageError(nn.Module):
    """The absolute error as a share of the true value. A row whose true value is 0 counts for nothing."""

    def __init__(self, feature: Number) -> None:
        super().__init__()
        if feature.scale.log:
            raise ConfigError(
                f"The output {quote(feature.name)} has the normalization log1p, under which the loss "
                "mean_absolute_error weighs errors by their share already. Choose that."
            )
        self.zero = feature.zero

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return percentage_errors(torch, logits, target, self.zero)


@register_loss("quantile", "number")
class Pinball(nn.Module):
    """The pinball loss, as the mean over the quantiles. With several, the logits are `[batch, quantiles]`."""

    levels: Tensor

    def __init__(
        self,
        feature: Number,
        quantiles: Annotated[
            list[Annotated[float, Field(gt=0, lt=1)]],
            Field(min_length=1, max_length=99, description="The one nearest to 0.5 is the prediction."),
        ] = [0.1, 0.5, 0.9],  # noqa: B006 - the feature reads it from the config
    ) -> None:
        super().__init__()
        self.register_buffer("levels", torch.tensor(feature.levels), persistent=False)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        errors = target[:, None] - logits.view(len(target), len(self.levels))
        return torch.maximum(self.levels * errors, (self.levels - 1) * errors).mean(1)


@register_loss("poisson", "number")
class Poisson(nn.Module):
    """The Poisson deviance, for counts. The model learns the logarithm of the expected value."""

    power = 1.0

    def __init__(self, feature: Number) -> None:
        super().__init__()
        self.ends = log_ends(feature)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return deviance(torch, logits, target, *self.ends, self.power)


@register_loss("gamma", "number")
class Gamma(Poisson):
    """The gamma deviance, for amounts above 0 whose spread grows with their size."""

    power = 2.0


@register_loss("tweedie", "number")
class Tweedie(Poisson):
    """The Tweedie deviance, for amounts that are often exactly 0, such as claims."""

    def __init__(
        self,
        feature: Number,
        power: Annotated[
            float, Field(gt=1, lt=2, description="Near 1 it is Poisson's, and near 2 gamma's.")
        ] = 1.5,
    ) -> None:
        super().__init__(feature)
        self.power = power


class _Likelihood(nn.Module):
    """A base for log losses. Its regularizers act in training only, so the reported loss is the plain one."""

    def __init__(
        self,
        label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        robust_lambda: Annotated[
            float, Field(ge=0, le=1, description="The share of labels taken to be wrong.")
        ] = 0.0,
        confidence_penalty: Annotated[
            NonNegativeFloat, Field(description="Weight of a reward for entropy.")
        ] = 0.0,
    ) -> None:
        super().__init__()
        self.label_smoothing, self.robust_lambda = label_smoothing, robust_lambda
        self.confidence_penalty = confidence_penalty

    def regularized(self, loss: Tensor, logits: Tensor) -> Tensor:
        if not self.training or not (self.label_smoothing or self.robust_lambda or self.confidence_penalty):
            return loss
        logs = (
            torch.stack([torch.zeros_like(logits), logits], 1) if logits.ndim == 1 else logits
        ).log_softmax(1)
        loss = torch.lerp(loss, -logs.mean(1), self.label_smoothing)
        if self.robust_lambda:
            loss = (1 - self.robust_lambda) * loss + self.robust_lambda / logs.shape[1]
        return (
            loss + self.confidence_penalty * (logs.exp() * logs).sum(1) if self.confidence_penalty else loss
        )


@register_loss("binary_weighted_cross_entropy", "binary")
@register_loss("sigmoid_cross_entropy", "binary")
class BinaryCrossEntropy(_Likelihood):
    """The log loss of a binary output."""

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return self.regularized(
            functional.binary_cross_entropy_with_logits(logits, target, reduction="none"), logits
        )


@register_loss("sigmoid_cross_entropy", "set")
class MemberCrossEntropy(nn.Module):
    """The log loss of each class of a set, summed. A class's weight counts in the rows that have it."""

    weights: Tensor | None

    def __init__(self, feature: Set) -> None:
        super().__init__()
        weights = feature.member_weights()
        self.register_buffer("weights", None if weights is None else torch.tensor(weights), persistent=False)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        losses = functional.binary_cross_entropy_with_logits(
            logits, target, reduction="none", pos_weight=self.weights
        )
        return losses.sum(1)


class _ClassLikelihood(_Likelihood):
    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return self.regularized(functional.cross_entropy(logits, target, reduction="none"), logits)


@register_loss("softmax_cross_entropy", "category")
class SoftmaxCrossEntropy(_ClassLikelihood):
    """The log loss of a category output."""

    shares: Tensor | None

    def __init__(
        self,
        feature: FeatureType,
        class_similarities: Annotated[
            list[list[float]] | None,
            Field(description="By class. In training, a class shares its rows by their softmax."),
        ] = None,
        class_similarities_temperature: Annotated[
            NonNegativeFloat, Field(description="0: they aren't used.")
        ] = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        shares, size = None, feature.output_size
        if class_similarities_temperature:
            if list(map(len, class_similarities or [])) != [size] * size:
                raise ConfigError(
                    f"The loss.class_similarities of {quote(feature.name)} must be {size} lists of {size} "
                    "numbers, one for each class."
                )
            shares = (torch.tensor(class_similarities) / class_similarities_temperature).softmax(1)
        self.register_buffer("shares", shares, persistent=False)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return super().forward(
            logits, self.shares[target] if self.training and self.shares is not None else target
        )


@register_loss("corn", "category")
class Ordinal(nn.Module):
    """For classes in an order: a log loss for each step up, among the rows that reach it.

    The network turns the steps' logits into the classes' with `class_logits`. The loss is then their log
    loss. See Shi and others, 2023.
    """

    ranks: Tensor

    def __init__(
        self,
        feature: Category,
        order: Annotated[
            list[str | int | float] | None,
            Field(description="The labels from lowest to highest. Default: by the number in each."),
        ] = None,
    ) -> None:
        super().__init__()
        self.register_buffer("ranks", torch.tensor(feature.ranks(order)), persistent=False)

    def class_logits(self, steps: Tensor) -> Tensor:
        """Return each class's log probability, from logits of going past each rank. The last has no use."""
        steps = steps[..., :-1]
        reaching = functional.pad(functional.logsigmoid(steps).cumsum(-1), (1, 0))
        return (reaching + functional.pad(functional.logsigmoid(-steps), (0, 1))).index_select(-1, self.ranks)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(logits, target, reduction="none")


@register_loss("entropic_open_set", "category")
class EntropicOpenSet(nn.Module):
    """The log loss, but a background class's rows learn even odds (Dhamija and others, 2018)."""

    def __init__(
        self,
        feature: Category,
        background_class: Annotated[
            NonNegativeInt | str | None,
            Field(description="Its label as text, or its place among the classes, from 0 for the commonest."),
        ] = None,
    ) -> None:
        super().__init__()
        self.background = (
            -1 if background_class is None else feature.place(background_class, "loss.background_class")
        )

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        even = -logits.log_softmax(1).mean(1) - math.log(logits.shape[1])
        return torch.where(
            target == self.background, even, functional.cross_entropy(logits, target, reduction="none")
        )


@register_loss("objectosphere", "category")
class Objectosphere(EntropicOpenSet):
    """As entropic_open_set, and the logits learn to be short for the background and long for the others."""

    def __init__(
        self,
        feature: Category,
        xi: Annotated[
            PositiveFloat, Field(description="The length that a known class's logits should reach.")
        ] = 10.0,
        zeta: Annotated[NonNegativeFloat, Field(description="The weight on the background's length.")] = 0.1,
        **options: Any,
    ) -> None:
        super().__init__(feature, **options)
        self.xi, self.zeta = xi, zeta

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(logits, dim=1)
        misses = torch.where(target == self.background, self.zeta * length**2, (self.xi - length).relu() ** 2)
        return super().forward(logits, target) + misses


@register_loss("sequence_softmax_cross_entropy", "sequence")
class SequenceCrossEntropy(_ClassLikelihood):
    """The mean log loss of a row's tokens, each times its class weight."""

    weights: Tensor | None

    def __init__(self, feature: Sequence, **options: Any) -> None:
        super().__init__(**options)
        weights = feature.token_weights()
        self.register_buffer("weights", None if weights is None else torch.tensor(weights), persistent=False)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        real = target != NO_TARGET
        losses = super().forward(logits.flatten(0, 1), target.flatten()).view(real.shape)
        if self.weights is not None:
            losses = losses * self.weights[target.clamp(min=0)]
        return (losses * real).sum(1) / real.sum(1).clamp(min=1)


@register_loss("focal", ["binary", "category"])
@register_loss("focal_loss", ["binary", "category"])
class Focal(nn.Module):
    """The log loss, with less weight on the rows that are already right."""

    def __init__(
        self,
        alpha: Annotated[
            float, Field(gt=0, lt=1, description="A binary output's weight on positives.")
        ] = 0.25,
        gamma: NonNegativeFloat = 2.0,
    ) -> None:
        super().__init__()
        self.alpha, self.gamma = alpha, gamma

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        if logits.ndim == 1:
            loss = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
            weight = torch.where(target > 0.5, self.alpha, 1 - self.alpha)
        else:
            loss, weight = functional.cross_entropy(logits, target, reduction="none"), logits.new_ones(())
        return weight * (-torch.expm1(-loss)).clamp(min=1e-12) ** self.gamma * loss
