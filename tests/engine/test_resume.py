"""A resumed run ends with the weights of an unbroken one."""

import json
import random
import signal
import subprocess

import numpy as np
import pytest
import torch
from engine.tasks import AtStep, Regression, Scripted, dataset, fitted, loader, python, sgd, trainer, weights
from safetensors.torch import save_file
from torch import optim
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler

from colonnade import Callback, Task, TrainingError
from colonnade.engine import checkpoint


def scheduled(task):
    optimizer = optim.AdamW(task.parameters(), 0.02)
    by_step = {"scheduler": optim.lr_scheduler.MultiStepLR(optimizer, [2, 5, 7], 0.8), "interval": "step"}
    return [optimizer], [by_step, optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


class Noisy(Dataset):
    """Augments its rows from each of the three global generators."""

    rows = dataset()

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        x, y = self.rows[index]
        return x + 0.1 * (torch.rand(3) + random.random() + np.random.rand()), y


class Stream(IterableDataset):
    def __iter__(self):
        return (Noisy.rows[index] for index in torch.randperm(23))


class Crash(Exception):
    pass


def crash(_):
    raise Crash


def outcome(data, resume=False, task=None, **settings):
    task = task or Regression(scheduled, dropout=0.3)
    defaults = {"max_epochs": 3, "accumulate_grad_batches": 2, "average_decay": 0.8, "monitor": "val_loss"}
    run = trainer(**defaults | settings)
    history = run.fit(task, data, loader(rows=5), resume=resume)
    return weights(task).tolist(), [epoch | {"seconds": 0} for epoch in history], run.state.stopped


LOADERS = {
    "shuffled": lambda: loader(shuffle=True),
    "own generator": lambda: loader(shuffle=True, generator=torch.Generator().manual_seed(3)),
    "augmented": lambda: DataLoader(Noisy(), 5, shuffle=True),
    "stream": lambda: DataLoader(Stream(), 5),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", LOADERS)
def test_a_stop_at_any_step_resumes_exactly(kind, tmp_path):
    make = LOADERS[kind]
    unbroken = outcome(make())
    for step in range(1, 10):
        outcome(make(), default_root_dir=tmp_path, callbacks=[AtStep(step)])
        assert outcome(make(), True, default_root_dir=tmp_path) == unbroken, step


@pytest.mark.slow
def test_a_crash_at_any_step_resumes_exactly(tmp_path):
    unbroken, settings = outcome(loader(shuffle=True)), {"default_root_dir": tmp_path}
    for step in range(1, 10):
        with pytest.raises(Crash):
            outcome(loader(shuffle=True), callbacks=[AtStep(step, crash)], steps_per_checkpoint=2, **settings)
        assert outcome(loader(shuffle=True), True, **settings) == unbroken, step


def test_a_run_can_be_stopped_at_every_step_in_turn(tmp_path):
    for step in range(1, 10):
        last = outcome(LOADERS["own generator"](), step > 1, default_root_dir=tmp_path, max_steps=step)
    assert last == outcome(LOADERS["own generator"]())


@pytest.mark.parametrize("settings", [{"max_epochs": 2}, {"max_steps": 4}, {"max_epochs": 9, "patience": 2}])
def test_resuming_a_run_that_has_ended_takes_no_step(settings, tmp_path):
    def run(resume, **more):
        task = Scripted([2, 1, 3, 4, 0], dropout=0.3)
        return outcome(loader(shuffle=True), resume, task, monitor="score", **settings, **more)

    ended = run(False, default_root_dir=tmp_path)
    assert ended[2] == ("early_stop" if "patience" in settings else "completed")
    never = AtStep(ended[1][-1]["step"], crash), AtStep(ended[1][-1]["step"] + 1, crash)
    for _ in range(2):
        assert run(True, default_root_dir=tmp_path, callbacks=never) == ended


def test_a_finished_run_goes_on_for_more_epochs(tmp_path):
    outcome(loader(shuffle=True), max_epochs=1, default_root_dir=tmp_path)
    assert outcome(loader(shuffle=True), True, default_root_dir=tmp_path) == outcome(loader(shuffle=True))


class Sparse(Task):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding.from_pretrained(torch.ones(4, 2), freeze=False, sparse=True)
        self.tied = torch.nn.ModuleList([torch.nn.BatchNorm1d(2)] * 2)

    def training_step(self, batch, batch_idx):
        return self.tied[0](self.table((batch[1] * 3).long() % 4) + batch[0][:, :2])[0].sum()

    configure_optimizers = sgd


@pytest.mark.parametrize(
    "make", [Sparse, lambda: Regression(lambda task: optim.LBFGS(task.parameters(), 0.1, max_iter=3), 0.1)]
)
def test_unusual_state_resumes_exactly(make, tmp_path):
    fitted(make(), loader(), max_steps=3, default_root_dir=tmp_path)
    fitted(resumed := make(), loader(), resume=True, max_epochs=2, default_root_dir=tmp_path)
    fitted(unbroken := make(), loader(), max_epochs=2)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_hooks_and_callback_state_resume(tmp_path):
    class Counting(Callback):
        def __init__(self):
            self.counts = {}

        def on_train_epoch_start(self, trainer, task):
            self.counts["epochs"] = self.counts.get("epochs", 0) + 1
            task.net[2].p = 0.1 * (trainer.current_epoch + 1)

        def state_dict(self):
            return self.counts

        def load_state_dict(self, state):
            self.counts = state

    outcome(loader(), callbacks=[Counting(), AtStep(4)], default_root_dir=tmp_path)
    resumed = outcome(loader(), True, callbacks=[counting := Counting()], default_root_dir=tmp_path)
    assert resumed == outcome(loader(), callbacks=[Counting()])
    assert counting.counts == {"epochs": 3}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": loader(batch_size=4)}, "number of batches"),
        ({"data": loader(rows=24)}, "set of training data"),
        ({"data": DataLoader(dataset(seed=1), 5)}, "set of training data"),
        ({"validation_data": loader(rows=3)}, "set of validation data"),
        ({"task": Sparse()}, "network"),
        ({"task": Regression(lambda task: optim.SGD(task.parameters(), 0.5, 0.9))}, "optimizer"),
        ({"identity": {"table": "b"}}, "table"),
        ({"identity": None}, "table"),
        ({"seed": 2}, "value of seed"),
        ({"l2": 0.1}, "value of l2"),
    ],
)
def test_resuming_another_run_is_an_error_that_keeps_the_checkpoint(change, named, tmp_path):
    def fit(resume, **given):
        call = {"task": Regression(), "data": loader(), "validation_data": None, "identity": {"table": "a"}}
        call = {name: given.pop(name, value) for name, value in call.items()}
        return trainer(max_epochs=1, default_root_dir=tmp_path, **given).fit(**call, resume=resume)

    history = fit(False)
    with pytest.raises(TrainingError, match=f"another {named}"):
        fit(True, **change)
    assert fit(True) == history


