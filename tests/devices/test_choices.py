"""Which device a job gets, what is done when it is full, and the precision of each part."""

import pytest
import torch
from devices.simulated import simulated
from features.types.media.tiny import tiny
from helpers import SMALL, assert_same, config, customers, rows_of
from torch import nn

import colonnade
from colonnade.engine.callbacks import Callback
from colonnade.learners.neural.optimizers import DirectAdamW


class Devices(Callback):
    def __init__(self):
        self.seen = set()

    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        self.seen.add(next(task.parameters()).device.type)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "cpu"),
        ({"batch_size": 100_000}, "cuda"),
        ({"inputs": {"job": {"type": "text", "encoder": "rnn"}}}, "cuda"),
    ],
    ids=["a small table", "large batches", "steps"],
)
def test_the_automatic_device_follows_the_work(settings, expected):
    with simulated("cuda"):
        model = colonnade.Model(config(epochs=1, **settings), threads=1, progress=False)
        model.train(customers(40), callbacks=[devices := Devices()])
    assert devices.seen == {expected}


def test_a_full_device_gives_an_error_whose_advice_helps():
    def train(**trainer):
        whole = config(
            {"age": "number"},
            combiner=SMALL,
            epochs=1,
            eval_batch_size=50,
            use_mixed_precision=False,
            **trainer,
        )
        model = colonnade.Model(whole, device="cuda", threads=1, progress=False)
        model.train(data)
        return model

    data = customers(400)
    with simulated("cuda") as device:
        device.most_bytes = 20_000
        with pytest.raises(colonnade.TrainingError, match=r"memory of cuda ran out.*halve trainer") as raised:
            train(batch_size=200)
        assert isinstance(raised.value, torch.OutOfMemoryError)
        model = train(batch_size=50, gradient_accumulation_steps=4)
        with pytest.raises(colonnade.ColonnadeError, match="lower --batch_size"):
            model.predict(data, batch_size=400)
        answers = model.predict(data, batch_size=50)
        device.most_bytes = None
        assert_same(answers, train(batch_size=200).predict(data))


@pytest.mark.slow
def test_a_frozen_pretrained_encoder_predicts_on_the_gpu():
    encoder = {"type": "auto_transformer", "pretrained_model_name_or_path": tiny("bert")}
    whole, data = config({"job": {"type": "text", "encoder": encoder}}, epochs=1), customers(40)
    with simulated("cuda"):
        (model := colonnade.Model(whole, threads=1, progress=False)).train(data)
        model.predict(data)
        assert model.network.device.type == "cuda"


def test_no_batch_size_moves_a_model_from_under_its_single_rows():
    whole, data = config(combiner={"type": "transformer"}, epochs=1), customers(40)
    with simulated("cuda"):
        (model := colonnade.Model(whole, threads=1, progress=False)).train(data)
        before = model.predict_one(row := rows_of(data)[0])
        model.predict(data, batch_size=10**6)
        assert model.predict_one(row) == before


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_workers_that_cannot_each_have_a_gpu_take_the_cpu(device, notices):
    with simulated(device):
        assert colonnade.Trainer(workers=2).runtime.device.type == "cpu"
        colonnade.Model(config(), workers=2)
        with pytest.raises(colonnade.ConfigError, match="or the device cpu"):
            colonnade.Model(config(), workers=2, device=device)
    assert sum("can't each have a GPU" in each for each in notices()) == 2


def test_weights_of_two_dtypes_never_meet_in_one_fused_step():
    with simulated("cuda"):
        weights = [
            nn.Parameter(torch.ones(2, dtype=each, device="cuda")) for each in (torch.float32, torch.bfloat16)
        ]
        optimizer = DirectAdamW(weights, lr=0.25, weight_decay=0, fused=True)
        for _ in range(2):
            for weight in weights:
                weight.grad = torch.ones_like(weight)
            optimizer.step()
        assert [each.tolist() for each in weights] == [pytest.approx([0.5, 0.5], abs=0.01)] * 2
