"""The Trainer's steps, against a plain PyTorch loop."""

import math

import pytest
import torch
from engine.tasks import Regression, Scripted, dataset, fitted, loader, sgd, trainer, weights
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.testing import assert_close

from colonnade import Task, TrainingError
from colonnade.engine.task import EnsembleTask


def plain_loop(task, data, epochs, optimizer=None, penalty=None, before=None, after=None, after_epoch=None):
    optimizer = optimizer or task.configure_optimizers()
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        for _ in range(epochs):
            for batch in data:
                optimizer.zero_grad()
                (task.loss(batch) + (penalty(task) if penalty else 0)).backward()
                if before:
                    before(list(task.parameters()))
                optimizer.step()
                if after:
                    after()
            if after_epoch:
                after_epoch()
    return weights(task)


@pytest.mark.parametrize("optimizers", [sgd, lambda task: optim.AdamW(task.parameters(), 0.01)])
def test_the_same_weights_as_a_plain_loop_with_shuffling_and_dropout(optimizers):
    ours = fitted(Regression(optimizers, 0.3), loader(shuffle=True), max_epochs=3)
    assert torch.equal(ours, plain_loop(Regression(optimizers, 0.3), loader(shuffle=True), 3))
    assert not torch.equal(ours, weights(Regression()))


