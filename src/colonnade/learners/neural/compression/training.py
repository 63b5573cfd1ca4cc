"""Training under the config's `trainer.compression`, so that the network learns to do with rounded weights.

The parameters stay unrounded until the fit ends, so the optimizer, the moving average, checkpoints and
workers treat them as always. A late step computes with rounded values, and passes the gradients straight on.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from colonnade.config.compression import Method, parse
from colonnade.engine.callbacks import Callback
from colonnade.learners.neural.compression.forms import (
    FP16_LIMIT,
    INT8_LIMIT,
    MIN_VALUES,
    Stored,
    floats,
    is_compressible,
    store,
)
from colonnade.learners.neural.encoders.numbers import NumberCurves, PiecewiseLinear
from colonnade.learners.neural.model_type import ModelType

Grid = dict[str, Tensor]  # The mask, and the scales or the palette, that a tensor is rounded by.

CELLS = 4096  # While it trains, a weight takes the palette's value that is nearest to its cell of the range.
# Rounding from the first step was measured to do worse than rounding afterwards.
ROUNDING_START = 0.6  # Of the run's steps.
PRUNING_END = 0.25  # Pruning grows until then, since at first the sizes don't tell which weights matter.
PRUNING_STEPS = 64  # Between two choices of the masks.


class RoundedCurves(PiecewiseLinear):
    """A `PiecewiseLinear` that answers from a rounded table, which is what an export stores of it.

    No values of a curve's parts would sum to that table, so it is saved beside them.
    """

    rounded: Tensor
    shown: Tensor | None = None  # During a step of the fit, the table to compute with.

    def summed(self) -> Tensor:
        """Return the unrounded value at each knot, as `[members * columns * knots, width]`."""
        return super().table()[:, : self.line.shape[-1]]

    def table(self) -> Tensor:
        values = (self.rounded if self.shown is None else self.shown).view(self.steps.shape)
        return torch.cat([values, values.roll(-1, 2) - values], -1).flatten(0, 2)

    def _current_table(self) -> Tensor:
        return self.table()


def with_rounded_curves(network: ModelType) -> ModelType:
    """Give each curve that the network's config compresses a place for its rounded table."""
    for module in network.modules() if network.config.trainer.compression else ():
        curves: Any = module
        if type(module) in (PiecewiseLinear, NumberCurves) and curves.steps.numel() >= MIN_VALUES:
            curves.__class__ = RoundedCurves
            curves.register_buffer("rounded", curves.summed().detach().clone())
    return network


def compressing(network: ModelType) -> list[Callback]:
    """Return the callbacks that train a network under its config's compression, if it has one."""
    name = network.config.trainer.compression
    return [Compressing(network, parse(name))] if name else []


