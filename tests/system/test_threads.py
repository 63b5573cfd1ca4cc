"""Each thread gets the model that it would get alone."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from engine.tasks import AtStep, Regression, fitted, loader
from helpers import SMALL, customers, same_weights, trained

import colonnade
from colonnade import Callback, registry
from colonnade.config.search.variants import silenced
from colonnade.engine import turns
from colonnade.engine.runtime import Runtime

PATIENCE = 120  # Seconds. Only a deadlock takes them.
ROWS = customers(120)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(3) as pool:
        yield pool


def model(seed=1, callbacks=()):
    run = {"random_seed": seed, "callbacks": callbacks}
    return trained(ROWS, combiner=SMALL | {"dropout": 0.3}, batch_size=16, run=run)


class Noisy(Regression):
    """Draws from all three generators, and notes the settings that its steps ran under."""

    def __init__(self):
        super().__init__(dropout=0.3)
        self.settings = set()

    def training_step(self, batch, batch_idx):
        self.settings.add((torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()))
        return self.loss(batch) * (random.random() + np.random.rand())


class Meet(Callback):
    """Waits for the other thread after each of the first steps, so that the two fits surely overlap."""

    def __init__(self):
        self.barrier = threading.Barrier(2)

    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        torch.rand(1)
        if trainer.global_step <= 3:
            self.barrier.wait(PATIENCE)


class Alone(Meet):
    def __init__(self):
        self.barrier = threading.Barrier(1)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(turns, "BLOCKED_SECONDS", 0.1)


def test_models_that_train_at_once_are_those_that_train_alone(pool):
    alone = {seed: model(seed) for seed in (1, 2)}
    before = torch.get_rng_state()
    for seed, own in zip((1, 1, 2), pool.map(model, (1, 1, 2)), strict=True):
        assert same_weights(own, alone[seed])
    assert not same_weights(alone[1], alone[2]) and torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("seed", [1, None])
def test_fits_keep_their_own_random_streams_and_settings(pool, seed):
    def fit(task, callback, settings):
        return fitted(task, loader(shuffle=True), max_epochs=4, seed=seed, callbacks=callback, **settings)

    usual, meet, tasks = torch.get_num_threads(), Meet(), [Noisy(), Noisy()]
    settings = [{"threads": usual + 1, "deterministic": True}, {}]
    expected = [fit(Noisy(), Alone(), own) for own in settings]
    assert all(map(torch.equal, pool.map(fit, tasks, [meet, meet], settings), expected))
    assert [task.settings for task in tasks] == [{(usual + 1, True)}, {(usual, False)}]
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_new_thread_does_not_take_the_thread_count_of_another_threads_call(pool):
    def count():
        with Runtime.choose("cpu").applied():
            return torch.get_num_threads()

    usual = torch.get_num_threads()
    with Runtime.choose("cpu", usual + 1).applied():
        assert pool.submit(count).result() == usual


@pytest.mark.parametrize("encoder", ["passthrough", "shaken"])
def test_loading_and_predicting_meanwhile_change_nothing(pool, tmp_path, encoder):
    with registry.temporary_registrations():

        @colonnade.register_encoder("shaken", "number")
        class Shaken(torch.nn.Module):
            def forward(self, x):
                return x + torch.rand_like(x)

        trained(ROWS, {"age": {"type": "number", "encoder": encoder}}).save(tmp_path)

        def use():
            other = colonnade.Model.load(tmp_path, progress=False)
            return len(other.predict(ROWS)), bool(other.predict_one({"age": 40}))

        used = []
        meanwhile = AtStep(3, lambda trainer: used.append(pool.submit(use).result(PATIENCE)))
        assert same_weights(model(callbacks=[meanwhile]), model()) and used == [(120, True)]


def test_a_built_in_model_predicts_while_another_thread_has_the_turn(pool):
    own = model()
    with Runtime.choose("cpu").session():
        assert len(pool.submit(own.predict, ROWS).result(PATIENCE)) == 120


def test_a_search_silences_only_its_own_thread(pool, caplog):
    hyperopt = {"parameters": {"trainer.epochs": {"space": "grid", "values": [1, 2]}}}
    config = model().config | {"hyperopt": hyperopt}
    with silenced():
        colonnade.Model(config)
        assert not caplog.text
        pool.submit(colonnade.Model, config).result()
    assert "Training doesn't search" in caplog.text
