"""A row has one answer, and every row has one."""

import json
import os
import threading
import weakref
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from helpers import INPUTS, LINEAR, assert_same, column, customers, rows_of, trained, untrained

from colonnade import ConfigError, DataError, Model, ModelError
from colonnade.predict import batch_sizes
from colonnade.predict.pipeline import Pipeline
from colonnade.tables.frames import open_frame
from colonnade.tables.options import ReadOptions

ODD = {
    "age": [None, "abc", "inf", "1e300", "-1e300", "30"],
    "income": [float("nan"), float("inf"), -1.0, 1e308, 0.0, None],
    "job": [None, "", "astronaut", "NA", "=1+1", "clerk"],
    "owner": ["maybe", None, "", "YES", "0", "no"],
    "since": ["never", None, "0001-01-01", "9999-12-31", "", "2020-02-30"],
}


def test_the_model_learns_every_output(model):
    statistics = model.evaluate(customers(300, seed=1))
    assert statistics["churn"]["roc_auc"] > 0.95
    assert statistics["spend"]["r2"] > 0.85
    assert statistics["tier"]["accuracy"] > 0.8


def test_odd_rows_get_finite_answers_in_place(model):
    table = model.predict(ODD | {"id": list("abcdef")}, keep="id", logits=True)
    assert table["id"].to_pylist() == list("abcdef")
    for name in ("churn_probabilities", "spend_predictions", "tier_probabilities", "tier_logits"):
        assert np.isfinite(column(table, name)).all()
    assert_same(
        pa.Table.from_pylist([model.predict_one(row) for row in rows_of(ODD)]).cast(
            model.predict(ODD).schema
        ),
        model.predict(ODD),
    )


def test_drop_row_applies_to_training_only():
    data = customers(60) | {"age": [None] * 10 + list(range(50))}
    age = {"type": "number", "preprocessing": {"missing_value_strategy": "drop_row"}}
    model = trained(data, {"age": age})
    assert model.statistics["rows"]["training"] == 50
    assert any("10 of 60" in notice for notice in model.statistics["notices"])
    assert len(model.predict(data)) == 60


@pytest.mark.parametrize("batch_size", [1, 7, 64, 10_000])
def test_batch_size_changes_no_answer(model, batch_size):
    data = customers(101, seed=2)
    assert_same(model.predict(data, batch_size=batch_size), model.predict(data))


def test_neighbours_and_order_change_no_answer(model):
    table = pa.table(customers(50, seed=3))
    order = np.random.default_rng(0).permutation(50)[:20]
    assert_same(model.predict(table.take(order)), model.predict(table).take(order))


def test_the_order_of_columns_and_further_ones_change_no_answer(model):
    data = customers(20, seed=3)
    others = {"age_2": data["income"]} | dict(reversed(data.items()))
    assert_same(model.predict(others), model.predict({name: data[name] for name in INPUTS}))


def test_predict_one_gives_the_plain_values_of_predict(model):
    data = customers(5, seed=4)
    table = model.predict(data, logits=True)
    alone = [model.predict_one(row, logits=True) for row in rows_of(data)]
    assert_same(pa.Table.from_pylist(json.loads(json.dumps(alone)), table.schema), table)


def test_predict_one_from_many_threads(model):
    rows = rows_of(customers(40, seed=5))
    expected, found = [model.predict_one(row) for row in rows], {}

    def work(number):
        found[number] = [model.predict_one(row) for row in rows]

    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == dict.fromkeys(range(3), expected)


def test_predict_one_names_a_missing_column(model):
    row = rows_of(customers(1))[0]
    row["incom"] = row.pop("income")
    with pytest.raises(DataError, match=r"no column 'income'.*Did you mean 'incom'.*give None"):
        model.predict_one(row)
    with pytest.raises(DataError, match="takes a dict"):
        model.predict_one([1, 2])


def test_a_table_comes_back_in_its_own_kind(model):
    data = customers(6)
    frame = pd.DataFrame(data, index=pd.Index(list("fedcba"), name="key"))
    result = model.predict(frame, keep=["id"])
    assert result.index.equals(frame.index) and result["id"].tolist() == data["id"]
    assert isinstance(model.predict(pl.DataFrame(data)), pl.DataFrame)
    assert isinstance(model.predict(rows_of(data)), pa.Table)


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
def test_kept_cells_stay_as_written(model, tmp_path, ending):
    source, output = tmp_path / "in.csv", tmp_path / f"out.{ending}"
    source.write_text("id,age,income,job,owner,since\n007,1.50,1e3,clerk,yes,2020-01-01\n")
    assert model.predict(source, output=output, keep=["id", "age", "income"]) == 1
    if ending == "csv":
        found = pd.read_csv(output, dtype=str).iloc[0].to_dict()
    else:
        found = json.loads(output.read_text()) if ending == "jsonl" else pq.read_table(output).to_pylist()[0]
    assert [found[name] for name in ("id", "age", "income")] == ["007", "1.50", "1e3"]
    assert found["churn_predictions"] in ("Yes", "No")


def test_no_rows_give_the_schema(model, tmp_path):
    empty = pa.table(customers(3)).slice(0, 0)
    assert model.predict(empty, output=tmp_path / "out.parquet") == 0
    assert pq.read_table(tmp_path / "out.parquet").schema.names == model.predict(customers(3)).schema.names


