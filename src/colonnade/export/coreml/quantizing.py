"""Rounded activations as one op each, which becomes Core ML's own `quantize` and `dequantize`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from colonnade.export.compression.activations import rounded

KIND = "colonnade::rounded"

# It is only ever converted, and never run.
torch.library.define(KIND, "(Tensor x, float scale, int zero, bool signed) -> Tensor")
torch.library.register_fake(KIND, lambda x, scale, zero, signed: torch.empty_like(x))


class Quantizing(TorchFunctionMode):
    """While this mode is active, each call of `rounded` is traced as one op of ours."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        return (torch.ops.colonnade.rounded if function is rounded else function)(
            *arguments, **keywords or {}
        )