class Compressing(Callback):
    """Has a network train and validate with rounded weights, and rounds them for good when the fit ends.

    Validation rounds just as the end of the fit does, so it scores the weights that would be kept.
    """

    def __init__(self, network: ModelType, method: Method) -> None:
        self.network, self.method = network, method
        modules = dict(network.named_modules())
        self.curves = {name: each for name, each in modules.items() if isinstance(each, RoundedCurves)}
        # What a curve sums into its table is not stored. Its vector for a missing cell is.
        owners = [each for each in modules.values() if isinstance(each, PiecewiseLinear)]
        summed = {id(own) for each in owners for own in each.parameters() if own is not each.missing}
        self.weights = {
            name: each
            for name, each in network.named_parameters()
            if each.requires_grad and id(each) not in summed and is_compressible(name, each)
        }
        names = {id(each): name for name, each in self.weights.items()}
        self.places = [  # A tied weight has several.
            (module, key, names[id(each)])
            for module in modules.values()
            for key, each in module.named_parameters(recurse=False)
            if id(each) in names
        ]
        self.grids: dict[str, Grid] = {}
        self.rounds = False  # Whether rounding has started. The grids are then fixed.
        self.validated: dict[str, Tensor] | None = None

    def _exact(self) -> dict[str, Tensor]:
        return {**self.weights, **{name: each.summed() for name, each in self.curves.items()}}

    def _final(self) -> dict[str, Tensor]:
        """Return the values that the fit would end with now, which are exactly those of a stored form."""
        final = {}
        with torch.no_grad():
            for name, x in self._exact().items():
                x = _straight_through(x, self.grids.get(name, {}))
                is_finite = x.isfinite().all()  # If not, the Trainer reports that the fit diverged.
                final[name] = (
                    torch.from_numpy(store(floats(x), self.method).values()).to(x) if is_finite else x
                )
        return final

    @contextmanager
    def _showing(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Within the block, the network computes with these values in place of its weights and curves."""
        for module, key, name in self.places:
            _put(module, key, values[name])
        for name, curves in self.curves.items():
            curves.shown = values[name]
        try:
            yield
        finally:
            for module, key, name in self.places:
                _put(module, key, self.weights[name])
            for curves in self.curves.values():
                curves.shown = None

    def _choose_grids(self, trainer: Any, exact: Mapping[str, Tensor]) -> None:
        """Choose the masks anew while pruning grows, and the grids for good when rounding starts."""
        done, method = trainer.global_step, self.method
        progress = done / (trainer.estimated_stepping_batches or 1)
        self.rounds = progress >= ROUNDING_START or _has_stalled(trainer)
        if not self.rounds:
            if not method.pruned or (done % PRUNING_STEPS and done.bit_count() > 1):
                return
            left = max(1 - progress / PRUNING_END, 0)  # The cubic schedule of Zhu and Gupta (2017).
            method = Method(pruned=round(method.pruned * (1 - left**3)))
        self.grids = {
            name: _grid(store(np.nan_to_num(floats(x)), method), x.device) for name, x in exact.items()
        }

    def _training_step(self, trainer: Any, step: Callable[..., Any], *arguments: Any) -> Any:
        self.validated, exact = None, self._exact()
        if not self.rounds:
            self._choose_grids(trainer, exact)
        values = {name: _straight_through(x, self.grids.get(name, {})) for name, x in exact.items()}
        with self._showing(values):
            return step(*arguments)

    def _validation_step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        self.validated = self.validated or self._final()
        with self._showing(self.validated):
            return step(*arguments)

    def on_fit_start(self, trainer: Any, task: Any) -> None:
        # The steps are wrapped, and not overridden, since a model type of the user's may write its own.
        task.training_step = partial(self._training_step, trainer, task.training_step)
        task.validation_step = partial(self._validation_step, task.validation_step)

    def on_fit_end(self, trainer: Any, task: Any) -> None:
        del task.training_step, task.validation_step
        self.round()

    def round(self) -> None:
        """Give the weights and the curves' tables their final values."""
        for name, values in self._final().items():
            (self.curves[name].rounded if name in self.curves else self.weights[name]).detach().copy_(values)

    def state_dict(self) -> dict[str, Any]:
        return {"grids": self.grids, "rounds": self.rounds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rounds, device = state["rounds"], self.network.device
        self.grids = {
            name: {key: each.to(device) for key, each in grid.items()}
            for name, grid in state["grids"].items()
        }


def _has_stalled(trainer: Any) -> bool:
    """Return whether half of early stopping's patience is spent, so that the run may never reach its end."""
    settings = trainer.settings
    if not settings.patience or not trainer.history:
        return False
    scores = np.array([(each["training"] | each["validation"])[settings.monitor] for each in trainer.history])
    best = np.argmin(-scores if settings.mode == "max" else scores)
    return bool(len(scores) - 1 - best >= max(settings.patience // 2, 1))


def _grid(form: Stored, device: torch.device) -> Grid:
    """Return what `_straight_through` needs to round as this form does."""
    arrays: dict[str, Any] = {} if form.mask is None else {"mask": form.mask}
    if form.kind == "fp16":
        arrays["limit"] = FP16_LIMIT
    if form.scale is not None:
        arrays["scale"] = form.spread_scale
    if form.table is not None:
        # Searching the palette for each weight would take longer than the step. This takes one lookup.
        low, span = form.table[0], max(form.table[-1] - form.table[0], np.float32(1e-20))
        middles = (low + (np.arange(CELLS) + 0.5) * span / CELLS).astype(np.float32)
        arrays |= {"nearest": replace(form, mask=None).nearest(middles).values(), "low": low, "span": span}
    return {key: torch.tensor(each, device=device) for key, each in arrays.items()}


def _straight_through(exact: Tensor, grid: Grid) -> Tensor:
    """Return the rounded values, whose gradients go to the exact ones.

    A pruned value gets none. Otherwise it would grow unseen, and upset the network once it is kept again.
    """
    x = exact.detach().float()
    if "nearest" in grid:
        cells = (x - grid["low"]).mul_(CELLS / grid["span"]).nan_to_num_().clamp_(0, CELLS - 1).int()
        x = grid["nearest"].index_select(0, cells.flatten()).view(x.shape)
    elif "scale" in grid:
        x = (x / grid["scale"]).round_().clamp_(-INT8_LIMIT, INT8_LIMIT).mul_(grid["scale"])
    elif "limit" in grid:
        x = x.clamp(-grid["limit"], grid["limit"]).half()
    shown = x.to(exact.dtype) + (exact - exact.detach())
    return shown * grid["mask"] if "mask" in grid else shown


def _put(module: nn.Module, key: str, value: Any) -> None:
    """Set a parameter to any tensor. A recurrent layer notices that by itself."""
    module._parameters[key] = value
