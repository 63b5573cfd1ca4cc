"""The options whose effect a comparison with Lightning doesn't show, and the refusals."""

import copy
import logging
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import colonnade
import colonnade.lightning as L
from colonnade import ColonnadeError
from colonnade.lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint, TQDMProgressBar
from colonnade.lightning.loggers import CSVLogger, TensorBoardLogger
from colonnade.system import progress

from .scripts import QUIET, adversaries, assert_same_weights, changed, classifier, fit, loader

Classifier = classifier(L)


def test_seed_everything_seeds_all_three_generators():
    def drawn(seed):
        assert L.seed_everything(seed, workers=True) == seed
        return [random.random(), np.random.rand(), torch.rand(1).item()]

    assert drawn(1) == drawn(1)
    assert not set(drawn(1)) & set(drawn(2))


@pytest.mark.parametrize("limit", ["00:00:00:0.000001", {"microseconds": 1}])
def test_max_time_ends_the_fit(limit):
    _, trainer = fit(L, max_time=limit, max_epochs=None)
    assert (trainer.global_step, trainer.state.stopped) == (1, "time_limit")


@pytest.mark.parametrize(("precision", "dtype"), [(32, torch.float32), ("16-mixed", torch.bfloat16)])
def test_precision_holds_in_training_and_prediction(precision, dtype):
    module, trainer = fit(L, precision=precision, fast_dev_run=True)
    assert trainer.predict(module, loader())[0].dtype == dtype


