"""The Task of a declared model. A subclass maps inputs to logits; losses and metrics come from the config."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from colonnade.config.config import Config
from colonnade.config.features import LossWeights
from colonnade.config.protocols import OwnSections
from colonnade.engine.runtime import without_autocast
from colonnade.engine.task import EnsembleTask
from colonnade.engine.weights import dense_parameters
from colonnade.errors import ComponentError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.learners.neural.augmentation import augmented, changes_of
from colonnade.learners.neural.batch import TableBatch
from colonnade.learners.neural.layers.auxiliary import added_losses
from colonnade.learners.neural.optimization import configure
from colonnade.learners.neural.schedules import balancing
from colonnade.learners.neural.sequence_outputs import write
from colonnade.learners.neural.validation import Validation
from colonnade.predict.blend import Trend
from colonnade.predict.scores import Scores, log_key
from colonnade.registry import lookup

EPOCH_FIT_ROWS = 4000  # Enough to fit one temperature after each epoch.


class ModelType(EnsembleTask):
    """The base class of a model type, which maps a batch's encoded inputs to each output's logits.

    Write `forward(inputs)`, giving `{output name: logits of [batch, feature.output_size]}`.
    `self.columns(inputs)` gives the inputs by name. Override `training_step`, `configure_optimizers` or
    `predict_step` to train or predict in a way of your own. The further arguments of your constructor are
    top-level keys of the config.

    Args:
        config: The model's config, with its defaults filled in.
        layout: The fitted features, as `layout.inputs` and `layout.outputs`.
    """

    has_combiner: ClassVar[bool] = False
    defaults: ClassVar[Mapping[str, Any]] = {}  # "trainer", and "features" by type, under the user's config.
    _sections: ClassVar[OwnSections | None] = None

    def __init__(self, config: Config, layout: Layout) -> None:
        super().__init__()
        self.config, self.layout = config, layout
        # While it trains in a blend, these are added to its logits, so that it learns what they leave.
        self.trends: Mapping[str, Sequence[Trend]] = {}
        self.input_sizes = {  # The values in a row of each of `columns`.
            name: abs(math.prod(layout.forms[group][1])) for name, (group, _) in layout.places.items()
        }
        self._augments = any(map(changes_of, layout.inputs))
        self.losses = nn.ModuleList(_build_loss(feature) for feature in layout.outputs)
        self._loss_of = {
            feature.name: loss for feature, loss in zip(layout.outputs, self.losses, strict=True)
        }

    @classmethod
    def _needs_validation(cls, config: Config) -> bool:
        return True

    def _learns(self) -> bool:
        """Whether there is anything for the Trainer to do."""
        own_step = type(self).training_step is not ModelType.training_step
        return own_step or any(weight.requires_grad for weight in self.parameters())

    def _after_fit(self) -> None:
        """Let go of what only training and its last validation needed."""

    def _row_work(self) -> int:
        """About how many multiply-adds a row takes."""
        return sum(weight.numel() for weight in dense_parameters(self))

    def columns(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Split a batch's inputs into one tensor for each input feature, as an encoder would get it.

        Args:
            inputs: What `forward` is given, in which like columns are grouped.

        Returns:
            By the input's name, `[batch]` integers, or `[batch, n]` floats with no NaN. An input of unequal
            lengths is `[batch, length, ...]`, padded with 0 if of integers and NaN if of floats.
        """
        columns = {}
        for feature in self.layout.inputs:
            group, position = self.layout.places[feature.name]
            x = inputs[group][:, position]
            if x.is_floating_point() and not self.layout.is_ragged(group):
                x = torch.where(x.isnan(), x.new_tensor(feature.neutral), x).reshape(len(x), -1)
            columns[feature.name] = x
        return columns

    def member_logits(self, batch: TableBatch) -> dict[str, Any]:
        """Run each member of the ensemble on a batch. By default there is one, which is `forward`.

        Args:
            batch: The encoded rows.

        Returns:
            For each output, `[members, batch, output_size]`, or a `SequenceOutput` if it writes tokens.
        """
        return {
            name: logits[None] for name, logits in self.checked(self(batch.inputs), batch.num_rows).items()
        }

    def checked(self, logits: Any, rows: int) -> dict[str, Tensor]:
        """Raise a `ComponentError` unless there are logits of the right shape for every output.

        Args:
            logits: What `forward` or `predict_step` returned.
            rows: The number of rows in the batch.

        Returns:
            The same logits.
        """
        for feature in self.layout.outputs:
            found = getattr(logits.get(feature.name), "shape", None) if isinstance(logits, Mapping) else None
            if found != (rows, feature.output_size) and not feature.stepwise:
                raise ComponentError(
                    f"The model type {quote(self.config.model_type)} must give a dict with "
                    f"{quote(feature.name)} as a tensor of shape [{rows}, {feature.output_size}], but gave "
                    f"{found and list(found)}."
                )
        return logits

    def predict_step(self, batch: TableBatch, batch_idx: int) -> dict[str, Tensor]:
        """Answer a batch outside training. By default this calls `forward`.

        Args:
            batch: The encoded rows.
            batch_idx: The batch's number.

        Returns:
            For each output, logits of `[batch, output_size]`.
        """
        return self(batch.inputs)

    def training_step(self, batch: TableBatch, batch_idx: int) -> Tensor | Mapping[str, Any] | None:
        """Compute and log the loss of a batch: the weighted sum of the outputs' losses, and any added ones.

        Args:
            batch: The encoded rows, with their targets and weights.
            batch_idx: The batch's number in its epoch.

        Returns:
            A dict of the `loss` and the batch's `weight`, which is what it counts for when batches are
            accumulated. An override may return the loss alone, or None to skip the batch.
        """
        # One denominator for all outputs, so that accumulated batches equal one large batch.
        weight = batch.num_rows if batch.weights is None else float(batch.weights.mean()) * batch.num_rows
        total, reported = None, 0.0
        if self._augments:
            batch = replace(batch, inputs=augmented(self.layout, batch.inputs))
        balance = balancing(self.config, self.trainer.history) if self.config.trainer.loss_balancing else {}
        with added_losses(batch.num_rows) as added:
            logits = self.member_logits(batch)
        for feature in self.layout.outputs:
            name, own_weight = feature.name, feature.output.loss["weight"]
            target, share = batch.targets[name], batch.shares[name]
            if self.members > 1 and not batch.dealt:
                target, share = torch.cat([target] * self.members), share.repeat(self.members)
            own = logits[name]
            if feature.stepwise:
                own, target = own.forced(target.view(self.members, batch.num_rows, -1))
                target = target.flatten(0, 1)
            # Summed over members, so that each learns as it would alone. Autocast would round an `@`.
            loss = self._row_losses(feature, own.flatten(0, 1), target).dot(share)
            mean = loss.item() / (weight * self.members)
            self.log(log_key(name, "loss"), mean, rows=weight)
            reported += mean * own_weight
            for more, counts in added.logits.get(name, ()):
                losses = self._row_losses(
                    feature, more.flatten(0, 2), target.repeat_interleave(more.shape[2], 0)
                )
                loss = loss + (losses.view(counts.shape) * counts).sum(2).flatten().dot(share)
            loss = loss * (own_weight * balance.get(name, 1.0) / weight)
            total = loss if total is None else total + loss
        if added.terms:  # Reported apart, so that the training loss compares with the validation loss.
            extra = added.total(batch.weights) / weight
            self.log(log_key(self.config.total_name, "added_loss"), extra.item() / self.members, rows=weight)
            total = extra if total is None else total + extra
        self.log("loss", reported, rows=weight)
        self.log(log_key(self.config.total_name, "loss"), reported, rows=weight)
        return {"loss": total, "weight": weight}

    def _row_losses(self, feature: FeatureType, logits: Tensor, target: Tensor) -> Tensor:
        if logits.dtype != torch.float32:
            logits = logits.float()
        one_value = target.ndim == 1 and feature.activation != "softmax"
        with without_autocast(logits):
            losses = self._loss_of[feature.name](logits.squeeze(1) if one_value else logits, target)
        if not isinstance(losses, Tensor) or losses.shape != (len(target),):
            raise ComponentError(
                f"The loss {quote(feature.output.loss['type'])} must give one value for each row, of shape "
                f"[{len(target)}], but gave {list(getattr(losses, 'shape', ()))}. Don't take the mean."
            )
        return losses.float()

    def row_losses(self, feature: FeatureType, logits: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        """Compute an output's loss outside training, on numpy arrays.

        Args:
            feature: The output.
            logits: Its logits, `[rows, output_size]`.
            target: Its encoded true answers.

        Returns:
            The loss of each row.
        """
        device = next(self.parameters(), torch.empty(0)).device
        with torch.inference_mode():
            on_device = (
                torch.from_numpy(np.require(each, requirements="W")).to(device) for each in (logits, target)
            )
            return self._row_losses(feature, *on_device).cpu().numpy()

    def scores(self, overall: bool = False) -> list[Scores]:
        """Make empty accumulators of the loss and the metrics.

        Args:
            overall: Whether they also gather the `overall_stats`, such as curves and a confusion matrix.

        Returns:
            One `Scores` for each output.
        """
        return [Scores(feature, self.row_losses, overall) for feature in self.layout.outputs]

    def batch_logits(self, batch: TableBatch, batch_idx: int = 0) -> dict[str, Any]:
        """Answer a batch as numpy arrays, for prediction and validation.

        Args:
            batch: The encoded rows. If it is `dealt`, each row is answered by the member that held it out.
            batch_idx: The batch's number, which is passed to `predict_step`.

        Returns:
            For each output, an array of `[rows, output_size]`, or a `Written` if it writes tokens.
        """
        if batch.dealt:
            logits = self.member_logits(batch)
        else:
            logits = self.checked(self.predict_step(batch, batch_idx), batch.num_rows)
        results = {}
        for feature in self.layout.outputs:
            name, own = feature.name, logits[feature.name]
            if feature.stepwise:
                loss = partial(self._row_losses, feature)
                results[name] = write(own, batch.targets.get(name), loss, batch.dealt)
            else:
                results[name] = (own.flatten(0, 1) if batch.dealt else own).float().cpu().numpy()
        return results

    def on_validation_epoch_start(self) -> None:
        """Start a new pass over the held-out rows."""
        self._validation = Validation(self.layout, self.scores, EPOCH_FIT_ROWS, self.trainer.runtime.group)

    def validation_step(self, batch: TableBatch, batch_idx: int) -> None:
        """Answer a batch of held-out rows, and add it to the epoch's scores.

        Args:
            batch: The encoded rows, with their true answers.
            batch_idx: The batch's number in the pass.
        """
        self._validation.update(batch, self.batch_logits(batch))

    def on_validation_epoch_end(self) -> None:
        """Log each output's metrics, and keep each member's score, by which its best epoch is chosen."""
        trainer, (statistics, members) = self.config.trainer, self._validation.result()
        del self._validation
        field, metric = trainer.validation_field or "", trainer.validation_metric or ""
        # In a blend all members keep one epoch, since each one's best would flatter its held-out answers.
        self.member_scores = None if self.config.blends else [each[field][metric] for each in members] or None
        for output, metrics in statistics.items() if self.trainer.is_global_zero else ():  # All ranks agree.
            self.log_dict({log_key(output, name): value for name, value in metrics.items()}, reduce="sum")

    def configure_optimizers(self) -> Any:
        """Build the optimizers that the config's `trainer` section describes.

        Returns:
            The optimizers or, if the learning rate has a schedule, a pair of them and their schedulers.
        """
        if not any(weight.requires_grad for weight in self.parameters()):  # It learns into buffers.
            return torch.optim.SGD([{"params": []}])
        return configure(self, self.config, self.trainer)


def _build_loss(feature: FeatureType) -> nn.Module:
    section = {
        key: value for key, value in feature.output.loss.items() if key not in LossWeights.model_fields
    }
    component = lookup("loss", section["type"], feature.type)
    if not issubclass(component.cls, nn.Module):
        raise ComponentError(f"The {component} must be a subclass of torch.nn.Module.")
    return component.build(section, feature=feature)


class _Imitation(nn.Module):
    """How far logits are from another model's: the cross entropy of the two, or the squared error."""

    def __init__(self, activation: str | None) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, logits: Tensor, taught: Tensor) -> Tensor:
        if self.activation == "softmax":
            return functional.cross_entropy(logits, taught.softmax(1), reduction="none")
        if self.activation == "sigmoid":
            return functional.binary_cross_entropy_with_logits(
                logits, taught.sigmoid(), reduction="none"
            ).sum(1)
        return (logits - taught).square().mean(1)


@contextmanager
def imitating(network: ModelType) -> Iterator[None]:
    """Within the block, the network's targets are another model's logits, of `[batch, output_size]`."""
    own = network._loss_of
    network._loss_of = {feature.name: _Imitation(feature.activation) for feature in network.layout.outputs}
    try:
        yield
    finally:
        network._loss_of = own
