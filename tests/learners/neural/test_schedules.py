"""Our schedules against torch's own, and what follows the epochs so far."""

import pytest
import torch
from helpers import config
from torch.optim import lr_scheduler

from colonnade.config.load import resolve
from colonnade.config.trainer import Scheduler
from colonnade.learners.neural.schedules import balancing, rate_factor, with_plateaus
from colonnade.predict.scores import log_key

STEPS = 200


def rates_of(make, losses=None):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    scheduler, rates = make(optimizer), []
    for step in range(len(losses) if losses else STEPS):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step(*losses[step : step + 1] if losses else ())
    return rates


@pytest.mark.parametrize(
    ("ours", "theirs", "within"),
    [
        (
            {"decay": "cosine", "t_0": 20, "t_mult": 2, "eta_min": 0.1},
            lambda own: lr_scheduler.CosineAnnealingWarmRestarts(own, 20, 2, 0.1),
            1e-9,
        ),
        (
            {"decay": "polynomial", "polynomial_power": 2},
            lambda own: lr_scheduler.PolynomialLR(own, STEPS, 2),
            1e-9,
        ),
        # torch's peak comes one step sooner.
        ({"decay": "one_cycle"}, lambda own: lr_scheduler.OneCycleLR(own, 1.0, STEPS), 0.02),
    ],
)
def test_a_decay_follows_torchs(ours, theirs, within):
    factor = rate_factor(Scheduler(**ours), STEPS)
    assert list(map(factor, range(STEPS))) == pytest.approx(rates_of(theirs), abs=within)


def test_plateaus_lower_the_rate_as_torchs_do_but_only_so_often():
    losses, history = [5, 4, 4, 4, 3, 3, 3.5, 3, 3, 3, 3, 3], []
    own = resolve(config(learning_rate_scheduler={"reduce_on_plateau": 2, "reduce_on_plateau_patience": 1}))
    factor, rates = with_plateaus(lambda step: 1.0, own, lambda: history), []
    for loss in losses:
        rates.append(factor(0))
        history.append({"training": {log_key(own.trainer.validation_field, "loss"): loss}})
    theirs = rates_of(
        lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, patience=1, min_lr=0.01), losses
    )
    assert rates == pytest.approx(theirs)


def test_balancing_weighs_the_smaller_loss_more():
    own = resolve(config(outputs={"a": "number", "b": "number"}, loss_balancing="uncertainty"))
    history = [{"training": {log_key("a", "loss"): 1.0, log_key("b", "loss"): 3.0}}]
    assert balancing(own, history) == pytest.approx({"a": 1.5, "b": 0.5})
