"""What the Trainer takes, reports and leaves alone."""

import copy
import logging
import math
import os
import random
import re
import sys
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from engine.tasks import AtStep, Regression, Steps, dataset, fitted, loader, trainer, weights

from colonnade import Callback, ColonnadeError, Task, Trainer, TrainingError
from colonnade.engine.batches import count_rows, moved
from colonnade.engine.runtime import module_mode
from colonnade.system import progress


@pytest.mark.parametrize("batch_size", [1, 4, 23])
def test_logged_values_do_not_depend_on_the_batch_size(batch_size):
    def step(task, y, _):
        task.log("mean", y.mean())
        for name in ("sum", "min", "max"):
            task.log(name, getattr(y, name)(), reduce=name)
        task.log("positive", y[y > 0].mean(), rows=(y > 0).sum())
        task.log_dict({"habit": y[y > 0].mean()}, batch_size=(y > 0).sum(), prog_bar=True, on_epoch=True)
        task.log("habit_max", y.max(), reduce_fx=torch.max, on_step=False, logger=True, sync_dist=True)

    y = dataset().tensors[1].double()
    values = trainer().test(Steps(step), y.split(batch_size))
    expected = [y.mean(), y.sum(), y.min(), y.max(), y[y > 0].mean(), y[y > 0].mean(), y.max()]
    assert list(values.values()) == pytest.approx([each.item() for each in expected])
    assert {type(value) for value in values.values()} == {float}


@pytest.mark.parametrize("values", [[math.nan, 1.0], [1.0, math.nan]])
def test_a_logged_nan_shows_wherever_it_came(values):
    assert math.isnan(trainer().test(Steps(lambda task, x, _: task.log("a", x, "max")), values)["a"])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda task, *_: task.log("a", torch.ones(2)), "takes one number"),
        (lambda task, *_: task.log("a", 1, reduce="median"), "Use mean, sum, min or max"),
        (lambda task, *_: task.log("a", 1, progbar=True), "Did you mean 'prog_bar'"),
        (lambda task, *_: [task.log("a", 1, each) for each in ("min", "max")], "both min and max"),
    ],
)
def test_a_wrong_log_call_says_why(step, message):
    with pytest.raises(TrainingError, match=message):
        trainer().test(Steps(step), [0])


def test_the_history_holds_each_epochs_values_weighted_by_rows():
    task = Regression(lambda task: torch.optim.SGD(task.parameters(), 0))
    (epoch,) = trainer(max_epochs=1, accumulate_grad_batches=2).fit(task, loader(), loader(rows=7))
    assert epoch["training"] == {"loss": pytest.approx(task.loss(dataset().tensors).item())}
    assert epoch["validation"] == {"val_loss": pytest.approx(task.loss(dataset(7).tensors).item())}


@dataclass(frozen=True)
class Record:
    names: list
    x: torch.Tensor


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: {"scale": torch.tensor(1.0), "inner": {"x": x}},
        lambda x: (["a", "b", "c"], x),
        lambda x: namedtuple("Pair", "name x")("a", x),
        lambda x: Record(["a", "b", "c"], x),
    ],
)
def test_batches_of_any_container_are_counted_and_moved(wrap):
    batch = wrap(torch.ones(3, 2))
    assert count_rows(batch) == 3
    there = moved(batch, torch.device("meta"))
    assert type(there) is type(batch)
    assert "meta" in repr(there)
    assert "meta" not in repr(batch)


def test_hooks_run_in_order_and_see_the_state():
    def hook(name):
        return lambda self, *_: calls.append(
            (name, run.state.fn, run.state.status, run.task.current_epoch, run.task.global_step)
        )

    def noting(base, prefix):
        hooks = {name: hook(prefix + name[3:]) for name in dir(base) if name.startswith("on_")}
        return type("Noting", (base,), hooks)()

    calls, run = [], trainer(max_epochs=1, callbacks=noting(Callback, ""))
    assert (run.state.fn, run.state.status) == (None, "initializing")
    run.fit(noting(Regression, "task "), loader(rows=10), loader())
    run.test(data=loader())
    assert [(name, epoch, step) for name, _, _, epoch, step in calls] == [
        ("fit_start", 0, 0),
        ("task train_epoch_start", 0, 0),
        ("train_epoch_start", 0, 0),
        ("train_batch_end", 0, 1),
        ("train_batch_end", 0, 2),
        ("task train_epoch_end", 0, 2),
        ("task validation_epoch_start", 0, 2),
        ("task validation_epoch_end", 0, 2),
        ("validation_end", 0, 2),
        ("train_epoch_end", 0, 2),
        ("fit_end", 1, 2),
        ("task test_epoch_start", 1, 2),
        ("task test_epoch_end", 1, 2),
        ("test_end", 0, 0),
    ]
    assert [call[1:3] for call in calls] == [("fit", "running")] * 11 + [("test", "running")] * 3
    assert (run.state.fn, run.state.finished, run.state.stopped) == ("test", True, "completed")
    assert run.callback_metrics.keys() == {"loss", "val_loss", "test_loss"}


