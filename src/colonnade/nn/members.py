"""Ensemble members as a leading dimension.

A component whose constructor takes `members` handles them itself: it maps `[1 or members, batch, ...]`
to `[1 or members, batch, width]`, and each of its parameters has the members as its first dimension.
Any other component is copied for each member, and sees only `[batch, ...]`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from colonnade.errors import ComponentError
from colonnade.nn.auxiliary import running_member
from colonnade.registry import Component


class Copies(nn.ModuleList):
    """One copy of a plain component for each member."""

    def __init__(self, component: Component, copies: list[nn.Module]) -> None:
        super().__init__(copies)
        self.component = str(component)
        self.widths = getattr(copies[0], "widths", None)

    def forward(self, x: Tensor) -> Tensor:
        runs = x.expand(len(self), *x.shape[1:])
        outputs = [self._run(member, copy, runs[member]) for member, copy in enumerate(self)]
        return outputs[0][None] if len(outputs) == 1 else torch.stack(outputs)

    def _run(self, member: int, copy: nn.Module, x: Tensor) -> Tensor:
        if self.training:
            running_member(member)
        try:
            output = copy(x)
        except ComponentError as error:
            raise ComponentError(f"In the {self.component}: {error}") from error
        except Exception as error:
            error.add_note(f"In the {self.component}, given {x.dtype} of shape {list(x.shape)}.")
            raise
        if not isinstance(output, Tensor) or output.ndim != 2 or output.shape[0] != x.shape[0]:
            found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ComponentError(
                f"The {self.component} must give a tensor of shape [batch, width], but for an input of "
                f"shape {list(x.shape)} it gave {found}."
            )
        # Integers, and the float64 of numpy's constants, would not fit the next layer's weights.
        return output if output.is_floating_point() and output.element_size() <= 4 else output.float()

    def member_tensors(self, member: int) -> Iterator[Tensor]:
        return (each for each in self[member].state_dict().values() if isinstance(each, Tensor))


def build(component: Component, options: Mapping[str, Any], members: int, **supplied: Any) -> nn.Module:
    """The component, for all members."""
    if not issubclass(component.cls, nn.Module):
        raise ComponentError(f"The {component} must be a subclass of torch.nn.Module.")
    if "members" in component.parameters:
        return component.build(options, members=members, **supplied)
    return Copies(component, [component.build(options, **supplied) for _ in range(members)])


def member_tensors(module: nn.Module, member: int) -> Iterator[Tensor]:
    """Views of what one member learns. Buffers count only where a module says so."""
    if own := getattr(module, "member_tensors", None):
        yield from own(member)
        return
    yield from (weight.detach()[member] for weight in module.parameters(recurse=False))
    for child in module.children():
        yield from member_tensors(child, member)


def join(parts: list[Tensor]) -> Tensor:
    """Side by side, where some parts may be the same for every member."""
    if len(parts) == 1:
        return parts[0]
    members = max(part.shape[0] for part in parts)
    return torch.cat(
        [part if part.shape[0] == members else part.expand(members, -1, -1) for part in parts], -1
    )


def tune(parameter: Tensor, rate: float = 1.0, decay: bool = True) -> None:
    """Give a parameter its own multiple of the learning rate, with or without weight decay."""
    vars(parameter).update(rate=rate, decay=decay)


def tuned(weight: Tensor, rate: float = 1.0, decay: bool = True) -> nn.Parameter:
    parameter = nn.Parameter(weight)
    tune(parameter, rate, decay)
    return parameter
