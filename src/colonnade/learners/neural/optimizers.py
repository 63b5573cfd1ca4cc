"""Optimizers of our own. Those for matrices of `[..., inputs, outputs]` treat an ensemble's members apart.

They scale a step to the size of Adam's, so that one learning rate serves all the weights of a model.
"""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

STEP_SIZE = 0.2  # The root mean square of a step of Adam at rate 1, roughly.
DAMPING = 1e-4


class DirectAdamW(AdamW):
    """torch's fused AdamW, called without the checks that cost a small network a quarter of its step."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Take one step.

        torch's own takes a weight's first, to set its state up. It also takes those of a group with several
        dtypes, which a GPU's kernel can't have in one call.
        """
        buckets = [[each for each in group["params"] if each.grad is not None] for group in self.param_groups]
        is_set_up = all(
            each in self.state and each.dtype == bucket[0].dtype for bucket in buckets for each in bucket
        )
        if self.defaults["amsgrad"] or not is_set_up:
            inspect.unwrap(AdamW.step)(self)
            return
        for group, weights in zip(self.param_groups, buckets, strict=True):
            if not weights:
                continue
            states = [self.state[each] for each in weights]
            steps = [each["step"] for each in states]
            torch._foreach_add_(steps, 1)
            torch._fused_adamw_(
                weights,
                [each.grad for each in weights],
                [each["exp_avg"] for each in states],
                [each["exp_avg_sq"] for each in states],
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )


class MatrixOptimizer(Optimizer):
    """A base for optimizers of matrices. A subclass gives a step's direction, and this sets its size."""

    def direction(self, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        """Return the direction, at any scale, for a gradient of `[members, rows, columns]`."""
        raise NotImplementedError

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Decay each weight, and move it against its direction by about as much as Adam would."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                # torch's own layers keep [outputs, inputs].
                values, gradient = (
                    each if each.ndim == 3 else each.T[None] for each in (weight, weight.grad)
                )
                direction = self.direction(gradient, self.state[weight], group)
                norm = torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True).clamp_(min=1e-30)
                values.mul_(1 - group["lr"] * group["weight_decay"])
                values.addcdiv_(direction, norm, value=-group["lr"] * STEP_SIZE * gradient[0].numel() ** 0.5)


class Muon(MatrixOptimizer):
    """Momentum, made nearly orthogonal by Newton-Schulz steps (Jordan and others, 2024)."""

    def __init__(
        self, params: Iterable[Any], lr: float, weight_decay: float, momentum: float, nesterov: bool
    ) -> None:
        super().__init__(
            params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov}
        )

    def direction(self, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        if not state:
            state["mean"] = torch.zeros_like(gradient)
        mean = state["mean"].lerp_(gradient, 1 - group["momentum"])
        x = gradient.lerp(mean, group["momentum"]) if group["nesterov"] else mean
        tall = x.shape[1] > x.shape[2]
        x = x.mT if tall else x
        x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=1e-30)
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
        return x.mT if tall else x


class Shampoo(MatrixOptimizer):
    """Momentum, whitened on one side by the gradients' covariance (after Gupta, Koren and Singer, 2018).

    The whitening is refreshed only now and then, so a step costs about one more matrix product.
    """

    MAX_SIDE = 384  # A layer with more inputs than this is whitened on its outputs, if they are fewer.
    SAMPLE_STEPS, REFRESH_STEPS, EARLY_REFRESHES = 3, 30, (3, 6, 15)

    def __init__(
        self, params: Iterable[Any], lr: float, weight_decay: float, betas: tuple[float, float]
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "betas": betas})

    def direction(self, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        flipped = gradient.shape[1] > max(self.MAX_SIDE, gradient.shape[2])
        gradient = gradient.mT if flipped else gradient
        if not state:
            members, side, _ = gradient.shape
            state.update(
                count=0, mean=torch.zeros_like(gradient), covariance=gradient.new_zeros(members, side, side)
            )
        count, (first, second) = state["count"], group["betas"]
        state["count"] += 1
        mean = state["mean"].lerp_(gradient, 1 - first)
        if count % self.SAMPLE_STEPS == 0:
            state["covariance"].baddbmm_(gradient, gradient.mT, beta=second, alpha=1 - second)
        if count % self.REFRESH_STEPS == 0 or count in self.EARLY_REFRESHES:
            state["whitener"] = _inverse_root(state["covariance"])
        direction = state["whitener"] @ mean
        return direction.mT if flipped else direction


def _inverse_root(covariance: Tensor) -> Tensor:
    """Return the inverse square root of a covariance that is scaled to a mean variance of 1, and damped."""
    variance = covariance.diagonal(dim1=1, dim2=2).mean(1)[:, None, None].clamp(min=1e-30)
    scaled = (covariance / variance).nan_to_num(0, 0, 0).cpu() + DAMPING * torch.eye(covariance.shape[1])
    try:
        values, vectors = torch.linalg.eigh(scaled)
    except RuntimeError:  # It can fail to converge in float32, on many equal values.
        values, vectors = (each.float() for each in torch.linalg.eigh(scaled.double()))
    return ((vectors * values.clamp(min=DAMPING).rsqrt()[:, None]) @ vectors.mT).to(covariance.device)


class TableSteps(Optimizer):
    """Plain gradient steps for a sparse table, at one scale for each of its columns.

    Adam would give a code that it has seen once as large a step as a common one, and so learn the training
    rows by heart. Here a code's step keeps its proportion, as in a linear model with an L2 penalty. With
    `growth`, a large weight moves faster, so that a few codes come to carry the answer.
    """

    MEMORY, MAX_GROWTH = 0.99, 20.0

    def __init__(self, params: Iterable[Any], lr: float) -> None:
        super().__init__(params, {"lr": lr, "growth": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update only the rows of each table that have a gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._step(weight, weight.grad, self.state[weight], group)

    def _step(self, weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
        rows, values = gradient._indices()[0], gradient._values()
        if not (rows[1:] > rows[:-1]).all():  # It was accumulated from several batches.
            gradient = gradient.coalesce()
            rows, values = gradient.indices()[0], gradient.values()
        size, state["count"] = values.square().sum(0), state.get("count", 0) + 1
        mean = state.get("size", size).lerp(size, max(1 - self.MEMORY, 1 / state["count"]))
        state["size"] = torch.maximum(mean, size / 2)  # Early gradients grow fast, and the mean would lag.
        step = values * (-group["lr"] * (state["size"] + 1e-20).rsqrt())
        if group["growth"]:
            step *= (weight.index_select(0, rows).abs_() * group["growth"] + 1).clamp_(max=self.MAX_GROWTH)
        weight.index_add_(0, rows, step)