def test_a_callback_can_test_during_a_fit_without_changing_it():
    def look(run):
        seen.append((run.test(copy.deepcopy(run.task), loader()).keys(), run.state.fn, run.state.status))

    seen = []
    watched = fitted(Regression(dropout=0.3), dataset(), max_epochs=3, callbacks=[AtStep(1, look)])
    assert torch.equal(watched, fitted(Regression(dropout=0.3), dataset(), max_epochs=3))
    assert seen == [({"test_loss"}, "fit", "running")]


class DataModule:
    def __init__(self):
        self.calls = []

    def prepare_data(self):
        self.calls.append("prepare")

    def setup(self, stage):
        self.calls.append(stage)

    def train_dataloader(self):
        return loader(shuffle=True)

    def val_dataloader(self):
        return dataset(7)

    def test_dataloader(self):
        return loader(rows=9)


def test_loaders_datasets_and_data_modules_train_alike():
    class Both(Regression, DataModule):
        calls = []

    given = [(loader(shuffle=True), loader(rows=7)), (dataset(), dataset(7)), (DataModule(), None)]
    first, *others = (fitted(Regression(), *each, max_epochs=2, batch_size=5) for each in given)
    others.append(fitted(Both(), None, max_epochs=2, batch_size=5))
    assert all(torch.equal(first, each) for each in others)
    assert Both.calls == ["prepare", "fit"]


def test_the_fitted_task_and_its_data_module_are_reused():
    run, task, data = trainer(max_epochs=1), Regression(), DataModule()
    run.fit(task, data)
    assert run.test(Regression(), loader(rows=9)) != run.test()
    assert run.test() == {"test_loss": pytest.approx(task.loss(dataset(9).tensors).item())}
    assert run.validate() == run.history[0]["validation"]
    assert data.calls == ["prepare", "fit", "prepare", "test", "prepare", "test", "prepare", "validate"]
    with pytest.raises(TrainingError, match="needs a method predict_dataloader"):
        run.predict()


def test_testing_and_predicting_need_no_fit():
    task, (x, _) = Regression(dropout=0.5), dataset().tensors
    batches = trainer(batch_size=10).predict(task, dataset())
    assert [(len(each), each.requires_grad) for each in batches] == [(10, False), (10, False), (3, False)]
    assert task.training
    torch.testing.assert_close(torch.cat(batches), task.eval()(x))
    assert torch.equal(weights(task), weights(Regression()))


def test_a_task_is_a_plain_module_outside_a_run():
    task = Regression()
    task.validation_step(dataset().tensors, 0)
    task.write_prediction("a", [1])
    assert (task.device, task.current_epoch, task.global_step) == (torch.device("cpu"), 0, 0)
    assert not hasattr(task, "trainer")
    assert task.to("meta").device == torch.device("meta")


def test_setup_can_build_the_layers_and_they_can_be_lazy(tmp_path):
    class Late(Regression):
        def setup(self, stage):
            if stage == "fit":
                self.net = torch.nn.LazyLinear(1)

    fitted(task := Late(), loader(), max_steps=2, default_root_dir=tmp_path)
    resumed = fitted(Late(), loader(), resume=True, max_epochs=2, default_root_dir=tmp_path)
    assert task.net.weight.shape == (1, 3)
    assert torch.equal(resumed, fitted(Late(), loader(), max_epochs=2))


def test_a_tasks_own_train_method_decides_its_modes():
    class Frozen(Regression):
        def train(self, mode=True):
            super().train(mode).net[2].eval()
            return self

    assert torch.equal(
        *(fitted(t, loader(), loader(), max_epochs=2) for t in (Frozen(dropout=0.5), Regression()))
    )


def test_module_mode_finds_one_deep_module_in_the_other_mode():
    task = Regression().eval()
    task.register_module("absent", None)
    task.net[2].train()
    with module_mode(task, training=False):
        assert not task.net[2].training
    assert [part for part in task.modules() if part.training] == [task.net[2]]


@pytest.mark.parametrize("seed", [None, 5])
def test_the_callers_random_state_threads_and_logging_stay(seed, monkeypatch):
    def surroundings():
        loggers = [
            (each.level, each.handlers[:], each.propagate)
            for each in map(logging.getLogger, ("", "colonnade"))
        ]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[2], random.getstate()
        return generators, loggers, torch.get_num_threads(), flags[-1], torch.is_grad_enabled()

    def draw(_):
        inside.append((np.random.rand(), random.random(), torch.get_num_threads(), flags[-1]))

    # The real switch takes seconds to import what it configures.
    flags, inside = [False], []
    monkeypatch.setattr(torch, "use_deterministic_algorithms", flags.append)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: flags[-1])
    run = trainer(max_epochs=1, seed=seed, threads=2, deterministic=True, callbacks=[AtStep(1, draw)])
    with torch.no_grad():
        before = surroundings()
        run.fit(Regression(dropout=0.3), dataset())
        run.test(data=dataset())
        assert surroundings() == before
    assert inside[0][2:] == (2, True)