def test_the_seed_decides_the_weights():
    first, again, other = (
        fitted(Regression(dropout=0.3), dataset(), max_epochs=2, seed=s) for s in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


class Weighted(Regression):
    def training_step(self, batch, batch_idx):
        x, y, weight = batch
        return {"loss": (self(x) - y).square() @ weight / weight.sum(), "weight": weight.sum()}


@pytest.mark.parametrize("settings", [{}, {"clip_global_norm": 0.3, "l1": 0.01, "l2": 0.02}])
@pytest.mark.parametrize("kind", [Regression, Weighted])
def test_accumulation_equals_the_large_batch(kind, settings):
    weight = torch.linspace(0.1, 9, 23)
    weight[7:9] = 0  # A whole batch that weighs nothing, and whose mean is 0/0.

    def batches(*sizes):
        return list(zip(*(each.split(sizes) for each in (*dataset().tensors, weight)), strict=True))

    small = fitted(kind(), batches(7, 2, 5, 1, 8), max_epochs=3, accumulate_grad_batches=3, **settings)
    assert_close(small, fitted(kind(), batches(14, 9), max_epochs=3, **settings))


CLIPS = {
    "clip_global_norm": lambda each: nn.utils.clip_grad_norm_(each, 0.2),
    "clip_norm": lambda each: [nn.utils.clip_grad_norm_(one, 0.2) for one in each],
    "clip_value": lambda each: nn.utils.clip_grad_value_(each, 0.2),
}


@pytest.mark.parametrize("name", CLIPS)
def test_clipping(name):
    ours = fitted(Regression(), loader(), max_epochs=2, **{name: 0.2})
    assert_close(ours, plain_loop(Regression(), loader(), 2, before=CLIPS[name]))
    free = fitted(Regression(), loader(), max_epochs=2)
    assert not torch.allclose(ours, free, atol=0.01)
    assert torch.equal(fitted(Regression(), loader(), max_epochs=2, **{name: 1e6}), free)


@pytest.mark.parametrize(("l1", "l2"), [(0.03, 0), (0, 0.05), (0.03, 0.05)])
def test_penalties(l1, l2):
    def penalty(task):
        return sum(l1 * each.abs().sum() + l2 * each.square().sum() for each in task.parameters())

    ours = fitted(Regression(), loader(), max_epochs=2, l1=l1, l2=l2)
    assert_close(ours, plain_loop(Regression(), loader(), 2, penalty=penalty))


def test_a_sparse_table_accumulates_and_clips_like_a_dense_one():
    class Table(Task):
        def __init__(self, sparse):
            super().__init__()
            self.table = nn.Embedding.from_pretrained(torch.ones(5, 2), freeze=False, sparse=sparse)

        def training_step(self, batch, batch_idx):
            return self.table(batch).square().mean()

        configure_optimizers = sgd

    data = [torch.tensor([0, 1, 1]), torch.tensor([1, 3])]
    settings = {"max_epochs": 2, "accumulate_grad_batches": 2, "clip_global_norm": 0.1}
    assert_close(fitted(Table(True), data, **settings), fitted(Table(False), data, **settings))


@pytest.mark.parametrize(
    ("form", "hook"),
    [
        (lambda o, s: ([o], [s]), "after_epoch"),
        (lambda o, s: {"optimizer": o, "lr_scheduler": s}, "after_epoch"),
        (lambda o, s: [{"optimizer": o, "lr_scheduler": {"scheduler": s, "name": "lr"}}], "after_epoch"),
        (lambda o, s: ([o], [{"scheduler": s, "interval": "step"}]), "after"),
        (lambda o, s: ([o], [{"scheduler": s, "interval": "step", "frequency": 5}]), "after_epoch"),
    ],
)
def test_schedulers(form, hook):
    def both(task):
        optimizer = sgd(task)
        return optimizer, lr_scheduler.ExponentialLR(optimizer, 0.7)

    optimizer, scheduler = both(plain := Regression())
    expected = plain_loop(plain, loader(), 3, optimizer, **{hook: scheduler.step})
    assert torch.equal(fitted(Regression(lambda task: form(*both(task))), loader(), max_epochs=3), expected)


def test_a_plateau_scheduler_follows_its_logged_value():
    def plateau(monitor):
        def configure(task):
            scheduler = lr_scheduler.ReduceLROnPlateau(optimizer := sgd(task), factor=0.5, patience=0)
            return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": monitor}

        return Scripted([3, 2, 2, 1], optimizers=configure)

    history = trainer(max_epochs=4).fit(plateau("score"), loader(), loader())
    assert [epoch["learning_rate"] for epoch in history] == [0.05, 0.05, 0.05, 0.025]
    with pytest.raises(TrainingError, match="Did you mean 'score'"):
        trainer(max_epochs=1).fit(plateau("scor"), loader(), loader())


def test_a_one_cycle_schedule_knows_the_number_of_steps():
    def configure(task):
        task.cycle = lr_scheduler.OneCycleLR(sgd(task), 0.1, task.trainer.estimated_stepping_batches)
        return [task.cycle.optimizer], [{"scheduler": task.cycle, "interval": "step"}]

    trainer(max_epochs=3, accumulate_grad_batches=2).fit(task := Regression(configure), loader())
    assert task.cycle.last_epoch == task.cycle.total_steps == 9


def test_several_optimizers_step_together():
    task = Regression(lambda task: [sgd(task.net[0]), sgd(task.net[3])])
    assert torch.equal(fitted(task, loader(), max_epochs=2), plain_loop(Regression(), loader(), 2))


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs(search):
    def lbfgs(task):
        return optim.LBFGS(task.parameters(), 0.5, max_iter=4, line_search_fn=search)

    optimizer = lbfgs(plain := Regression())

    def closure():
        optimizer.zero_grad()
        loss = plain.loss(dataset().tensors)
        loss.backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(2)]
    history = trainer(max_epochs=2).fit(task := Regression(lbfgs), loader(batch_size=23))
    assert_close(weights(task), weights(plain))
    assert [epoch["training"]["loss"] for epoch in history] == pytest.approx(losses)


def test_the_moving_average_is_validated_and_kept_but_not_trained_on():
    plain = Regression()
    mean, means = weights(plain), []

    def update():
        step = len(means) + 1
        means.append(mean.lerp_(weights(plain), 1 - min(0.5, step / (step + 9))).clone())

    plain_loop(plain, loader(), 3, after=update)
    task = Scripted([0, 0, 0])
    assert_close(fitted(task, loader(), loader(), max_epochs=3, average_decay=0.5), means[-1])
    assert_close(task.seen, means[4::5])


