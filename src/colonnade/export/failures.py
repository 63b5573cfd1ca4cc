"""Explaining a failed export: the reason in one line, and the part of the model that is at fault."""

import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from colonnade.errors import ColonnadeError
from colonnade.export.subject import Subject, capture

Convert = Callable[[ExportedProgram], Any]
MAX_REASON = 300


class ExportError(ColonnadeError):
    """A model can't be exported, or its written file is not good enough."""


def reason(error: BaseException) -> str:
    """Return the first line of an error's deepest cause. The rest is advice for torch's own developers."""
    while error.__cause__ is not None:
        error = error.__cause__
    line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    if "Constraints violated" in line or "specialized" in line:
        return "it fixes the size of the batch or the length of a row"
    if "data-dependent" in line:
        return "what it runs, or a shape, depends on a tensor's values"
    return line[:MAX_REASON].rstrip(". ")


def culprit(subject: Subject, error: BaseException, convert: Convert | None) -> str | None:
    """Name the part of the model that can't be exported, or return None.

    It is the innermost named part that the error passed through, or else the first that fails when it is
    captured and converted alone.
    """
    parts = subject.parts()
    # An export may run a twin of the module, so parts are known by their class and their description.
    names = {(type(module), repr(module)): name for name, module in reversed(parts.items())}
    own = {id(module): name for name, module in parts.items()}
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if isinstance(module := frame.f_locals.get("self"), nn.Module) and (
            name := own.get(id(module)) or names.get((type(module), repr(module)))
        ):
            return name
    subject = subject.fresh()  # A failed export can leave its stand-in tensors in a module.
    parts = subject.parts()
    few, more = (_arguments(subject, parts, growth) for growth in (1, 2))
    failing = (name for name in few if name in more and _fails(parts[name], few[name], more[name], convert))
    return next(failing, None)


def _arguments(subject: Subject, parts: dict[str, nn.Module], growth: int) -> dict[str, tuple[Any, ...]]:
    """Each part's arguments, in the order that they finish, on an example grown along its free axes."""
    found: dict[str, tuple[Any, ...]] = {}

    def note(name: str, module: nn.Module, arguments: tuple[Any, ...], keywords: Any, output: Any) -> None:
        if not keywords and all(isinstance(each, Tensor) for each in arguments):
            found.setdefault(name, arguments)

    hooks = [
        each.register_forward_hook(partial(note, name), with_kwargs=True) for name, each in parts.items()
    ]
    pairs = zip(subject.inputs, subject.example, strict=True)
    try:
        with torch.no_grad():
            subject.module(
                *(x.repeat([growth if size is None else 1 for size in port.shape]) for port, x in pairs)
            )
    except Exception:  # The parts that ran before are still worth trying.
        pass
    finally:
        for hook in hooks:
            hook.remove()
    return found


class _Call(nn.Module):
    def __init__(self, part: nn.Module) -> None:
        super().__init__()
        self.part = part

    def forward(self, *tensors: Tensor) -> Any:
        output = self.part(*tensors)
        return tuple(output) if isinstance(output, tuple) else output


def _fails(part: nn.Module, few: tuple[Any, ...], more: tuple[Any, ...], convert: Convert | None) -> bool:
    axes = tuple(
        {axis: Dim.DYNAMIC for axis in range(one.ndim) if one.shape[axis] != other.shape[axis]}
        for one, other in zip(few, more, strict=True)
    )
    try:
        program = capture(_Call(part), tuple(x.clone() for x in few), axes)
        if convert is not None:
            convert(program)
    except Exception:
        return True
    return False
