"""A user's own Task on several workers."""

import os
import time
from datetime import timedelta

import pyarrow.parquet as pq
import pytest
import torch
from engine.tasks import AtStep, Regression, Steps, dataset, fitted, loader, trainer, weights
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import colonnade
from colonnade.engine.distributed.shares import own_rows
from colonnade.engine.loaders import for_followers

slow = pytest.mark.slow


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_the_ranks_rows_make_up_the_batch(size):
    for rows in range(1, 12):
        shares = [list(range(rows))[own_rows(rows, rank, size)] for rank in range(size)]
        assert sum(shares[:rows], []) == list(range(rows)) and all(each == [0] for each in shares[rows:])  # noqa: RUF017


@slow
@pytest.mark.parametrize(
    ("workers", "data", "settings"),
    [
        (2, lambda: loader(21, shuffle=True), {"clip_global_norm": 0.5, "l2": 0.01, "average_decay": 0.5}),
        (3, lambda: loader(21, shuffle=True, num_workers=1), {"accumulate_grad_batches": 2}),
        (2, lambda: list(loader(21)), {}),
    ],
    ids=["shuffled", "accumulated", "list of batches"],
)
def test_workers_reach_the_weights_and_history_of_one(workers, data, settings):
    tasks, histories = [Regression(), Regression()], []
    for count, task in zip((1, workers), tasks, strict=True):
        own = trainer(workers=count, max_epochs=3, monitor="val_loss", **settings)
        histories.append(own.fit(task, data(), loader(7)))
    torch.testing.assert_close(*map(weights, tasks), atol=1e-6, rtol=1e-5)
    for one, many in zip(*histories, strict=True):
        assert many["step"] == one["step"]
        assert many["training"] | many["validation"] == pytest.approx(
            one["training"] | one["validation"], rel=1e-5
        )


class Branches(Regression):
    """A sparse table, a weight that few rows use, and one that none does."""

    def __init__(self):
        super().__init__(lambda task: torch.optim.SGD(task.parameters(), lr=0.05))
        self.table = nn.Embedding.from_pretrained(torch.zeros(9, 1), freeze=False, sparse=True)
        self.rare, self.idle = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    def forward(self, x):
        y = super().forward(x) + self.table(x[:, 1].abs().mul(3).long().clamp(max=8))[:, 0]
        return y + self.rare * (x[:, 0] > 1) if (x[:, 0] > 1).any() else y


@slow
def test_sparse_and_unused_weights():
    one, two = (fitted(Branches(), loader(), max_epochs=2, workers=count) for count in (1, 2))
    torch.testing.assert_close(one, two, atol=1e-6, rtol=1e-5)
    assert one[0] != 1 and one[1] == 1


class Walkable(TensorDataset):
    def __iter__(self):
        return (self[at] for at in range(len(self)))


@slow
def test_a_dataset_that_can_also_be_iterated_is_read_by_row():
    data = Walkable(*dataset().tensors)
    assert for_followers(data) is data  # Or the ranks would wait for each other for good.
    one, two = (fitted(Regression(), data, max_epochs=2, batch_size=5, workers=count) for count in (1, 2))
    torch.testing.assert_close(one, two, atol=1e-6, rtol=1e-5)


class Normed(Regression):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        return super().forward(self.norm(x))


@slow
def test_batch_norm_takes_a_share_of_one_row():
    task = Normed()
    trainer(max_epochs=2, workers=2).fit(task, loader(7))  # The last batch has a row for each rank.
    assert task.norm.num_batches_tracked == 2 and weights(task).isfinite().all()


def by_rank(task, batch, index):
    for reduce in ("mean", "sum", "min", "max"):
        task.log(reduce, 10.0 * task.global_rank + 1, reduce)
    task.write_prediction_dict(
        {"y": batch[1], "batch": [index] * len(batch[1]), "rank": [task.global_rank] * len(batch[1])}
    )
    if task.global_rank == 1:
        task.write_prediction("late", [{"from": "one"}] * len(batch[1]), task.other)


