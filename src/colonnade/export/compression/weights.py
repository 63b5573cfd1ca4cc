"""Which of a module's weights are compressed, and the call that does it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch

from colonnade.config.compression import Method, parse
from colonnade.errors import ConfigError, ModelError, quote
from colonnade.export.compression.blockwise import Blockwise
from colonnade.export.compression.trained import Form
from colonnade.export.compression.tuning import StraightThrough, assign
from colonnade.learners.neural.compression.forms import FP16_LIMIT, Stored, floats, is_compressible, store

if TYPE_CHECKING:
    from colonnade.export.subject import Subject


@dataclass(frozen=True)
class Compressed:
    """A record of how a module was compressed.

    Args:
        method: The method that was applied.
        tensors: The stored form of each compressed parameter, by name. The others stay in float32.
        epochs: How many epochs it was fine-tuned for.
        brought: The names of those that were compressed before the module was given to the export.
    """

    method: Method
    tensors: dict[str, Form] = field(default_factory=dict)
    epochs: int = 0
    brought: frozenset[str] = frozenset()

    def stored_as(self, name: str) -> str:
        """Return the name of a parameter's form, such as `float32` or `prune50+int4`."""
        if name not in self.brought:
            return self.method.name if name in self.tensors else "float32"
        form = self.tensors[name]
        precision = form.kind if isinstance(form, Blockwise) else Method(form.kind, form.bits).name
        pruning = "" if form.mask is None else f"prune{round(100 * (1 - form.mask.mean()))}"
        return "+".join(each for each in (pruning, precision) if each not in ("", "none")) or "float32"


def compress(subject: "Subject", method: Method | str, epochs: int = 0) -> Compressed:
    """Give the subject's parameters, in place, the values that a compressed file would hold.

    Args:
        subject: The copy of a model that is to be compressed.
        method: A method, or its name.
        epochs: How many epochs to fine-tune under compression.

    Returns:
        The stored form of each parameter that was compressed.
    """
    method = parse(method)
    if isinstance(epochs, bool) or not isinstance(epochs, int) or epochs < 0:
        raise ConfigError(f"Fine-tuning takes a whole number of epochs, 0 or more, not {quote(epochs)}.")
    brought = subject.brought
    if method == Method():
        return Compressed(method, dict(brought), brought=frozenset(brought))
    if epochs and brought:
        raise ConfigError(
            "Fine-tuning would undo the compression that coremltools gave this module. Train it on before "
            "finalize(), and leave finetune_epochs out."
        )
    if epochs and subject.task is None:
        raise ConfigError(
            "Fine-tuning needs a loss and an optimizer, and a plain torch module has neither. Export a "
            "colonnade.Task with training_step and configure_optimizers, or leave fine-tuning out."
        )
    weights = {
        name: each
        for name, each in subject.module.named_parameters()
        if is_compressible(name, each) and not isinstance(brought.get(name), Blockwise)
    }
    for name, weight in weights.items():
        _check_range(name, weight, method)
    masks = {name: form.mask for name, form in brought.items()}
    forms = {name: store(floats(weight), method, masks.get(name)) for name, weight in weights.items()}
    if epochs and forms and subject.task is not None:
        exact = {name: floats(weight).copy() for name, weight in weights.items()}
        _assign_stored(weights, forms)
        subject.fit(subject.task, [StraightThrough(weights, forms, exact)], epochs)
        subject.module.cpu().eval()
        # The run may end on an average of its weights, which lies between the values that they may take.
        forms = {name: form.nearest(floats(weights[name])) for name, form in forms.items()}
    _assign_stored(weights, forms)
    return Compressed(method, {**brought, **forms}, epochs if forms else 0, frozenset(brought))


def _check_range(name: str, weight: torch.Tensor, method: Method) -> None:
    peak = float(np.abs(floats(weight)).max())
    if not np.isfinite(peak):
        raise ModelError(
            f"The weight {quote(name, 200)} holds NaN or infinity, so it can't be compressed. Train again, "
            "or make it a buffer if those values are meant."
        )
    if method.kind == "fp16" and peak > FP16_LIMIT:
        raise ConfigError(
            f"compress: the weight {quote(name, 200)} reaches {peak:.3g}, and fp16 ends at {FP16_LIMIT:.0f}. "
            "Choose int8 or a palette."
        )


def _assign_stored(weights: dict[str, torch.nn.Parameter], forms: dict[str, Stored]) -> None:
    for name, form in forms.items():
        assign(weights[name], form.values())