def subclass(base, **members):
    return type("Mine", (base,), members)()


def fit(task=None, data=None, validation=None, **settings):
    return trainer(**{"max_epochs": 2} | settings).fit(
        task or Regression(), loader() if data is None else data, validation
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Trainer(max_epochs=-1), "max_epochs should be greater than 0, but is -1"),
        (lambda: Trainer(max_epoch=1), "Did you mean 'max_epochs'"),
        (lambda: Trainer(accelerator="gpu"), "Trainer has no argument 'accelerator'. Use device="),
        (lambda: Trainer(device="tpu"), "Use auto, cpu"),
        (lambda: Trainer(device="cuda:99"), "has no 'cuda:99'"),
        (lambda: Trainer(threads=0), "threads must be"),
        (lambda: Trainer(mixed_precision="16-mixed"), "True, False or 'auto'"),
        (lambda: Trainer(patience=1), "Set monitor too"),
        (lambda: Trainer(callbacks=[Callback]), "instances of colonnade.Callback"),
        (lambda: Trainer(callbacks=subclass(Callback, on_train_end=print)), "Mine.on_train_end would never"),
        (lambda: Trainer().test(Regression(), dataloaders=loader()), "Trainer.test has no .* Use data="),
        (lambda: Trainer().fit(Regression(), datamodule=DataModule()), "Use data="),
        (lambda: Trainer(max_epochs=1).fit(Regression(), loader(), resume="a.ckpt"), "True or False"),
        (lambda: Trainer().test(data=loader()), "call fit first"),
        (lambda: Trainer().test(loader()), "pass the data as data="),
        (lambda: Trainer().test(Regression()), "The test data is None"),
        (lambda: Trainer().test(Regression(), torch.ones(2, 3)), "is a Tensor. Give a DataLoader"),
        (lambda: Trainer().test(Regression(), [loader(), loader()]), "several loaders"),
        (lambda: Trainer().test(Task(), loader()), "needs a method test_step"),
        (lambda: fit(max_epochs=None), "Nothing would end this fit"),
        (lambda: fit(Task()), "needs a method configure_optimizers"),
        (lambda: fit(Task(), validation=loader()), "needs a method validation_step"),
        (lambda: fit(monitor="val_los", validation=loader()), "Did you mean 'val_loss'"),
        (lambda: fit(data=iter(loader())), "training data gave no batch in epoch 2"),
        (lambda: fit(validation=iter(loader())), "validation data gave no batch in epoch 2"),
        (lambda: fit(data=loader(batch_size=50, drop_last=True)), "drop_last"),
        (lambda: fit(Regression(lambda task: None)), "Return an optimizer"),
        (lambda: fit(Regression(lambda task: ([], [{"every": 1}]))), "gave the schedule"),
        (lambda: fit(subclass(Regression, training_step=lambda s, b, i: s(b[0]))), "Return the mean loss"),
        (lambda: fit(subclass(Regression, validation_epoch_end=print)), "'on_validation_epoch_end'"),
        (lambda: fit(subclass(Regression, automatic_optimization=False)), "always steps the optimizers"),
    ],
)
def test_a_mistake_names_its_fix(mistake, message):
    with pytest.raises(ColonnadeError, match=message):
        mistake()


@pytest.fixture
def eager_progress(monkeypatch, caplog):
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    caplog.set_level(logging.INFO, "colonnade")


def test_progress_is_plain_log_lines_off_a_terminal(eager_progress, caplog, capsys):
    fit(progress=False)
    assert not caplog.messages
    fit()
    assert re.fullmatch(
        r"Training: 60%, [\d,]+ rows/s, \d:\d\d:\d\d left, epoch 1, loss \S+", caplog.messages[5]
    )
    assert capsys.readouterr() == ("", "")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_progress_is_a_bar_on_a_terminal(eager_progress, caplog, monkeypatch):
    monkeypatch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "100"})
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "w", encoding="utf-8") as stderr:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stderr)
            fit(max_steps=2)
            assert sys.stderr is stderr
        print("END", file=stderr, flush=True)
        text = b""
        while b"END" not in text:
            text += shown.read(4096)
    assert re.search(r"Training .*━.* 50%, [\d,]+ rows/s, \d:\d\d:\d\d left", text.decode())
    assert text.rindex(b"\x1b[?25h") > text.rindex(b"\x1b[?25l")  # The cursor is shown again.
    assert not caplog.messages
