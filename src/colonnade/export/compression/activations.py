"""Rounding of the values between layers to 8 bits, as in a module with quantized activations."""

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary


def rounded(x: Tensor, scale: float, zero: int, signed: bool) -> Tensor:
    """Return what quantizing to 8 bits and dequantizing again gives, by plain arithmetic.

    A format that has ops of its own for this can catch the call in a `TorchFunctionMode`.
    """
    if has_torch_function_unary(x):
        return handle_torch_function(rounded, (x,), x, scale, zero, signed)
    low = (-128 if signed else 0) - zero
    return torch.round(x / scale).clamp(low, low + 255) * scale
