"""Ensemble members as a leading dimension.

A component whose constructor takes `members` handles them itself: it maps `[1 or members, batch, ...]`
to `[1 or members, batch, width]`, and each of its parameters has the members as its first dimension.
Any other component is copied for each member, and sees only `[batch, ...]`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from colonnade.errors import ComponentError
from colonnade.learners.neural.layers.auxiliary import running_member
from colonnade.registry import Component


class Steps(NamedTuple):
    """A vector for each step of a padded sequence. The padding comes last, and a row may be all padding."""

    values: Tensor  # [..., batch, length, width]
    mask: Tensor  # [..., batch, length], true at the real steps.


class Copies(nn.ModuleList):
    """One copy of a plain component for each member."""

    def __init__(self, component: Component, copies: list[nn.Module]) -> None:
        super().__init__(copies)
        self.component, self.decodes = str(component), component.kind == "decoder"
        self.widths = getattr(copies[0], "widths", None)

    def forward(self, *inputs: Tensor) -> Any:
        """Run each copy on a tensor, or a padded one and its mask, and stack their vectors or `Steps`."""
        runs = [x.expand(len(self), *x.shape[1:]) for x in inputs]
        outputs = [self._run(member, copy, *(x[member] for x in runs)) for member, copy in enumerate(self)]
        parts = [own[0][None] if len(own) == 1 else torch.stack(own) for own in zip(*outputs, strict=True)]
        return parts[0] if len(parts) == 1 else Steps(*parts)

    def call(self, member: int, method: Callable[..., Any], x: Tensor, *others: Any) -> Any:
        """Call a method of one member's copy, and name the component in any error that it raises."""
        if self.training:
            running_member(member)
        try:
            return method(x, *others)
        except ComponentError as error:
            raise ComponentError(f"In the {self.component}: {error}") from error
        except Exception as error:
            error.add_note(f"In the {self.component}, given {x.dtype} of shape {list(x.shape)}.")
            raise

    def _run(self, member: int, copy: nn.Module, x: Tensor, *mask: Tensor) -> tuple[Tensor, ...]:
        output = self.call(member, copy, x, *mask)
        if not self.decodes and isinstance(output, tuple) and len(output) == 2:
            output, mask = output[0], output[1:]
        elif isinstance(output, Tensor) and output.ndim == 2:
            mask = ()
        leading = tuple(getattr(mask[0], "shape", ())) if mask else x.shape[:1]
        if not isinstance(output, Tensor) or output.shape[:-1] != leading or leading[:1] != x.shape[:1]:
            found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            steps = ", or [batch, length, width] with the length of its mask" if mask else ""
            raise ComponentError(
                f"The {self.component} must give a tensor of shape [batch, width]{steps}, but for an input "
                f"of shape {list(x.shape)} it gave {found}."
            )
        # Integers, and the float64 of numpy's constants, would not fit the next layer's weights.
        return output if output.is_floating_point() and output.element_size() <= 4 else output.float(), *mask

    def member_tensors(self, member: int) -> Iterator[Tensor]:
        """Return the tensors in the state of one member's copy."""
        return (each for each in self[member].state_dict().values() if isinstance(each, Tensor))


def build(component: Component, options: Mapping[str, Any], members: int, **supplied: Any) -> nn.Module:
    """Build a component for all members: once if it takes `members`, and else as `Copies`.

    `options` is its section of the config, and `supplied` holds the arguments that Colonnade offers it.
    """
    if not issubclass(component.cls, nn.Module):
        raise ComponentError(f"The {component} must be a subclass of torch.nn.Module.")
    if "members" in component.parameters:
        return component.build(options, members=members, **supplied)
    return Copies(component, [component.build(options, **supplied) for _ in range(members)])


def member_tensors(module: nn.Module, member: int) -> Iterator[Tensor]:
    """Yield views of what one member learns. Buffers count only where a module has its own such method."""
    if own := getattr(module, "member_tensors", None):
        yield from own(member)
        return
    yield from (weight.detach()[member] for weight in module.parameters(recurse=False))
    for child in module.children():
        yield from member_tensors(child, member)


def join(parts: list[Tensor]) -> Tensor:
    """Concatenate along the last axis. A part that all members share is repeated for each."""
    if len(parts) == 1:
        return parts[0]
    members = max(part.shape[0] for part in parts)
    return torch.cat(
        [part if part.shape[0] == members else part.expand(members, *part.shape[1:]) for part in parts], -1
    )


def tune(parameter: Tensor, rate: float = 1.0, decay: bool = True, ceiling: float = math.inf) -> None:
    """Give a parameter its own multiple of the learning rate, up to a ceiling, with or without decay."""
    vars(parameter).update(rate=rate, decay=decay, ceiling=ceiling)


def tuned(weight: Tensor, rate: float = 1.0, decay: bool = True) -> nn.Parameter:
    """Return a new parameter with its own multiple of the learning rate, with or without weight decay."""
    parameter = nn.Parameter(weight)
    tune(parameter, rate, decay)
    return parameter


def taken(values: Tensor, places: Tensor) -> Tensor:
    """Do as `torch.take` does, which has no kernel for Apple's GPU."""
    return values.flatten().index_select(0, places.flatten()).view(places.shape)
