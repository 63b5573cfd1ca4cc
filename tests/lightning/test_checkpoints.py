"""Checkpoints resume exactly, hold no pickle, and rebuild a module."""

import signal
from argparse import Namespace
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from torch.optim import lr_scheduler

import colonnade.lightning as L
from colonnade import TrainingError
from colonnade.lightning.callbacks import EarlyStopping, ModelCheckpoint

from .scripts import QUIET, adversaries, assert_same_weights, changed, classifier, fit, loader

Classifier = classifier(L)


def saving(folder="saved", **options):
    return {"enable_checkpointing": True, "callbacks": [ModelCheckpoint(folder, **options)]}


def outcome(trainer):
    return trainer.global_step, [(each["training"], each["validation"]) for each in trainer.history]


@pytest.mark.parametrize(
    ("kind", "when", "options"),
    [
        (Classifier, {}, {}),
        (Classifier, {"every_n_train_steps": 3}, {"val_check_interval": 3}),
        (Classifier, {"every_n_train_steps": 2}, {"accumulate_grad_batches": 2, "limit_train_batches": 6}),
        (Classifier, {}, {"val_check_interval": 1, "limit_train_batches": 2}),
        (adversaries(L), {"every_n_train_steps": 7}, {}),
    ],
)
def test_a_run_resumed_from_any_checkpoint_equals_the_unbroken_one(kind, when, options):
    unbroken, first = fit(L, kind, **saving(save_top_k=-1, **when), **options)
    files = list(Path("saved").iterdir())
    assert len(files) >= 2
    for file in files:
        resumed, second = fit(L, kind, ckpt_path=file, seed=1, **options)
        assert_same_weights(resumed, unbroken)
        assert outcome(second) == outcome(first)


class Wrapping(lr_scheduler.LRScheduler):
    """Keeps another scheduler as an attribute, as hand-written warm-ups do."""

    def __init__(self, optimizer):
        self.inner = lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
        self.optimizer = optimizer

    def step(self):
        self.inner.step()


def in_sequence(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer), lr_scheduler.MultiStepLR(optimizer, [2, 6])]
    return lr_scheduler.SequentialLR(optimizer, parts, [4])


@pytest.mark.parametrize("schedule", [Wrapping, in_sequence])
def test_a_scheduler_that_wraps_others_resumes(schedule):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        return [optimizer], [{"scheduler": schedule(optimizer), "interval": "step"}]

    kind = changed(Classifier, configure_optimizers=configure_optimizers)
    unbroken, _ = fit(L, kind, max_epochs=2, **saving(save_top_k=-1))
    resumed, _ = fit(L, kind, ckpt_path=min(Path("saved").iterdir()), seed=1, max_epochs=2)
    assert_same_weights(resumed, unbroken)


