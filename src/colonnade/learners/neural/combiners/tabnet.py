"""TabNet (Arik and Pfister, 2021)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.errors import ConfigError
from colonnade.learners.neural.combiners.ensemble import Ensemble
from colonnade.learners.neural.layers.auxiliary import add_loss
from colonnade.learners.neural.layers.dense import Dropout
from colonnade.registry import register_combiner

Mode = Literal["sparsemax", "entmax15", "constant", "adaptive"]
ALPHA_MARGIN = 0.01  # Nearer to 1 than this, entmax is softmax, and its powers would lose precision.


class GhostNorm(nn.BatchNorm1d):
    """Batch norm that trains on even pieces of at most `rows` rows. It predicts by its running statistics."""

    def __init__(self, width: int, rows: int | None, epsilon: float, momentum: float) -> None:
        super().__init__(width, epsilon, momentum)
        self.rows = rows

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or len(x) < 2:  # One row has no spread of its own.
            return functional.batch_norm(
                x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        pieces = min(math.ceil(len(x) / (self.rows or len(x))), len(x) // 2)
        normalize = super().forward
        return normalize(x) if pieces == 1 else torch.cat([normalize(own) for own in x.tensor_split(pieces)])


class GatedBlocks(nn.Module):
    """One step's gated layers. The first take their weights from `shared`, but have norms of their own."""

    def __init__(
        self, width: int, blocks: int, own: list[nn.Linear], norm: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.own, self.norms = nn.ModuleList(own), nn.ModuleList(norm(2 * width) for _ in range(blocks))

    def forward(self, x: Tensor, shared: nn.ModuleList) -> Tensor:
        for block, (linear, norm) in enumerate(zip([*shared, *self.own], self.norms, strict=True)):
            gated = functional.glu(norm(linear(x)))
            x = (x + gated) * math.sqrt(0.5) if block else gated
        return x


class InputAttention(nn.Module):
    """Turns scores of `[batch, inputs]` into the share of attention that each input gets."""

    def __init__(self, mode: Mode, alpha: float) -> None:
        super().__init__()
        self.alpha = {"sparsemax": 2.0, "entmax15": 1.5}.get(mode, alpha)
        start = torch.tensor(alpha - 1).logit(2 * ALPHA_MARGIN)
        self.learned = nn.Parameter(start) if mode == "adaptive" else None

    def forward(self, scores: Tensor) -> Tensor:
        scores = scores.float()
        if self.learned is not None:
            return entmax(scores, 1 + self.learned.sigmoid().clamp(ALPHA_MARGIN, 1 - ALPHA_MARGIN))
        if self.alpha < 1 + ALPHA_MARGIN:
            return scores.softmax(-1)
        return sparsemax(scores) if self.alpha == 2 else entmax(scores, self.alpha)


@register_combiner("tabnet")
class TabNet(nn.Module):
    """Steps that each choose a few inputs for every row, and add what they make of them to the answer."""

    defaults: ClassVar[dict[str, Any]] = {
        "features": Ensemble.defaults["features"],
        "trainer": {"learning_rate": 1e-2, "early_stop": 4},
    }
    owners: Tensor  # The input that each position of the joined encodings belongs to.

    def __init__(
        self,
        input_sizes: dict[str, int],
        size: Annotated[PositiveInt, Field(description="The width from which a step chooses inputs.")] = 16,
        output_size: Annotated[PositiveInt, Field(description="The width of a step's answer.")] = 16,
        num_steps: PositiveInt = 3,
        num_total_blocks: Annotated[PositiveInt, Field(description="Gated layers in each step.")] = 2,
        num_shared_blocks: Annotated[
            NonNegativeInt, Field(description="Those of them whose weights all steps share.")
        ] = 1,
        relaxation_factor: Annotated[
            float, Field(ge=1, description="At 1, an input that a step used in full is spent.")
        ] = 1.5,
        bn_epsilon: PositiveFloat = 1e-3,
        bn_momentum: Annotated[
            float, Field(gt=0, le=1, description="A new batch's share of the running statistics.")
        ] = 0.05,
        bn_virtual_bs: Annotated[
            PositiveInt | None, Field(description="The most rows normalized together. null: the whole batch.")
        ] = 1024,
        sparsity: Annotated[
            NonNegativeFloat, Field(description="The weight in the loss of the choices' entropy.")
        ] = 1e-4,
        entmax_mode: Annotated[
            Mode, Field(description="constant uses entmax_alpha. adaptive starts from it, and learns it.")
        ] = "sparsemax",
        entmax_alpha: Annotated[float, Field(ge=1, le=2, description="1 is softmax, 2 is sparsemax.")] = 1.5,
        dropout: Annotated[Dropout, Field(description="On the sum of the steps' answers.")] = 0.0,
    ) -> None:
        super().__init__()
        if num_shared_blocks > num_total_blocks:
            raise ConfigError(
                f"combiner.num_shared_blocks: {num_shared_blocks} is more than num_total_blocks, which is "
                f"{num_total_blocks}. Lower it, or raise that."
            )
        self.sizes, self.relaxation, self.sparsity = [output_size, size], relaxation_factor, sparsity
        widths, width = list(input_sizes.values()), output_size + size
        norm = partial(GhostNorm, rows=bn_virtual_bs, epsilon=bn_epsilon, momentum=bn_momentum)

        def linears(start: int, stop: int) -> list[nn.Linear]:
            return [
                nn.Linear(width if at else sum(widths), 2 * width, bias=False) for at in range(start, stop)
            ]

        self.norm = norm(sum(widths), rows=None)
        self.shared = nn.ModuleList(linears(0, num_shared_blocks))
        # The first sees every input, and only prepares the first choice.
        self.steps = nn.ModuleList(
            GatedBlocks(width, num_total_blocks, linears(num_shared_blocks, num_total_blocks), norm)
            for _ in range(1 + num_steps)
        )
        self.scores = nn.ModuleList(
            nn.Sequential(nn.Linear(size, len(widths), bias=False), norm(len(widths)))
            for _ in range(num_steps)
        )
        self.choice, self.dropout = InputAttention(entmax_mode, entmax_alpha), nn.Dropout(dropout)
        self.register_buffer("owners", torch.repeat_interleave(torch.tensor(widths)), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        first, *steps = self.steps
        _, state = first(x, self.shared).split(self.sizes, 1)
        unspent: Tensor | float = 1.0
        answers, masks = [], []
        for step, scores in zip(steps, self.scores, strict=True):
            mask = self.choice(scores(state) * unspent)  # [batch, inputs]
            unspent = unspent * (self.relaxation - mask)
            answer, state = step(x * mask.index_select(1, self.owners), self.shared).split(self.sizes, 1)
            answers.append(answer.relu())
            masks.append(mask)
        if self.training and self.sparsity:
            chosen = torch.stack(masks)
            add_loss(-self.sparsity * (chosen * (chosen + 1e-10).log()).sum(2).mean(0))
        return self.dropout(torch.stack(answers).sum(0))


BISECTIONS = 24


def sparsemax(scores: Tensor) -> Tensor:
    """Return the probabilities nearest to the scores (Martins and Astudillo, 2016): entmax with alpha 2."""
    scores = scores - scores.detach().amax(-1, keepdim=True)
    counts = torch.arange(1, scores.shape[-1] + 1, device=scores.device)
    # The threshold at which the k highest scores sum to 1 is largest for the k that is right.
    thresholds = (scores.sort(-1, descending=True).values.cumsum(-1) - 1) / counts
    return (scores - thresholds.max(-1, keepdim=True).values).relu()


def entmax(scores: Tensor, alpha: Tensor | float) -> Tensor:
    """Turn scores into sparse probabilities (Peters, Niculae and Martins, 2019).

    It is softmax as `alpha` nears 1, and sparsemax at 2.
    """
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