def test_torchs_switches_are_on_during_the_fit(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    seen = []

    def look(self):
        seen.append((torch.are_deterministic_algorithms_enabled(), torch.is_anomaly_enabled()))

    kind = changed(Classifier, on_train_start=look)
    fit(L, kind, fast_dev_run=True, deterministic=True, detect_anomaly=True, benchmark=True)
    fit(L, kind, fast_dev_run=True)
    assert seen == [(True, True), (False, False)] and torch.backends.cudnn.benchmark


@pytest.mark.parametrize(("steps", "batches"), [(None, 2), (0, 0), (-1, 3)])
def test_the_sanity_check_runs_first_and_leaves_no_value(steps, batches):
    seen = []
    kind = changed(
        Classifier,
        on_validation_batch_end=lambda self, *_: seen.append(self.trainer.sanity_checking),
        on_train_start=lambda self: seen.append(dict(self.trainer.callback_metrics)),
    )
    fit(L, kind, num_sanity_val_steps=steps, max_epochs=1)
    assert seen == [True] * batches + [{}] + [False] * 3


def test_fast_dev_run_writes_nothing():
    fit(L, fast_dev_run=True, logger=CSVLogger("logs"), enable_checkpointing=True)
    assert list(Path().iterdir()) == []


def test_the_bar_shows_the_values_that_ask_for_it(monkeypatch, caplog):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    caplog.set_level(logging.INFO, "colonnade")
    fit(L, enable_progress_bar=True, callbacks=[TQDMProgressBar(refresh_rate=0)])
    assert not caplog.text
    fit(L, enable_progress_bar=True, enable_model_summary=True)
    assert "train_loss_step" in caplog.text and "val_loss" not in caplog.text
    assert "has 66 weights" in caplog.text


def test_a_data_module_serves_every_call_and_the_module_can_be_its_own():
    data = L.LightningDataModule.from_datasets(
        *(loader(rows).dataset for rows in (52, 20, 9, 3)), batch_size=8
    )
    trainer = L.Trainer(**QUIET, max_epochs=1)
    trainer.fit(Classifier(), datamodule=data)
    assert (trainer.num_training_batches, trainer.num_val_batches) == (7, [3])
    assert list(trainer.test(verbose=False)[0]) == ["test_loss"]
    assert [len(each) for each in trainer.predict(datamodule=data)] == [3]
    assert trainer.predict(datamodule=data, return_predictions=False) is None
    own = changed(Classifier, train_dataloader=lambda self: loader(16), val_dataloader=lambda self: loader())
    assert "val_loss" in fit(L, own, [None])[1].callback_metrics


def test_test_prints_its_results_and_writes_predictions(capsys):
    def step(self, batch, batch_idx):
        self.log("rows", len(batch[1]), reduce_fx="sum")
        self.write_prediction("label", batch[1])

    L.Trainer(**QUIET).test(changed(Classifier, test_step=step)(), loader(), predictions="out.jsonl")
    assert capsys.readouterr().out == "rows  52\n"
    assert len(Path("out.jsonl").read_text().splitlines()) == 52


def test_a_second_fit_goes_on_counting_and_a_copy_of_the_module_is_detached():
    module, trainer = fit(L)
    before = copy.deepcopy(module)
    trainer.fit(module, loader())
    assert_same_weights(module, before)
    assert (module.global_step, before.global_step) == (14, 0)


def test_lbfgs_tries_points_without_repeating_the_batchs_hooks():
    ends = []
    kind = changed(
        Classifier,
        configure_optimizers=lambda self: torch.optim.LBFGS(self.parameters(), max_iter=5),
        on_train_batch_end=lambda self, outputs, batch, index: ends.append(index),
    )
    _, trainer = fit(L, kind, [loader(batch_size=52)])
    losses = [each["training"]["train_loss_epoch"] for each in trainer.history]
    assert ends == [0, 0] and losses[1] < 0.7 * losses[0]


def test_configure_callbacks_replaces_the_trainers_and_errors_reach_on_exception():
    heard = []

    class Hears(L.Callback):
        def on_exception(self, trainer, pl_module, exception):
            heard.append(self)

        def on_before_zero_grad(self, trainer, pl_module, optimizer):
            raise KeyError(type(optimizer).__name__)

    own = Hears()
    with pytest.raises(KeyError, match="SGD"):
        fit(L, changed(Classifier, configure_callbacks=lambda self: own), callbacks=[Hears()])
    assert heard == [own]


def test_early_stopping_on_a_value_that_is_not_finite_or_not_logged(caplog):
    kind = changed(Classifier, validation_step=lambda self, *_: self.log("a", torch.nan))
    assert fit(L, kind, callbacks=[EarlyStopping("a")])[1].current_epoch == 1
    assert fit(L, kind, callbacks=[EarlyStopping("a", check_finite=False)])[1].current_epoch == 2
    fit(L, kind, callbacks=[EarlyStopping("b", strict=False)])
    assert "nothing has logged 'b'" in caplog.text


def test_tensorboard_is_the_default_logger_and_colonnades_tracker_works_beside_it():
    from tensorboard.backend.event_processing import event_accumulator as events

    tracker = colonnade.tracking.TensorBoard("ours")
    kind = changed(Classifier, on_train_end=lambda self: self.logger.experiment.add_scalar("own", 3, 1))
    options = {"enable_checkpointing": True, "log_every_n_steps": 5, "callbacks": [tracker]}
    _, trainer = fit(L, kind, logger=True, **options)
    folder = Path("lightning_logs/version_0")
    read = events.EventAccumulator(str(folder)).Reload()
    steps = {name: [each.step for each in read.Scalars(name)] for name in read.Tags()["scalars"]}
    assert steps.items() >= {"train_loss_step": [4, 9], "val_loss": [6, 13], "own": [1]}.items()
    assert read.Scalars("val_loss")[-1].value == trainer.callback_metrics["val_loss"].item()
    assert "hp_metric" in steps
    assert yaml.safe_load((folder / "hparams.yaml").read_text()) == {"width": 8, "lr": 0.05}
    assert (folder / "checkpoints/epoch=1-step=14.ckpt").exists()
    assert len(events.EventAccumulator("ours/run_1").Reload().Scalars("validation/val_loss")) == 2
    assert TensorBoardLogger(".", sub_dir="a").log_dir == "./lightning_logs/version_1/a"


def test_a_csv_logger_adds_to_the_rows_of_its_version():
    for values in ({"a": 1}, {"a": 2}, {"b": torch.tensor(3)}):
        CSVLogger("logs", "run", "one", flush_logs_every_n_steps=1).log_metrics(values, 5)
    assert Path("logs/run/one/metrics.csv").read_text().split() == ["a,b,step", "1,,5", "2,,5", ",3,5"]


def test_hyperparameters_can_be_kept_from_the_loggers():
    fit(L, logger=CSVLogger("logs"), enable_autolog_hparams=False, max_epochs=1)
    assert [each.name for each in Path("logs/lightning_logs/version_0").iterdir()] == ["metrics.csv"]


def test_early_stopping_can_check_epochs_where_it_would_check_each_validation():
    def steps(**options):
        stopping = EarlyStopping("val_loss", min_delta=9, patience=1, **options)
        return fit(L, callbacks=[stopping], val_check_interval=2, max_epochs=5)[1].global_step

    assert (steps(), steps(check_on_train_epoch_end=True)) == (4, 14)


def test_the_learning_rate_can_be_recorded_at_each_step():
    rates = LearningRateMonitor("step", log_weight_decay=True)
    fit(L, logger=CSVLogger("logs", "", "a"), callbacks=[rates], log_every_n_steps=2, max_epochs=1)
    rows = Path("logs/a/metrics.csv").read_text().split()
    assert rows[0].startswith("epoch,lr-SGD,lr-SGD-weight_decay,step")
    assert [row.split(",")[3] for row in rows if row.startswith(",0.05,0,")] == ["1", "3", "5"]


def test_a_data_modules_transfer_hook_runs_and_loaders_can_share_a_name():
    class Data(L.LightningDataModule):
        def test_dataloader(self):
            return [loader(8), loader(24)]

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch[0] * 0 + dataloader_idx

    def step(self, batch, batch_idx, dataloader_idx):
        self.log("mean", self.all_gather(batch).mean(), add_dataloader_idx=False)

    results = L.Trainer(**QUIET).test(changed(Classifier, test_step=step)(), Data(), verbose=False)
    assert results[-1] == {"mean": 0.75}


def test_freeze_and_unfreeze():
    module = Classifier()
    module.freeze()
    assert not module.training and not any(each.requires_grad for each in module.parameters())
    module.unfreeze()
    assert module.training and all(each.requires_grad for each in module.parameters())


def fit_with(**methods):
    return fit(L, changed(Classifier, **methods))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: L.Trainer(max_epoch=1), "Did you mean 'max_epochs'"),
        (lambda: L.Trainer(strategy="fsdp"), "each worker holds the whole model"),
        (lambda: L.Trainer(accelerator="tpu"), "accelerator='tpu' is not supported"),
        (lambda: L.Trainer(accelerator="cpu", devices=[0, 2]), "consecutive GPUs"),
        (lambda: L.Trainer(num_nodes=2), "needs torchrun"),
        (lambda: L.Trainer(precision="64-true"), "never converts the weights"),
        (lambda: L.Trainer(profiler="simple", plugins=None), "torch.profiler"),
        (lambda: L.Trainer(max_time="1:00"), "DD:HH:MM:SS"),
        (lambda: L.Trainer(limit_val_batches=1.5), "whole number of batches or a share"),
        (lambda: L.Trainer(val_check_interval="00:00:10:00"), "whole number of batches or a share"),
        (lambda: L.Trainer(logger=print), "colonnade.lightning.loggers"),
        (lambda: L.Trainer(logger=False).fit_loop, "own loops don't run here"),
        (lambda: Classifier().to_onnx("model.onnx"), "colonnade.export.export"),
        (lambda: Classifier().log("a", 1, enable_graph=True), "enable_graph=True is not supported"),
        (lambda: Classifier().log_dict({"a": 1}, sync_dist_group=None, progbar=1), "mean 'prog_bar'"),
        (lambda: L.loggers.WandbLogger, "hosted service"),
        (lambda: L.callbacks.StochasticWeightAveraging, "average_decay"),
        (lambda: ModelCheckpoint(save_top_k=2), "needs a monitor"),
        (lambda: fit(L, callbacks=[ModelCheckpoint()]), "enable_checkpointing is False"),
        (lambda: fit(L, callbacks=[LearningRateMonitor()]), "needs a logger"),
        (lambda: fit(L, callbacks=[EarlyStopping("val_los")]), "Did you mean 'val_loss'"),
        (lambda: fit(L, enable_checkpointing=True, callbacks=[ModelCheckpoint(monitor="a")]), "logged 'a'"),
        (lambda: fit(L, limit_train_batches=0.01), "less than one"),
        (lambda: fit(L, val_check_interval=8), "more than an epoch's 7 batches"),
        (lambda: fit(L, ckpt_path="best"), "no ModelCheckpoint has written"),
        (lambda: fit(L, data=[[loader(), loader()]]), "Training takes one loader"),
        (lambda: fit(L, adversaries(L), gradient_clip_val=1), "would do nothing"),
        (lambda: fit(L, lambda: torch.compile(Classifier(), backend="eager")), "compile the network within"),
        (lambda: fit(L, colonnade.Task), "takes a colonnade.lightning.LightningModule"),
        (lambda: colonnade.Trainer(max_epochs=1).fit(Classifier(), loader()), "colonnade.lightning.Trainer"),
        (lambda: fit_with(configure_model=print), "Build the layers in __init__"),
        (lambda: fit_with(validation_epoch_end=print), "'on_validation_epoch_end'"),
        (lambda: fit_with(on_fit_start=lambda self: self.log("a", 1)), "can't be called here"),
        (lambda: fit_with(on_train_batch_start=lambda self, *_: -1), "can't be ended early"),
        (lambda: fit_with(training_step=lambda self, dataloader_iter: None), "Take a batch"),
    ],
)
def test_what_is_refused_is_named_with_its_reason(mistake, message):
    with pytest.raises(ColonnadeError, match=message):
        mistake()


