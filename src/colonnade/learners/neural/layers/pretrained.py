"""What the pretrained encoders share: a backbone, frozen or fine-tuned, and the scaling of its output."""

import copy
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.learners.neural.layers import backbones
from colonnade.learners.neural.layers.members import Steps, member_tensors, tune
from colonnade.learners.neural.layers.steps import Reduce, Reduction, masked
from colonnade.system import hub

Name = Annotated[str, Field(min_length=1, description="A name on the Hugging Face hub, or a folder.")]
ReduceOutput = Annotated[
    Reduction | Literal["cls_pooled", "none"] | None,
    Field(description="cls_pooled: the model's own summary, or its first step. none keeps the steps."),
]
TUNING_RATE, SCRATCH_RATE = 5e-5, 5e-4  # The highest learning rates of a backbone.
TUNING_BATCH, TUNING_EPOCHS, MIN_TUNING_STEPS = 32, 4, 100
SPREAD = 0.3  # Of the scaled output, over the training rows. Its many dimensions stand beside single columns.
MIN_VARIATION = 0.1  # As a share of the output's size. Magnifying less than this would magnify rounding.


class Pretrained(nn.Module):
    """A frozen backbone serves all members. One that is fine-tuned is copied for each.

    A subclass writes `read`. `embed` is the part that a frozen encoder runs once for a training row, and
    `finish` is the rest.
    """

    modality: ClassVar[backbones.Modality]
    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        feature: FeatureType,
        layout: Layout,
        members: int,
        pretrained_model_name_or_path: Name,
        trainable: Annotated[bool, Field(description="Fine-tune the model's own weights.")] = False,
        use_pretrained: Annotated[
            bool, Field(description="false: its architecture, from a random start.")
        ] = True,
        reduce_output: ReduceOutput = "mean",
    ) -> None:
        super().__init__()
        self.name, self.trainable = pretrained_model_name_or_path, trainable
        if feature.name in layout.architectures:
            backbone = backbones.rebuild(layout.architectures[feature.name])
        else:
            backbone, layout.architectures[feature.name] = backbones.load(
                self.name, self.modality, use_pretrained
            )
        self.reduction = None if reduce_output == "none" else reduce_output
        self.uses_pooler = reduce_output == "cls_pooled" and layout.architectures[feature.name]["pooler"]
        self.backbones = nn.ModuleList([backbone.eval()])
        self.adapt(feature, backbone)
        with torch.no_grad(), hub.reading(self.name, f"network for the input {feature.name!r}"):
            self.width = width = self.measure(feature, backbone)
        self.backbones.extend(copy.deepcopy(backbone) for _ in range(members - 1 if trainable else 0))
        for key, weight in self.backbones.named_parameters():
            idle = "mask_token" in key or ("pooler" in key and not self.uses_pooler)
            weight.requires_grad_(trainable and not idle)
            tune(weight, decay=weight.ndim > 1, ceiling=TUNING_RATE if use_pretrained else SCRATCH_RATE)
        self.attention = Reduce("attention", width, members) if reduce_output == "attention" else None
        fixed = self.reduction not in (None, "attention", "cls_pooled")
        self.reduce = Reduce(self.reduction, width) if fixed else None  # type: ignore[arg-type]
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))

    def adapt(self, feature: Any, backbone: Any) -> None:
        """Take what `read` needs from the feature and the backbone, or refuse the pair."""

    def measure(self, feature: Any, backbone: Any) -> int:
        """Return the width of a step. Configs name it in many ways, so finding it may take reading a row."""
        raise NotImplementedError

    def read(self, backbone: Any, x: Tensor, *mask: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Run the backbone on `[batch, ...]`. Return the steps, their mask, and its own summary or None."""
        raise NotImplementedError

    def embed(self, *inputs: Tensor) -> Steps:
        """Run the backbones, and return their unscaled steps.

        A reduction with nothing to learn is applied here. It leaves one step, and none in a row that is
        empty.
        """
        if len(self.backbones) == 1:
            rows = self._embed(self.backbones[0], *(x.flatten(0, 1) for x in inputs))
            return Steps(*(part.unflatten(0, inputs[0].shape[:2]) for part in rows))
        own = [self._embed(each, *(x[at % len(x)] for x in inputs)) for at, each in enumerate(self.backbones)]
        return Steps(*(torch.stack(parts) for parts in zip(*own, strict=True)))

    def _embed(self, backbone: nn.Module, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        steps, mask, pooled = self.read(backbone, *inputs)
        if self.reduction == "cls_pooled":
            summary = pooled.flatten(1) if self.uses_pooler and pooled is not None else steps[:, 0]
        elif self.reduce is not None:
            summary = self.reduce(steps, mask)
        else:
            return steps, mask
        return summary[:, None], mask[:, :1]

    def finish(self, steps: Tensor, mask: Tensor) -> Tensor | Steps:
        """Scale the steps that `embed` gave, and reduce them to a vector unless they are to be kept."""
        steps = masked((steps - self.centre) * self.scale, mask)
        if self.attention is not None:
            return self.attention(steps, mask)
        return steps[:, :, 0] if self.reduction else Steps(steps, mask)

    def forward(self, *inputs: Tensor) -> Tensor | Steps:
        return self.finish(*self.embed(*inputs))

    def standardize(self, mean: Tensor, mean_square: Tensor) -> None:
        """Set the output's centre and scale from the moments of the training rows' steps.

        One factor serves all dimensions, which keeps the angles between vectors.
        """
        variance = max((mean_square - mean**2).mean().item(), MIN_VARIATION**2 * mean_square.mean().item())
        self.centre.copy_(mean)
        self.scale.fill_(SPREAD / variance**0.5 if variance > 0 else 1.0)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but leave a frozen backbone in eval mode."""
        super().train(mode)
        self.backbones.train(mode and self.trainable)
        return self

    def member_tensors(self, member: int) -> Iterator[Tensor]:
        """Yield what one member learns: its backbone if that is fine-tuned, and its attention."""
        if self.trainable:
            yield from self.backbones[member].state_dict().values()
        if self.attention is not None:
            yield from member_tensors(self.attention, member)

    @staticmethod
    def adjust_plan(plan: dict[str, Any], section: dict[str, Any], rows: int) -> dict[str, Any]:
        """For fine-tuning, plan one member, small batches and a few epochs."""
        if not section["trainable"]:
            return plan
        steps = max(TUNING_EPOCHS * rows / TUNING_BATCH, MIN_TUNING_STEPS)
        return plan | {
            "combiner": plan.get("combiner", {}) | {"num_members": 1},
            "batch_size": TUNING_BATCH,
            "steps": steps if section["use_pretrained"] else max(steps, plan["steps"]),
        }
