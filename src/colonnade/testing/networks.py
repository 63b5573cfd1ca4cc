"""Checks of what a component does to a model's gradients and answers."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from colonnade.engine.runtime import Runtime
from colonnade.errors import quote
from colonnade.learners.neural.layers.steps import NO_TARGET
from colonnade.model import Model
from colonnade.system.temporary import temporary_folder
from colonnade.testing.trial import MISSING_EVERY, ROWS, Trial

STEPS = 5


def _another_seed() -> AbstractContextManager[None]:
    return Runtime(torch.device("cpu")).session(seed=1)


def _logits(model: Model, table: pa.Table) -> NDArray[Any]:
    """Predict `[rows, the logits of all outputs]`. A row of tokens counts by the sum of its logits."""
    predicted = model.predict(table, logits=True)
    columns = []
    for feature in model.fitted.layout.outputs:
        values = predicted[f"{feature.name}_logits"].to_pylist()
        columns.append(np.array([sum(row) for row in values] if feature.stepwise else values, np.float64))
    return np.column_stack(columns)


def _losses(model: Model, rows: slice = slice(None)) -> NDArray[Any]:
    """Return the first output's loss for each row, on random logits and targets."""
    feature, random = model.fitted.layout.outputs[0], np.random.default_rng(0)
    if feature.stepwise:
        logits = random.normal(size=(ROWS, STEPS, feature.output_size)).astype(np.float32)
        codes = random.integers(feature.output_size, size=(ROWS, STEPS))
        codes[np.arange(STEPS) > random.integers(STEPS, size=(ROWS, 1))] = NO_TARGET
        length = (codes[rows] != NO_TARGET).sum(axis=1).max()  # So a row alone has no padding.
        return model.fitted.learned.module.row_losses(feature, logits[rows, :length], codes[rows, :length])
    logits = random.normal(size=(ROWS, feature.output_size)).astype(np.float32)
    answer = feature.answer(random.normal(size=logits.shape).astype(np.float32))
    target, _ = feature.target(answer.predictions)
    return model.fitted.learned.module.row_losses(feature, logits[rows], target[rows])


def check_gradients(trial: Trial) -> None:
    """Check that the component's weights get gradients, and that it passes them back to the encoders."""
    network, gradients = trial.model.fitted.learned.module, trial.gradients
    names = {id(weight): name for name, weight in network.named_parameters() if weight.requires_grad}
    for module in network.modules():
        if not isinstance(module, trial.component.cls):
            continue
        own = {name: names[id(weight)] for name, weight in module.named_parameters() if id(weight) in names}
        if unused := [name for name, full in own.items() if full not in gradients.given]:
            raise trial.fail(
                f"has weights that get no gradient: {', '.join(map(quote, unused))}. Use them in forward, "
                "without detach, or freeze them with requires_grad_(False)."
            )
        if own and not gradients.moving & set(own.values()):
            raise trial.fail("gets gradients that are always 0. Does it round, compare or take an argmax?")
    passes_on = trial.component.kind in ("combiner", "decoder", "loss")
    if passes_on and not any(name.startswith("encoders.") for name in gradients.moving):
        raise trial.fail(
            "passes no gradient back to its input, so the encoders learn nothing. Does it detach or round it?"
        )


def check_rows(trial: Trial) -> None:
    """Check that a row has one finite answer, whatever else is in its batch."""
    model, table = trial.model, trial.table
    with trial.doing("prediction"):
        whole = _logits(model, table)
        if not np.isfinite(whole).all():
            raise trial.fail("gives answers that are not finite. Some cells of the trial are missing.")
        with _another_seed():
            again = _logits(model, table)
        trial.expect_same(
            whole,
            again,
            "answers differently each time. Draw random numbers only where self.training is true.",
        )
    with trial.doing("prediction for few rows"):
        # One row alone, and a few among which each column has a missing cell.
        for start, rows in ((1, 1), (2, MISSING_EVERY)):
            trial.expect_same(
                whole[start : start + rows],
                _logits(model, table.slice(start, rows)),
                "gives a row an answer that depends on the other rows of its batch, or on its place there.",
            )


def check_loss(trial: Trial) -> None:
    """Check that a loss is finite, and that a row's loss doesn't depend on the other rows."""
    with trial.doing("evaluation"):
        whole = _losses(trial.model)
        if not np.isfinite(whole).all():
            raise trial.fail("is not finite for some logits.")
        alone = np.concatenate([_losses(trial.model, slice(row, row + 1)) for row in range(ROWS)])
    trial.expect_same(whole, alone, "gives a row a loss that depends on the other rows of its batch.")


def check_saving(trial: Trial) -> None:
    """Check that the model answers the same after it is saved and loaded."""
    with trial.doing("saving and loading"), temporary_folder() as folder:
        trial.model.save(Path(folder, "model"))
        with _another_seed():
            loaded = Model.load(Path(folder, "model"), device="cpu", workers=1, threads=1, progress=False)
        fix = (
            "Return all that fit learns from state(), and restore it in load_state()."
            if trial.component.kind == "feature_type"
            else "Keep what is learned or drawn at random in parameters, buffers and registered submodules."
        )
        problem = f"answers differently once it is saved and loaded. {fix}"
        trial.expect_same(_logits(trial.model, trial.table), _logits(loaded, trial.table), problem)
        if trial.component.kind == "loss":
            trial.expect_same(_losses(trial.model), _losses(loaded), problem)