@slow
@pytest.mark.parametrize("stream", [False, True], ids=["DataLoader", "generator"])
def test_logs_are_weighted_by_rows_and_predictions_keep_their_order(tmp_path, stream):
    task = Steps(by_rank)
    task.other = tmp_path / "other.jsonl"
    data = (batch for batch in loader()) if stream else loader()  # Batches of 5, 5, 5, 5 and 3 rows.
    values = trainer(workers=3).test(task, data, predictions=tmp_path / "out.parquet")
    assert values == pytest.approx({"mean": (10 * 1 + 8 * 11 + 5 * 21) / 23, "sum": 45, "min": 1, "max": 21})
    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert written["y"] == dataset().tensors[1].tolist()
    assert written["batch"] == [row // 5 for row in range(23)]
    assert written["rank"] == [row // 5 % 3 for row in range(23)]
    assert len(task.other.read_text().splitlines()) == 8


@slow
def test_predict_returns_every_batch_in_order_and_hooks_can_gather():
    class Counting(Regression):
        def on_test_epoch_end(self):
            self.log("ranks", sum(self.all_gather_object(self.global_rank + 1)), "max")

    task, two = Counting(), trainer(workers=2)
    torch.testing.assert_close(two.predict(task, loader()), trainer().predict(task, loader()))
    assert two.test(task, loader(1)) == pytest.approx(trainer().test(task, loader(1)) | {"ranks": 3})
    assert two.world_size == 1 and not torch.distributed.is_initialized()


@slow
def test_a_stop_on_one_rank_stops_all_and_dropout_resumes_exactly(tmp_path):
    def fit(**settings):
        return fitted(Regression(dropout=0.3), loader(shuffle=True), max_epochs=3, workers=2, **settings)

    stop = AtStep(7, lambda own: setattr(own, "should_stop", own.global_rank == 1))
    whole, part = fit(), fit(default_root_dir=tmp_path, callbacks=[stop])
    assert not torch.equal(whole, part)
    assert torch.equal(whole, fit(default_root_dir=tmp_path, resume=True))


@slow
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: DataLoader(dataset(), 5, sampler=DistributedSampler(dataset(), 2, 0)), "DistributedSampler"),
        (lambda: [(torch.ones(4, 3), torch.ones(4), torch.ones(2, 9))], r"can't be cut.*\[2, 9\]"),
        (
            lambda: [(torch.ones(2, 3), torch.tensor([1.0, torch.nan]))],
            "loss is nan at step 1.*in this batch",
        ),
    ],
    ids=["sampler", "uncuttable", "not finite on rank 1"],
)
def test_refusals(data, message):
    with pytest.raises(colonnade.TrainingError, match=message):
        fitted(Regression(), data(), max_epochs=1, workers=2)


@slow
def test_a_slow_worker_is_waited_for_longer_than_at_the_start(monkeypatch):
    monkeypatch.setattr("colonnade.engine.distributed.joining.MEETING", timedelta(seconds=4))

    def step(task, batch, index):
        time.sleep(5 * task.global_rank)  # Rank 0 waits to send the next batch, and then for the logs.
        task.log("rows", len(batch[0]), "sum")

    assert trainer(workers=2).test(Steps(step), list(loader(20))) == {"rows": 20}


@slow
def test_a_data_module_is_prepared_once_and_its_persistent_loaders_resume(tmp_path):
    class Data:
        def prepare_data(self):
            with (tmp_path / "prepared").open("a") as file:
                file.write("x")

        def setup(self, stage):
            self.rows = 22 + len((tmp_path / "prepared").read_text()[:1])

        def train_dataloader(self):
            return loader(self.rows, shuffle=True, num_workers=1, persistent_workers=True)

    settings = {"max_epochs": 3, "workers": 2, "default_root_dir": tmp_path}
    fitted(Regression(), Data(), callbacks=[AtStep(7)], **settings)
    resumed = fitted(Regression(), Data(), resume=True, **settings)
    assert (tmp_path / "prepared").read_text() == "xx"
    torch.testing.assert_close(resumed, fitted(Regression(), Data(), max_epochs=3), atol=1e-6, rtol=1e-5)


@slow
def test_a_worker_that_dies_in_a_test_ends_it_at_once_and_leaves_no_file(tmp_path):
    def step(task, batch, index):
        if task.global_rank:
            os._exit(3)
        time.sleep(0.01)
        task.write_prediction("y", batch[1])
        task.last = index

    task = Steps(step)
    with pytest.raises(colonnade.WorkerError, match="Worker 1 ended with status 3"):
        trainer(workers=2).test(task, loader(20_000, 1), predictions=tmp_path / "out.parquet")
    assert getattr(task, "last", 0) < 19_000 and not list(tmp_path.iterdir())
