"""A declared model gives the same answers on 1, 2 and 3 workers."""

import json
import logging
import os
import threading

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from engine.distributed.parts import CUSTOM, register
from engine.tasks import AtStep
from helpers import (
    INPUTS,
    LINEAR,
    OUTPUTS,
    assert_close,
    assert_same,
    config,
    customers,
    same_weights,
    trained,
)

import colonnade
from colonnade.predict import batch_sizes
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions
from colonnade.tables.read.columnar import ParquetSource
from colonnade.testing import temporary_registrations

slow = pytest.mark.slow

DATA = customers(211)
DATA["age"][100], DATA["job"][150], DATA["churn"][7] = None, None, None
DATA["weight"] = [1.0 + row % 3 for row in range(211)]
DATA["note"] = [
    f"{tier} {'very ' * (row % 4)}{job}"
    for row, (tier, job) in enumerate(zip(DATA["tier"], DATA["job"], strict=True))
]
TABLE = pa.table(DATA)
# Each member trains on 190 rows, so an epoch's last batch has one, and the other ranks none.
STEPS = {
    "optimizer": "sgd",
    "learning_rate": 0.05,
    "batch_size": 21,
    "eval_batch_size": 4,
    "weight_column": "weight",
}
MIXED = INPUTS | {
    "age": {"type": "number", "preprocessing": {"normalization": "zscore"}},
    "note": {"type": "text", "encoder": {"dropout": 0}},
}


def on(workers, *arguments, **settings):
    return colonnade.Model(
        config(*arguments, **settings), device="cpu", workers=workers, threads=1, progress=False
    )


def no_process_is_left():
    return not [each for each in psutil.Process().children() if "colonnade" in " ".join(each.cmdline())]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    pq.write_table(TABLE, folder / "rows.parquet", row_group_size=30)
    trained(folder / "rows.parquet", MIXED, **STEPS, run={"output_directory": folder})
    return folder


@slow
@pytest.mark.parametrize("workers", [2, 3])
def test_workers_reach_the_weights_and_statistics_of_one(folder, workers, tmp_path, caplog):
    model, expected = (
        on(workers, MIXED, **STEPS),
        json.loads((folder / "training_statistics.json").read_text()),
    )
    statistics = model.train(folder / "rows.parquet", output_directory=tmp_path)
    assert same_weights(model, colonnade.Model.load(folder), atol=1e-4)
    assert same_weights(model, colonnade.Model.load(tmp_path))
    for key in ("training", "validation", "final_validation", "rows", "notices", "best_epochs"):
        assert_close(statistics[key], expected[key], key)
    assert caplog.text.count("column 'age': 1 missing.") == 1
    assert no_process_is_left()


@slow
def test_a_split_accumulation_and_a_test_with_an_empty_shard():
    settings = STEPS | {"gradient_accumulation_steps": 2, "gradient_clipping": 0.5}
    models = [on(workers, INPUTS, OUTPUTS, LINEAR, **settings) for workers in (1, 2)]
    one, two = (model.experiment(TABLE.to_pandas()) for model in models)
    assert same_weights(*models, atol=1e-5)
    assert_close(one["test"], two["test"])


@slow
@pytest.mark.parametrize(
    ("workers", "rows", "name"), [(2, 211, "rows.csv"), (3, 211, "rows.parquet"), (3, 1, "rows.csv")]
)
def test_predictions_and_metrics_are_those_of_one(folder, workers, rows, name, tmp_path, caplog):
    table = TABLE.slice(0, rows).set_column(3, "job", pa.array((DATA["job"][:40] + ["new"] * 171)[:rows]))
    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=30)
    found = []
    for count in (1, workers):
        caplog.clear()
        model, output = colonnade.Model.load(folder, workers=count, progress=False), tmp_path / "out.parquet"
        # With max_batches a batch is read at a time, so even these few rows are shared.
        limit = {"max_batches": 12, "batch_size": 17} if name == "rows.csv" else {}
        statistics = model.evaluate(tmp_path / name, predictions=output, keep="id", **limit)
        found.append((pq.read_table(output), statistics, caplog.messages))
    assert found[1][0]["id"].to_pylist() == DATA["id"][: 204 if limit and rows > 1 else rows]
    assert_same(found[0][0], found[1][0])
    assert_close(found[0][1], found[1][1])
    assert found[0][2] == found[1][2]