def test_a_checkpoint_of_format_2_resumes():
    """The file is what `fit(L, max_steps=10)` and `save_checkpoint` wrote, and never changes."""
    resumed, _ = fit(L, ckpt_path=Path(__file__).parents[1] / "saved" / "lightning_v2.ckpt", seed=1)
    torch.testing.assert_close(resumed.state_dict(), fit(L)[0].state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("steps", [7, 10])
def test_a_fit_that_max_steps_ended_can_be_extended(steps):
    unbroken, whole = fit(L, max_epochs=3)
    _, trainer = fit(L, max_steps=steps, **saving())
    trainer.save_checkpoint("by_hand.ckpt")
    for path in (trainer.checkpoint_callback.best_model_path, "by_hand.ckpt"):
        resumed, second = fit(L, ckpt_path=path, seed=1, max_epochs=3)
        assert_same_weights(resumed, unbroken)
        assert outcome(second) == outcome(whole)


def test_ctrl_c_exits_and_the_same_script_goes_on_from_last():
    class Interrupt(L.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 9:
                signal.raise_signal(signal.SIGINT)

    def run(*others):
        callbacks = [ModelCheckpoint("saved", save_last=True, every_n_epochs=5), *others]
        return fit(L, ckpt_path="last", enable_checkpointing=True, callbacks=callbacks)[0]

    with pytest.raises(SystemExit):
        run(Interrupt())
    assert L.read_checkpoint("saved/last.ckpt")["global_step"] == 9
    assert_same_weights(run(), fit(L)[0])
    assert [each.name for each in Path("saved").iterdir()] == ["last.ckpt"]


def test_a_checkpoint_written_within_a_hook_is_there_at_once_and_resumes():
    def save(self):
        if self.current_epoch == 0:
            self.trainer.save_checkpoint("hook.ckpt")
            assert_same_weights(Classifier.load_from_checkpoint("hook.ckpt"), self)

    unbroken, _ = fit(L, changed(Classifier, on_train_epoch_end=save))
    assert_same_weights(fit(L, ckpt_path="hook.ckpt", seed=1)[0], unbroken)


def test_early_stopping_and_the_ranking_go_on_after_a_resume():
    def run(folder, **options):
        ranked = ModelCheckpoint(folder, monitor="val_loss", mode="max", save_top_k=2, save_last=True)
        callbacks = [ranked, EarlyStopping("val_loss", mode="max", patience=3)]
        _, trainer = fit(L, enable_checkpointing=True, callbacks=callbacks, **options)
        return trainer.current_epoch, sorted(each.name for each in Path(folder).iterdir())

    run("broken", max_epochs=2)
    assert run("broken", max_epochs=9, ckpt_path="last") == (whole := run("whole", max_epochs=9))
    assert whole[0] < 9


@pytest.mark.slow
def test_a_metric_keeps_its_counts_through_a_resume_within_an_epoch():
    from torchmetrics import SumMetric

    class Counting(Classifier):
        def __init__(self):
            super().__init__()
            self.rows = SumMetric()

        def training_step(self, batch, batch_idx):
            self.rows.update(len(batch[0]))
            self.log("rows", self.rows, on_step=False, on_epoch=True)
            return self.loss(batch)

    fit(L, Counting, max_steps=3, **saving(filename="cut"))
    _, trainer = fit(L, Counting, ckpt_path="saved/cut.ckpt")
    assert [each["training"]["rows"] for each in trainer.history] == [52, 52]


def test_a_resume_with_other_data_says_so_and_with_another_optimizer_is_refused(caplog):
    fit(L, max_epochs=1, **saving(filename="one"))
    fit(L, data=(loader(seed=5), loader(20, 1)), ckpt_path="saved/one.ckpt")
    assert "another set of training data, so this won't equal" in caplog.text
    adam = changed(Classifier, configure_optimizers=lambda self: torch.optim.Adam(self.parameters()))
    with pytest.raises(TrainingError, match="with SGD, StepLR, not Adam"):
        fit(L, adam, ckpt_path="saved/one.ckpt")


def test_load_from_checkpoint_rebuilds_the_module_from_a_file_with_no_pickle():
    module, trainer = fit(L, lambda: Classifier(width=5), enable_checkpointing=True, default_root_dir="root")
    path = Path(trainer.checkpoint_callback.best_model_path)
    assert path == Path("root/checkpoints/epoch=1-step=14.ckpt").resolve()
    with safe_open(path, "pt") as file:
        assert file.keys()
    loaded = Classifier.load_from_checkpoint(path, lr=0.5)
    assert loaded.hparams == {"width": 5, "lr": 0.5}
    assert_same_weights(loaded, module)
    with pytest.raises(TrainingError, match="another network"):
        Classifier.load_from_checkpoint(path, width=6)


def saved(module, **options):
    trainer = L.Trainer(**QUIET)
    trainer.validate(module, loader(), verbose=False, **options)
    trainer.save_checkpoint("module.ckpt")
    return "module.ckpt"


def test_hyperparameters_that_need_a_pickle_are_asked_for():
    class Wrapper(Classifier):
        def __init__(self, folder, flags, head=None, secret=0, **others):
            super().__init__(**others)
            self.save_hyperparameters(ignore="secret")

    path = saved(Wrapper(Path("a"), Namespace(b=1), torch.nn.ReLU(), width=3))
    with pytest.raises(TrainingError, match=r"load_from_checkpoint\(path, head=...\)"):
        Wrapper.load_from_checkpoint(path)
    loaded = Wrapper.load_from_checkpoint(path, head=None).hparams
    assert (loaded.folder, loaded.flags, loaded.width) == (Path("a"), Namespace(b=1), 3)


def test_save_hyperparameters_takes_names_ignore_or_one_config():
    class Some(L.LightningModule):
        def __init__(self, a, b=2, how=(), ignore=None):
            super().__init__()
            self.save_hyperparameters(*how, ignore=ignore)

    class Configured(L.LightningModule):
        def __init__(self, config):
            super().__init__()
            self.save_hyperparameters(config)

        def validation_step(self, batch):
            self.log("a", self.hparams.a)

    assert Some(1, how=["b"]).hparams == {"b": 2}
    assert Some(1, ignore=["how", "ignore", "b"]).hparams == {"a": 1}
    assert Configured.load_from_checkpoint(saved(Configured(Namespace(a=4)))).hparams == {"a": 4}


def test_hooks_and_data_modules_keep_their_own_state():
    class Noted(Classifier):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["note"] = [1, "a"]

        def on_load_checkpoint(self, checkpoint):
            self.note = checkpoint["note"]

    class Data(L.LightningDataModule):
        def __init__(self, rows=8):
            self.save_hyperparameters()

        def train_dataloader(self):
            return loader(self.hparams.rows)

        def state_dict(self):
            return {"seen": 3}

        def load_state_dict(self, state_dict):
            self.seen = state_dict["seen"]

    fit(L, Noted, [Data(16)], **saving(filename="a"))
    assert Noted.load_from_checkpoint("saved/a.ckpt").note == [1, "a"]
    data = Data.load_from_checkpoint("saved/a.ckpt")
    assert (data.hparams.rows, data.seen) == (16, 3)


def test_weights_alone_load_but_do_not_resume():
    module, _ = fit(L, **saving(filename="a", save_weights_only=True))
    assert_same_weights(Classifier.load_from_checkpoint("saved/a.ckpt"), module)
    with pytest.raises(TrainingError, match="holds weights alone"):
        fit(L, ckpt_path="saved/a.ckpt")


def test_train_time_interval_saves_by_the_clock():
    for name, interval in (("often", timedelta(microseconds=1)), ("never", timedelta(hours=1))):
        fit(L, max_epochs=1, **saving(name, train_time_interval=interval, save_top_k=-1))
    assert (len(list(Path("often").iterdir())), Path("never").exists()) == (7, False)


def test_a_pickled_checkpoint_is_refused_with_the_way_to_take_its_weights():
    torch.save({"state_dict": {}}, "theirs.ckpt")
    with pytest.raises(TrainingError, match=r"is a pickle.*load_state_dict"):
        Classifier.load_from_checkpoint("theirs.ckpt")