def test_a_refused_attribute_is_absent_to_those_who_ask_first():
    assert not hasattr(Classifier(), "to_onnx")
    assert getattr(L.Trainer(logger=False), "strategy", None) is None


@pytest.mark.slow
def test_two_devices_train_as_one_does_on_batches_of_twice_the_size():
    class Plain(classifier(L)):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(4, 2)

    def run(devices):
        data = loader(49, batch_size=8 // devices), [loader(20, 1), loader(8, 2)]
        best = ModelCheckpoint(f"saved{devices}", monitor="val_loss/dataloader_idx_1")
        options = {"accumulate_grad_batches": 2, "limit_val_batches": 2 // devices, "strategy": "ddp"}
        options |= {"enable_checkpointing": True, "callbacks": [best], "logger": CSVLogger(f"logs{devices}")}
        module, trainer = fit(L, Plain, data, devices=devices, **options)
        assert len(list(Path(f"logs{devices}").glob("*/*"))) == 1
        return module, trainer.callback_metrics, L.read_checkpoint(best.best_model_path)["state_dict"]

    (one, *alone), (two, *shared) = run(1), run(2)
    assert_same_weights(two, one, 1e-6)
    torch.testing.assert_close(shared, alone)


def test_clipping_passes_over_weights_that_no_optimizer_holds():
    class Head(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.head, self.body = torch.nn.Parameter(torch.zeros(())), torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch, batch_idx):
            return self.head + 100 * self.body

        def configure_optimizers(self):
            return torch.optim.SGD([self.head], lr=1)

    trainer = L.Trainer(max_steps=1, gradient_clip_val=0.1, **QUIET)
    trainer.fit(module := Head(), loader())
    assert module.head.item() == pytest.approx(-0.1, abs=1e-5)
    with pytest.raises(AttributeError, match="max_steps"):
        trainer.max_steps = 2