@slow
def test_a_frame_keeps_its_index_and_activations_their_order(folder):
    rows = 2 * batch_sizes.READ_ROWS + 1
    frame = TABLE.take(np.arange(rows) % 211).to_pandas().set_axis(np.arange(rows)[::-1])
    one, two = (colonnade.Model.load(folder, workers=count, progress=False) for count in (1, 2))
    assert two.predict(frame, keep="id").equals(one.predict(frame, keep="id"))
    assert_same(*(each.collect_activations(folder / "rows.parquet", "last_hidden") for each in (one, two)))


@pytest.mark.parametrize("name", ["rows.parquet", "parts"])
def test_a_shard_of_parquet_reads_only_its_own_row_groups(tmp_path, monkeypatch, name):
    pq.write_table(TABLE, tmp_path / "rows.parquet", row_group_size=30)
    (tmp_path / "parts").mkdir()
    for start in range(0, 211, 60):
        pq.write_table(TABLE.slice(start, 60), tmp_path / f"parts/{start:03}.parquet", row_group_size=30)
    read, groups = ParquetSource.piece, []
    monkeypatch.setattr(
        ParquetSource, "piece", lambda own, names, index: groups.append(index) or read(own, names, index)
    )
    monkeypatch.setattr(ParquetSource, "chunks", None)
    batches = list(open_source(tmp_path / name, ReadOptions(keep_totals=True)).batches(["id"], shard=(1, 3)))
    rows = np.concatenate([batch.rows for batch in batches]).tolist()
    assert len(groups) == 3 and rows == [*range(30, 60), *range(120, 150), 210]
    assert [cell for batch in batches for cell in batch.data["id"].to_pylist()] == [
        DATA["id"][row] for row in rows
    ]


@slow
def test_a_run_resumes_on_another_number_of_workers(folder, tmp_path):
    data, run = folder / "rows.parquet", {"output_directory": tmp_path}
    interrupt = AtStep(3, lambda trainer: trainer.global_rank == 1 and os.kill(os.getpid(), 15))
    assert on(2, MIXED, **STEPS).train(data, callbacks=[interrupt], **run)["stopped"] == "interrupted"
    with pytest.raises(colonnade.TrainingError, match="another set of data"):
        on(1, MIXED, **STEPS).train(
            TABLE.set_column(1, "age", pa.array([30, *DATA["age"][1:]])), resume=True, **run
        )
    model = on(3, MIXED, **STEPS)
    assert model.train(data, resume=True, **run)["stopped"] == "completed"
    assert same_weights(model, colonnade.Model.load(folder), atol=1e-4)
    assert on(1, MIXED, **STEPS).train(data, resume=True, **run)["stopped"] == "completed"


@slow
@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("kill", colonnade.WorkerError, "Worker 1 was killed by SIGKILL"),
        ("raise", ZeroDivisionError, "a bug in"),
    ],
)
def test_a_workers_end_ends_the_run_which_then_resumes(tmp_path, how, error, message, caplog):
    settings = STEPS | {"steps_per_checkpoint": 2}
    with temporary_registrations():
        register(fatal_step=5, once=tmp_path / "died", how=how)
        with pytest.raises(error, match=message):
            on(3, *CUSTOM, **settings).train(TABLE, output_directory=tmp_path / "run")
        assert no_process_is_left()
        model = on(2, *CUSTOM, **settings)
        with caplog.at_level(logging.INFO, "colonnade"):
            model.train(TABLE, output_directory=tmp_path / "run", resume=True)
        assert "Resuming after step 4" in caplog.text
        alone = trained(TABLE, *CUSTOM, **settings)
        assert same_weights(model, alone, atol=1e-4)
        assert_close(model.evaluate(TABLE), alone.evaluate(TABLE))


@slow
def test_a_mistake_in_another_workers_share_is_named(tmp_path):
    table = TABLE.set_column(
        TABLE.column_names.index("weight"), "weight", pa.array([1.0] * 40 + [-1.0] + [1.0] * 170)
    )
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=30)
    with pytest.raises(colonnade.DataError, match="row 41, column 'weight'"):
        on(2, **STEPS).train(tmp_path / "rows.parquet")


def test_what_cant_be_sent_fails_before_any_process_starts(monkeypatch):
    monkeypatch.setattr("subprocess.Popen", None)
    callback = colonnade.Callback()
    callback.lock = threading.Lock()
    with pytest.raises(colonnade.WorkerError, match=r"can't be sent to the workers.*lock"):
        on(2).train(TABLE, callbacks=[callback])
    with pytest.raises(colonnade.DataError, match="no column 'job'"):
        on(2).train(TABLE.drop_columns("job"))


@pytest.mark.parametrize("workers", [0, -1, 1.5, "2", True])
def test_a_wrong_number_of_workers_is_refused(workers):
    with pytest.raises(colonnade.ConfigError, match="workers must be a whole number"):
        on(workers)
