"""One program runs on real Lightning and on ours, and the results are compared."""

import csv
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, IterableDataset

import colonnade.lightning as ours

from .scripts import QUIET, adversaries, assert_same_weights, changed, classifier, fit, loader

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def both():
    return import_module("lightning.pytorch"), ours


def numbers(values):
    return {name: float(value) for name, value in values.items()}


def assert_alike(runs):
    (their_module, theirs), (module, trainer) = runs
    assert_same_weights(module, their_module, 1e-6)
    assert (trainer.global_step, trainer.current_epoch) == (theirs.global_step, theirs.current_epoch)
    assert numbers(trainer.callback_metrics) == pytest.approx(numbers(theirs.callback_metrics), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"accumulate_grad_batches": 3},
        {"gradient_clip_val": 0.1},
        {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
        {"precision": "bf16-mixed"},
        {"limit_train_batches": 3, "limit_val_batches": 1},
        {"limit_train_batches": 0.5, "limit_val_batches": 0},
        {"overfit_batches": 2},
        {"fast_dev_run": 2},
        {"max_steps": 10},
        {"max_steps": 7},
        {"val_check_interval": 0.5},
        {"val_check_interval": 5, "check_val_every_n_epoch": None},
        {"check_val_every_n_epoch": 2, "max_epochs": 3},
        {"num_sanity_val_steps": -1},
    ],
    ids=str,
)
def test_weights_and_values_after_two_epochs_are_lightnings(both, options):
    assert_alike([fit(L, **options) for L in both])


class Stream(IterableDataset):
    def __iter__(self):
        return iter(loader().dataset)


@pytest.mark.parametrize(
    "data",
    [
        lambda: (loader(48, shuffle=True, generator=torch.Generator().manual_seed(1)), loader(20, 1)),
        lambda: (loader(shuffle=True), [loader(20, 1), loader(12, 2)]),
        lambda: (DataLoader(Stream(), 8), loader(20, 1)),
    ],
    ids=["own generator", "two validation loaders", "stream"],
)
def test_kinds_of_data(both, data):
    assert_alike([fit(L, data=data()) for L in both])


def one_cycle(self):
    optimizer = torch.optim.AdamW(self.parameters())
    cycle = lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=self.trainer.estimated_stepping_batches)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}


def plateau(self):
    optimizer = torch.optim.SGD(self.parameters(), 0.1)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
    schedule = {"scheduler": scheduler, "monitor": "val_loss", "strict": True, "name": None}
    return {"optimizer": optimizer, "lr_scheduler": schedule}


def warm_up(self, epoch, batch_idx, optimizer, optimizer_closure):
    optimizer.step(closure=optimizer_closure)
    optimizer.param_groups[0]["lr"] = 0.01 * (epoch + batch_idx)


@pytest.mark.parametrize(
    "methods",
    [
        {"configure_optimizers": one_cycle},
        {"configure_optimizers": plateau},
        {"optimizer_step": warm_up},
        {"lr_scheduler_step": lambda self, scheduler, metric: [scheduler.step(), scheduler.step()]},
        {"backward": lambda self, loss: (2 * loss).backward()},
        {"setup": lambda self, stage: self.net[1].eval()},
        {"on_after_batch_transfer": lambda self, batch, index: (batch[0] * 3, batch[1])},
        {"training_step": lambda self, batch, index: {"loss": self.loss(batch), "weight": 0}},
    ],
    ids=lambda methods: next(iter(methods)),
)
def test_methods_that_change_the_training(both, methods):
    assert_alike([fit(L, changed(classifier(L), **methods), max_epochs=3) for L in both])


def test_manual_optimization(both):
    runs = [fit(L, adversaries(L), [loader(shuffle=True)]) for L in both]
    assert_alike(runs)
    assert runs[1][1].global_step == 28


def test_a_second_fit_goes_on_with_the_random_stream_of_the_first(both):
    def twice(L):
        module, _ = fit(L)
        second = L.Trainer(**QUIET, max_epochs=1)
        second.fit(module, loader(shuffle=True))
        return module, second

    assert_alike([twice(L) for L in both])


def test_hooks_run_in_lightnings_order(both):
    names = [name for name in dir(ours.Callback) if name.startswith("on_") or name in ("setup", "teardown")]
    names = [name for name in names if name not in ("on_before_zero_grad", "on_exception")]

    def heard(L):
        calls = []

        def hooks(owner, base):
            def hook(name):
                return lambda self, *given, **_: calls.append(
                    (owner, name, *(x for x in given if type(x) is int))
                )

            return {name: hook(name) for name in names if hasattr(base, name)}

        kind = changed(classifier(L), **hooks("module", ours.LightningModule))
        callback = changed(L.Callback, **hooks("callback", ours.Callback))()
        module, trainer = fit(L, kind, callbacks=[callback], accumulate_grad_batches=2, limit_train_batches=3)
        trainer.test(module, [loader(8), loader(16)], verbose=False)
        trainer.predict(module, loader(8))
        return calls

    theirs, calls = map(heard, both)
    assert calls == theirs
    assert {call[1] for call in calls} == set(names) - {"on_save_checkpoint", "on_load_checkpoint"}