def test_a_dataset_with_keys_of_its_own_resumes(tmp_path):
    rows = dict(zip("abcdef", dataset(6), strict=True))
    data = DataLoader(rows, 2, sampler=SubsetRandomSampler("abcdef"))
    outcome(data, max_steps=3, default_root_dir=tmp_path)
    assert outcome(data, True, default_root_dir=tmp_path) == outcome(data)


def test_resuming_needs_a_run(tmp_path):
    with pytest.raises(TrainingError, match="give default_root_dir"):
        outcome(loader(), True)
    with pytest.raises(TrainingError, match="no run to resume"):
        outcome(loader(), True, default_root_dir=tmp_path / "typo")
    assert not list(tmp_path.iterdir())


def test_a_damaged_or_newer_checkpoint_says_which(tmp_path):
    outcome(loader(), default_root_dir=tmp_path)
    path = tmp_path / "checkpoints" / "latest.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(TrainingError, match="is damaged"):
        outcome(loader(), True, default_root_dir=tmp_path)
    save_file({}, path, {"format_version": "99"})
    with pytest.raises(TrainingError, match="newer Colonnade"):
        outcome(loader(), True, default_root_dir=tmp_path)


@pytest.mark.parametrize(("cost", "gap"), [(0.001, 0.5), (0.2, 10), (30, 180)])
def test_checkpoints_are_spaced_by_their_cost(cost, gap, tmp_path, monkeypatch):
    clock = iter([0, 0, cost, cost + gap * 0.99, cost + gap * 1.01])
    monkeypatch.setattr(checkpoint, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    checkpoints = checkpoint.Checkpoints(tmp_path)
    checkpoints.save({})
    assert [checkpoints.due(1), checkpoints.due(2)] == [False, True]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("persistent", [False, True])
def test_loaders_with_workers_resume_exactly(persistent, tmp_path):
    def fit(resume=False, **settings):
        data, held_out = (loader(shuffle=True, num_workers=1, persistent_workers=persistent) for _ in "ab")
        return fitted(Regression(dropout=0.3), data, held_out, resume, max_epochs=3, **settings)

    unbroken = fit()
    for step in (2, 5, 7):
        fit(callbacks=[AtStep(step)], default_root_dir=tmp_path)
        assert torch.equal(fit(True, default_root_dir=tmp_path), unbroken), step


CHILD = """
import json, sys
from engine.test_resume import Callback, loader, outcome

class Report(Callback):
    def on_train_batch_end(self, trainer, *_):
        print(trainer.global_step, flush=True)
        if trainer.global_step == int(sys.argv[3]):
            input()  # The run must not end before a slow parent has killed it.

result = outcome(
    loader(shuffle=True), sys.argv[2] == "True", max_epochs=30, default_root_dir=sys.argv[1],
    steps_per_checkpoint=1, callbacks=[Report()],
)
print(json.dumps(result[0]))
"""


@pytest.mark.slow
def test_a_run_resumes_exactly_after_kill_9(tmp_path):
    # With a checkpoint at each step, the child spends most of its time writing one.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    for step in (5, 49):
        with python("-c", CHILD, tmp_path, step > 5, step + 30, **pipes) as child:
            next(line for line in child.stdout if int(line) >= step)
            child.kill()
        assert child.returncode == -signal.SIGKILL
    with python("-c", CHILD, tmp_path, True, 0, **pipes) as child:
        first, *_, last = child.stdout
    assert int(first) >= 49
    assert json.loads(last) == outcome(loader(shuffle=True), max_epochs=30)[0]
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["latest.safetensors"]
