"""What an export's report measures. Each function takes torch tensors, numpy arrays or lists."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from colonnade.errors import ConfigError, DataError, quote


def parameter_count(module: torch.nn.Module) -> int:
    """Count the numbers in a module's parameters, frozen ones too.

    Args:
        module: Any torch module.

    Returns:
        The count, in which a shared tensor counts once.
    """
    if not isinstance(module, torch.nn.Module):
        raise ConfigError(f"parameter_count takes a torch module, not a {type(module).__name__}.")
    return sum(each.numel() for each in module.parameters())


def bytes_on_disk(path: str | os.PathLike[str]) -> int:
    """Measure a file, or all the files in a folder such as an `.mlpackage`.

    Args:
        path: The file or folder.

    Returns:
        The size in bytes.
    """
    path = Path(path)
    if path.is_dir():
        return sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
    if not path.exists():
        raise DataError(f"bytes_on_disk: there is no file or folder {quote(str(path), 200)}.")
    return path.stat().st_size


def distinct_values(values: Any, tolerance: float = 0.0) -> int:
    """Count the different values in an array. All NaNs count as one value.

    Args:
        values: A tensor, an array or a list of numbers.
        tolerance: How far values may differ and still count as one.

    Returns:
        The fewest groups that hold all values, where a group's values differ by at most `tolerance`. A long
        run of small gaps is therefore many groups.
    """
    if not tolerance >= 0:
        raise ConfigError(f"distinct_values: tolerance is 0 or more, not {quote(tolerance)}.")
    ordered = np.unique(_numbers(values, "distinct_values"))
    if not tolerance:
        return len(ordered)
    finite = ordered[np.isfinite(ordered)].astype(np.float64)
    ends = np.searchsorted(finite, finite + tolerance, side="right").tolist()
    groups, start = len(ordered) - len(finite), 0
    while start < len(ends):
        groups, start = groups + 1, ends[start]
    return groups


def sparsity(values: Any, tolerance: float = 0.0) -> float:
    """Measure how much of an array is zero.

    Args:
        values: A tensor, an array or a list of numbers.
        tolerance: How far from zero a value may be and still count as zero.

    Returns:
        The share of such values, from 0 to 1.
    """
    numbers = _numbers(values, "sparsity")
    return float((np.abs(numbers) <= tolerance).mean()) if numbers.size else 0.0


def psnr(reference: Any, other: Any) -> float:
    """Measure the peak signal-to-noise ratio between two arrays.

    Args:
        reference: The true values.
        other: The values to compare with them, of the same shape.

    Returns:
        The reference's largest magnitude over the root mean squared error, in decibels. It is infinite if the
        arrays are equal.
    """
    expected, errors = _errors(reference, other, "psnr")
    if not errors.any():
        return math.inf
    peak, largest = np.abs(expected[np.isfinite(expected)]).max(initial=0), errors.max()
    if not peak or math.isinf(largest):
        return -math.inf
    return 20 * math.log10(peak / largest) - 10 * math.log10(np.square(errors / largest).mean())


def largest_error(reference: Any, other: Any) -> float:
    """Measure the largest absolute difference between two arrays.

    Args:
        reference: The true values.
        other: The values to compare with them, of the same shape.

    Returns:
        The difference. NaN matches NaN, and is infinitely far from anything else.
    """
    return float(_errors(reference, other, "largest_error")[1].max(initial=0))


def changed_share(reference: Any, other: Any) -> float:
    """Measure how many predicted labels differ between two models.

    Args:
        reference: One model's labels, with the rows first.
        other: The other model's labels, of the same shape.

    Returns:
        The share of rows that differ, from 0 to 1. A row with several labels differs if any of them does.
    """
    before, after = _alike(_array(reference), _array(other), "changed_share")
    changed = np.atleast_1d((before != after) & ((before == before) | (after == after)))
    return float(changed.any(tuple(range(1, changed.ndim))).mean()) if len(changed) else 0.0


def _array(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)


def _numbers(values: Any, measure: str) -> NDArray[Any]:
    array = _array(values)
    if array.dtype.kind not in "biuf":
        raise DataError(f"{measure} takes numbers, not {quote(values)}. For labels, use changed_share.")
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _alike(first: NDArray[Any], second: NDArray[Any], measure: str) -> tuple[NDArray[Any], NDArray[Any]]:
    if first.shape != second.shape:
        raise DataError(
            f"{measure} compares arrays of one shape, but was given {list(first.shape)} and "
            f"{list(second.shape)}."
        )
    return first, second


def _errors(reference: Any, other: Any, measure: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The reference and the absolute errors, flat and in float64."""
    pair = _alike(_numbers(reference, measure), _numbers(other, measure), measure)
    expected, found = (each.astype(np.float64).ravel() for each in pair)
    with np.errstate(invalid="ignore"):
        errors = np.abs(expected - found)
    errors[np.isnan(errors)] = np.inf
    errors[(expected == found) | (np.isnan(expected) & np.isnan(found))] = 0
    return expected, errors