def test_output_columns(model):
    row = model.predict_one(rows_of(customers(1))[0])
    assert [name for name in row if name.startswith("churn")] == [
        f"churn_{suffix}"
        for suffix in ("predictions", "probability", "probabilities", "probabilities_No", "probabilities_Yes")
    ]
    assert row["tier_probabilities"] == [
        row[f"tier_probabilities_{label}"] for label in model.classes("tier")
    ]
    assert row["tier_probability"] == row[f"tier_probabilities_{row['tier_predictions']}"]
    assert sum(row["tier_probabilities"]) == pytest.approx(1)


def test_any_name_works_and_outputs_never_mix(tmp_path):
    data = customers(200)
    names = {"a.b": "age", "../a/b": "job", "type": "owner", "训练": "since"}
    data |= {new: data[old] for new, old in names.items()} | {
        "price": data["spend"],
        "price_band": data["tier"],
    }
    inputs = dict(zip(names, ["number", "category", "binary", "date"], strict=True))
    outputs = {"price": "number", "price_band": "category"}
    trained(data, inputs, outputs, epochs=6, run={"output_directory": tmp_path / "deep" / "run"})
    assert [path.name for path in tmp_path.rglob("*") if path.is_dir()] == ["deep", "run", "model"]
    table = Model.load(tmp_path / "deep" / "run").predict(data)
    assert np.corrcoef(column(table, "price_predictions"), data["spend"])[0, 1] > 0.7
    assert set(table["price_band_predictions"].to_pylist()) <= set(data["tier"])


def test_outputs_whose_columns_would_clash_are_refused():
    data = {"x": list(range(30)), "y": ["predictions", "b"] * 15, "y_probabilities": list(range(30))}
    with pytest.raises(ConfigError, match="would both write the column 'y_probabilities_predictions'"):
        trained(data, {"x": "number"}, {"y": "category", "y_probabilities": "number"}, LINEAR)


def test_streaming_reads_only_a_few_batches_ahead(model, tmp_path, monkeypatch):
    model = deepcopy(model)  # Once its network is taken, a model predicts through that.
    monkeypatch.setattr(batch_sizes, "READ_ROWS", 10)
    source, read, leads = open_frame(customers(500), ReadOptions()), [0], []
    batches = source.batches

    def counted(*arguments, **settings):
        for batch in batches(*arguments, **settings):
            read[0] += settings["rows"] == 10
            yield batch

    source.batches = counted
    with model.network.combiner.register_forward_hook(lambda *_: leads.append(read[0] - len(leads))):
        model.predict(source, output=tmp_path / "out.parquet", batch_size=10)
    assert len(leads) == 50 and max(leads) <= 4


@pytest.mark.parametrize("call", ["predict", "evaluate", "collect_activations"])
def test_only_a_few_batches_are_held_at_once(model, tmp_path, monkeypatch, call):
    monkeypatch.setattr(batch_sizes, "READ_ROWS", 10)
    monkeypatch.setattr("colonnade.tables.write._GROUP_ROWS", 20)
    source, output = tmp_path / "in.parquet", tmp_path / "out.csv"
    pq.write_table(pa.table(customers(800)), source)
    decode, made, held = Pipeline.decode, [], []

    def watched(step, rows):
        decoded = decode(step, rows)
        arrays = [getattr(each, "logits", each) for each in rows.answers.values()]
        made.append([weakref.ref(each) for each in (rows, decoded, *arrays)])
        held.append(sum(any(each() is not None for each in batch) for batch in made))
        return decoded

    monkeypatch.setattr(Pipeline, "decode", watched)
    arguments = {
        "predict": {"output": output},
        "evaluate": {"predictions": output},
        "collect_activations": {"output": output, "layers": "last_hidden"},
    }
    getattr(model, call)(source, batch_size=10, **arguments[call])
    assert len(held) == 80 and max(held) <= 12


@pytest.mark.slow
def test_nothing_is_written_beside_the_input(tmp_path, monkeypatch):
    folder, run = tmp_path / "data", tmp_path / "run"
    folder.mkdir()
    monkeypatch.chdir(folder)
    table = pa.table(customers(40))
    pyarrow.csv.write_csv(table, "in.csv")
    pq.write_table(table, "in.parquet")
    Path("in.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    os.utime(folder, (0, 0))  # So that a file which comes and goes shows too.
    for path in before:
        model = trained(path, epochs=1, run={"output_directory": run / path.name, "report": False})
        model.predict(path, output=run / "out.csv")
        model.evaluate(path)
        model.collect_activations(path, "last_hidden")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert folder.stat().st_mtime == 0


def test_a_failure_leaves_the_old_output_and_the_mode(model, tmp_path):
    model = deepcopy(model)  # Once its network is taken, a model predicts through that.
    output, data = tmp_path / "out.csv", customers(30)
    output.write_text("old")
    assert model.network is not None
    before = model.evaluate(data)

    def fail(*_):
        raise RuntimeError("broken")

    model.network.combiner.train()
    try:
        with model.network.combiner.register_forward_hook(fail):
            for call in (lambda: model.predict(data, output=output), lambda: model.evaluate(data)):
                with pytest.raises(RuntimeError, match="broken"):
                    call()
        assert model.network.combiner.training and not model.network.encoders.training
    finally:
        model.network.eval()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert json.dumps(model.evaluate(data)) == json.dumps(before)


def test_the_input_is_never_overwritten(model, tmp_path):
    path = tmp_path / "in.csv"
    pyarrow.csv.write_csv(pa.table(customers(5)), path)
    before = path.read_bytes()
    with pytest.raises(DataError, match="input"):
        model.predict(path, output=path)
    assert path.read_bytes() == before


def test_an_untrained_model_says_so():
    with pytest.raises(ModelError, match="isn't trained"):
        untrained().predict(customers(1))