def test_results_of_test_validate_and_predict(both):
    def results(L):
        module, trainer = fit(L, limit_test_batches=2, limit_predict_batches=1)
        several = [loader(20, 1), loader(30, 2)]
        return (
            trainer.test(module, several, verbose=False),
            trainer.validate(module, several[0], verbose=False),
            trainer.predict(module, several),
            trainer.predict(module, several[0]),
        )

    torch.testing.assert_close(*map(results, both), rtol=1e-5, atol=1e-6)


def test_the_csv_file_is_lightnings_with_torchmetrics(both):
    from torchmetrics import MetricCollection
    from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score, MulticlassRecall

    def rows(L):
        class Scored(classifier(L)):
            def __init__(self):
                super().__init__()
                self.accuracy, self.recall = MulticlassAccuracy(2), MulticlassRecall(2)
                self.scores = MetricCollection([MulticlassF1Score(2), MulticlassRecall(2)], prefix="val_")

            def training_step(self, batch, batch_idx):
                self.accuracy(self(batch[0]), batch[1])
                self.log("accuracy", self.accuracy, on_epoch=True)
                self.log("rows", float(len(batch[0])), on_step=False, on_epoch=True, reduce_fx=torch.sum)
                self.log("unlogged", 1.0, logger=False)
                return super().training_step(batch, batch_idx)

            def validation_step(self, batch, batch_idx):
                self.scores.update(self(batch[0]), batch[1])
                self.log_dict(self.scores)
                self.log("val_loss", self.loss(batch), on_step=True, batch_size=batch_idx + 1)

            def on_train_epoch_end(self):
                self.log("twice", 2 * self.trainer.callback_metrics["val_loss"])

        logger = L.loggers.CSVLogger(L.__name__, prefix="p")
        rates = L.callbacks.LearningRateMonitor(log_momentum=True)
        module, trainer = fit(L, Scored, logger=logger, log_every_n_steps=3, callbacks=[rates])
        trainer.test(module, loader(), verbose=False)
        with Path(L.__name__, "lightning_logs/version_0/metrics.csv").open() as file:
            return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]

    theirs, written = map(rows, both)
    assert written == [pytest.approx(row, rel=1e-5) for row in theirs]


@pytest.mark.parametrize(
    ("saving", "options"),
    [
        ({}, {}),
        ({"monitor": "val_loss", "save_top_k": 2, "filename": "{epoch:02d}-{val_loss:.3f}"}, {}),
        ({"monitor": "val_loss", "mode": "max", "filename": "best"}, {"val_check_interval": 3}),
        ({"every_n_train_steps": 5, "save_top_k": -1, "save_last": True}, {}),
        ({"every_n_epochs": 2, "save_top_k": -1, "auto_insert_metric_name": False}, {}),
        ({"filename": "same", "save_top_k": -1, "monitor": "val_loss"}, {}),
        ({"filename": "same", "save_top_k": -1, "monitor": "val_loss", "enable_version_counter": False}, {}),
        ({"save_top_k": -1, "save_on_train_epoch_end": True}, {"val_check_interval": 3}),
    ],
    ids=str,
)
def test_model_checkpoint_keeps_lightnings_files(both, saving, options):
    def kept(L):
        callback = L.callbacks.ModelCheckpoint(L.__name__, **saving)
        _, trainer = fit(L, callbacks=[callback], enable_checkpointing=True, max_epochs=4, **options)
        files = sorted(each.name for each in Path(L.__name__).iterdir())
        (best,) = trainer.test(dataloaders=loader(), verbose=False)  # With no model, it loads the best.
        return files, Path(callback.best_model_path).name, round(best["test_loss"], 4)

    theirs, files = map(kept, both)
    assert files == theirs


@pytest.mark.parametrize(
    ("stopping", "options"),
    [
        ({"patience": 2, "min_delta": 0.1}, {}),
        ({"patience": 1, "mode": "max"}, {"min_epochs": 4}),
        ({"patience": 1, "mode": "max"}, {"min_steps": 17}),
        ({"patience": 2, "mode": "max"}, {"val_check_interval": 2}),
        ({"stopping_threshold": 0.5}, {}),
        ({"divergence_threshold": 0.1}, {}),
    ],
    ids=str,
)
def test_early_stopping_stops_where_lightning_does(both, stopping, options):
    runs = [
        fit(L, callbacks=[L.callbacks.EarlyStopping("val_loss", **stopping)], max_epochs=20, **options)
        for L in both
    ]
    assert_alike(runs)
    assert runs[1][1].current_epoch < 20
