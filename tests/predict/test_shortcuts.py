"""The quick ways of a tabular network give what the general way gives."""

import logging
import threading

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import assert_same, customers, rows_of, trained

from colonnade import Model
from colonnade.predict import batch_sizes, row_cache, single_row
from colonnade.system import group

CELLS = {
    "age": [30, 30.5, -0.0, 1e300, 2**70, float("nan"), float("inf"), None, "30", "abc", True, np.float32(3)],
    "income": [30_000, 22026.47, 0, -1e18, None, "1,234.5"],
    "job": ["clerk", "nurse", " Clerk", "astronaut", "", None, 1, True, 1.0, ["clerk"]],
    "owner": ["yes", "no", 1, 0, True, False, "TRUE", "maybe", None],
    "since": ["2020-03-01", "2021-12-31", "soon", None, 20200301],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("shortcuts") / "model"
    trained(customers()).save(path)
    return path


def test_a_row_gets_the_same_answer_and_notices_by_the_shortcut(folder, monkeypatch, caplog):
    random = np.random.default_rng(0)
    rows = [
        {name: own[random.integers(len(own) if random.random() < 0.3 else 2)] for name, own in CELLS.items()}
        for _ in range(400)
    ]
    general, record_batch = [], single_row.record_batch
    monkeypatch.setattr(single_row, "record_batch", lambda *given: general.append(1) or record_batch(*given))

    def answers():
        caplog.clear()
        general.clear()
        with caplog.at_level(logging.WARNING):
            model = Model.load(folder)
            return [model.predict_one(row) for row in rows], caplog.messages, len(general)

    *quick, passes = answers()
    monkeypatch.setattr(row_cache.RowCache, "encode", lambda self, row: None)
    assert [*quick, len(rows)] == list(answers())
    assert passes < 0.7 * len(rows) and quick[1]


def test_what_is_remembered_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(row_cache, "MAX_CELLS", 10)
    model = Model.load(folder)
    for row in rows_of(customers(50)):
        model.predict_one(row)
    [single] = model._single_rows.values()
    assert sum(map(len, single.cache.known.values())) == 10


def test_batches_that_run_at_once_come_out_in_order_and_leave_no_thread(folder, monkeypatch):
    monkeypatch.setattr(group, "available_cores", lambda: 4)
    monkeypatch.setattr(batch_sizes, "READ_ROWS", 7)
    data, names = pa.table(customers(503)), set()
    model, before = Model.load(folder), set(threading.enumerate())
    model.network.register_forward_hook(lambda *_: names.add(threading.current_thread().name))
    table = model.predict(data, keep="id", batch_size=7)
    assert len(names) > 1 and set(threading.enumerate()) <= before
    assert_same(table, Model.load(folder, threads=1).predict(data, keep="id"))

    model.network.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.predict(data, batch_size=7)
    assert set(threading.enumerate()) <= before


def test_one_row_runs_on_one_thread_and_leaves_the_callers_setting(folder):
    model, seen, before = Model.load(folder), [], torch.get_num_threads()
    model.network.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
    torch.set_num_threads(3)
    try:
        model.predict_one(rows_of(customers(1))[0])
        assert (seen, torch.get_num_threads()) == ([1], 3)
    finally:
        torch.set_num_threads(before)


def test_a_prediction_on_several_cores_keeps_its_pieces_under_resume(folder, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(group, "available_cores", lambda: 4)
    monkeypatch.setattr(batch_sizes, "READ_ROWS", 10)
    model, calls = Model.load(folder), []
    hook = model.network.register_forward_hook(lambda *_: calls.append(1 / (3 - len(calls))))
    settings = {"output": tmp_path / "out.csv", "batch_size": 10, "resume": True}
    with pytest.raises(ZeroDivisionError):
        model.predict(customers(50), **settings)
    hook.remove()
    with caplog.at_level(logging.INFO):
        assert model.predict(customers(50), **settings) == 50
    assert "30 rows were taken from a run that was stopped" in caplog.text