@pytest.mark.parametrize(
    ("scores", "mode", "best"),
    [([5, 3, 4, 3, 0], "min", 2), ([1, 0, 2, 1, 2, 9], "max", 3), ([math.nan, 3, math.nan, 4, 0], "min", 2)],
)
def test_early_stopping_leaves_the_best_weights(scores, mode, best):
    run, task = trainer(monitor="score", mode=mode, patience=2), Scripted(scores)
    assert len(run.fit(task, loader(), loader())) == best + 2
    assert (run.state.stopped, run.best_epochs) == ("early_stop", [best])
    assert torch.equal(weights(task), task.seen[best - 1])


def test_each_member_of_an_ensemble_keeps_its_own_best_epoch():
    class Counters(EnsembleTask):
        def __init__(self):
            super().__init__()
            self.counts = nn.Parameter(torch.zeros(2))

        def training_step(self, batch, batch_idx):
            return -self.counts.sum()

        def validation_step(self, batch, batch_idx):
            self.member_scores = (self.counts - torch.tensor([1, 3])).abs().tolist()
            self.log("score", sum(self.member_scores))

        def member_tensors(self, member):
            return [self.counts[member]]

        def configure_optimizers(self):
            return optim.SGD(self.parameters(), 1)

    run = trainer(monitor="score", patience=2)
    assert len(run.fit(task := Counters(), [0], [0])) == 5
    assert task.counts.tolist() == run.best_epochs == [1, 3]


def test_weights_that_thaw_in_a_later_epoch_train_as_in_a_plain_loop():
    class Thawing(Regression):
        def on_train_epoch_start(self):
            self.requires_grad_(self.current_epoch > 0).net[3].requires_grad_(True)

    task, plain = Thawing(), Regression()
    for each in (task, plain):
        each.net[0].requires_grad_(False)
    expected = plain_loop(plain, loader(), 3, after_epoch=plain.requires_grad_)
    assert torch.equal(fitted(task, loader(), max_epochs=3), expected)


def test_a_step_that_gives_none_skips_its_batch():
    class Skipping(Regression):
        def training_step(self, batch, batch_idx):
            return None if batch_idx == 4 else self.loss(batch)

    first_four = list(loader())[:4]
    assert torch.equal(fitted(Skipping(), loader(), max_epochs=2), plain_loop(Regression(), first_four, 2))


def test_max_steps_can_end_within_an_epoch():
    history = trainer(max_steps=7, max_epochs=9).fit(Regression(), loader())
    assert [(epoch["epoch"], epoch["step"]) for epoch in history] == [(1, 5), (2, 7)]


def test_mixed_precision_applies_to_training_alone():
    class Noting(Regression):
        def forward(self, x):
            y = super().forward(x)
            kinds.add((self.training, y.dtype))
            return y

    kinds = set()
    assert fitted(Noting(), loader(), loader(), max_epochs=1, mixed_precision=True).dtype == torch.float32
    assert kinds == {(True, torch.bfloat16), (False, torch.float32)}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_trains_like_the_cpu_resumes_and_predicts(tmp_path):
    def fit(dropout, resume=False, **settings):
        return fitted(Regression(dropout=dropout), loader(shuffle=True), loader(), resume, **settings)

    assert_close(fit(0, max_epochs=2, device="cuda"), fit(0, max_epochs=2), atol=1e-4, rtol=1e-4)
    state, settings = torch.cuda.get_rng_state(), {"device": "cuda", "monitor": "val_loss"}
    fit(0.3, max_steps=7, default_root_dir=tmp_path, **settings)
    resumed = fit(0.3, True, max_epochs=3, default_root_dir=tmp_path, **settings)
    assert_close(resumed, fit(0.3, max_epochs=3, **settings))
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert all(each.is_cpu for each in trainer(device="cuda").predict(Regression(), loader()))
