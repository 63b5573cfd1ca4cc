"""`explain`, on data with a known rule."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from features.types.media.tiny import tiny
from helpers import INPUTS, column, config, customers, rows_of, trained
from report.samples import as_csv

import colonnade
from colonnade import ConfigError, DataError, registry
from colonnade.config.load import resolve
from colonnade.explain import shapley
from colonnade.features.synthesize import synthesize

TEST = customers(300, seed=1)
RULE, NOISE = {"age", "job", "owner"}, {"income", "since"}
QUICK = {"batch_size": 64, "learning_rate": 0.03}


@pytest.fixture(scope="module")
def model():
    return trained(customers(800), epochs=6, **QUICK)


def parts(table, output):
    names = [name for name in table.column_names if name.startswith(f"{output}_attribution_")]
    return np.column_stack([column(table, name) for name in names])


def assert_adds_up(table, output, predicted):
    np.testing.assert_allclose(column(table, f"{output}_value"), predicted, rtol=1e-5, atol=1e-5)
    total = column(table, f"{output}_baseline") + parts(table, output).sum(axis=1)
    np.testing.assert_allclose(total, column(table, f"{output}_value"), rtol=1e-12, atol=1e-12)


def test_the_real_columns_rank_above_the_noise(model):
    found = model.explain(TEST)
    assert [own["metric"] for own in found.values()] == ["roc_auc", "root_mean_squared_error", "accuracy"]
    scores, table = model.evaluate(TEST), model.explain(TEST, per_row=True, max_rows=60)
    for output, own in found.items():
        columns = own["columns"]
        assert own["value"] == pytest.approx(scores[output][own["metric"]]) and own["rows"] == 300
        assert set(list(columns)[:3]) == RULE and columns["age"]["std"] > 0
        weakest = min(columns[name]["mean"] - columns[name]["std"] for name in RULE)
        assert weakest > max(columns[name]["mean"] + columns[name]["std"] for name in NOISE)
        size = dict(zip(INPUTS, np.abs(parts(table, output)).mean(axis=0), strict=True))
        assert min(size[name] for name in RULE) > max(size[name] for name in NOISE)


def test_the_sample_is_bounded_seeded_and_the_same_however_it_is_read(model, monkeypatch, tmp_path):
    first = model.explain(TEST, max_rows=50, metric="loss")
    assert (first["tier"]["rows"], first["tier"]["metric"]) == (50, "loss")
    assert model.explain(TEST, max_rows=50, metric="loss", random_seed=1) != first
    monkeypatch.setattr("colonnade.predict.batch_sizes.READ_ROWS", 37)
    assert model.explain(as_csv(TEST, tmp_path / "a.csv"), max_rows=50, metric="loss") == first


def test_attributions_add_up_from_the_typical_row(model):
    table, predicted = model.explain(TEST, per_row=True, max_rows=40), model.predict(TEST).slice(0, 40)
    assert_adds_up(table, "churn", column(predicted, "churn_probabilities_Yes"))
    assert_adds_up(table, "spend", column(predicted, "spend_predictions"))
    assert_adds_up(table, "tier", column(predicted, "tier_probability"))
    assert table["tier_label"].to_pylist() == predicted["tier_predictions"].to_pylist()
    frame = pd.DataFrame(customers(800))
    typical = {name: frame[name].median() for name in ("age", "income")} | {"since": None}
    typical |= {name: frame[name].mode()[0] for name in ("job", "owner")}
    assert column(table, "spend_baseline") == pytest.approx(model.predict_one(typical)["spend_predictions"])


def test_few_players_get_their_exact_shapley_values_and_many_get_close(model):
    row = rows_of(TEST)[0] | {"age": 75, "job": "smith", "owner": "yes"}
    start = row | {"age": 20, "job": "clerk", "owner": "no", "income": 9e3}
    for changed, close in ((["age", "job", "owner", "income"], 1e-5), (list(INPUTS), 0.03)):
        start |= {"since": "2020-02-02"} if "since" in changed else {}
        orders, expected = list(permutations(changed)), dict.fromkeys(INPUTS, 0.0)
        steps = [
            start | {name: row[name] for name in own[:at]} for own in orders for at in range(len(own) + 1)
        ]
        gains = np.diff(column(model.predict(steps), "tier_probabilities_top").reshape(len(orders), -1))
        for name, gain in zip(np.ravel(orders), gains.ravel(), strict=True):
            expected[name] += gain / len(orders)
        baseline = {name: start[name] for name in INPUTS}
        found = model.explain([row], per_row=True, label="top", baseline=baseline, orders=24)
        assert parts(found, "tier")[0] == pytest.approx(list(expected.values()), abs=close)


def test_a_row_has_one_explanation(model, monkeypatch, tmp_path):
    frame = pd.DataFrame(TEST).head(70).set_index("id")
    whole = model.explain(frame, per_row=True)
    monkeypatch.setattr(shapley, "PASS_ROWS", 23)
    for rows in (frame.iloc[[66]], frame.iloc[8::-1]):
        pd.testing.assert_frame_equal(model.explain(rows, per_row=True), whole.loc[rows.index], atol=1e-4)
    assert model.explain(TEST, output=tmp_path / "a.parquet", keep="id", max_rows=3) == 3
    written = pq.read_table(tmp_path / "a.parquet").to_pandas().set_index("id")
    pd.testing.assert_frame_equal(written, whole[:3], atol=1e-4)
    for given in (frame.reset_index(), pa.table(TEST), TEST):
        assert (
            list(map(str, model.explain(given, per_row=True, keep="id", max_rows=2)["id"])) == TEST["id"][:2]
        )


def test_the_word_that_decides_gets_the_credit():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(list("abcdefgh"), 4)) for _ in range(400)]
    texts = [text.replace(" ", " Refund ", 1) if at % 2 else text for at, text in enumerate(texts)]
    data = {"note": texts, "noise": random.normal(size=400), "angry": [at % 2 for at in range(400)]}
    model = trained(data, {"note": "text", "noise": "number"}, {"angry": "binary"}, epochs=4, **QUICK)
    rows = {"note": ["a, b REFUND c d e", None, "a"], "noise": [0.5, 1.0, None]}
    table = model.explain(rows, per_row=True)
    assert table["note_tokens"].to_pylist() == [["a", ",", "b", "refund", "c", "d", "e"], [], ["a"]]
    credits = table["angry_token_attributions_note"].to_pylist()
    assert np.argmax(credits[0]) == 3 and credits[0][3] > 0.3
    assert list(map(sum, credits)) == pytest.approx(column(table, "angry_attribution_note"))
    assert_adds_up(table, "angry", column(model.predict(rows), "angry_probabilities_1"))


@pytest.mark.slow
def test_every_input_type_and_output_type():
    types = ["number", "date", "category", "binary", "text", "set", "bag", "sequence", "vector", "timeseries"]
    inputs = {name: name for name in [*types, "image", "audio"]}
    inputs["bert"] = {"type": "text", "encoder": {"type": "auto_transformer"}}
    inputs["bert"]["encoder"]["pretrained_model_name_or_path"] = tiny("bert")
    inputs["again"] = {"type": "category", "column": "binary"}
    tags = {"type": "sequence", "source": "sequence", "decoder": {"type": "tagger"}}
    outputs = {"y": "number", "members": "set", "place": "vector", "tags": tags}
    data = pa.Table.from_batches(synthesize(resolve(config(inputs, outputs)), 30))
    model, few = trained(data, inputs, outputs, epochs=1), data.slice(0, 2)
    table, predicted = model.explain(few, per_row=True, orders=2), model.predict(few)
    assert_adds_up(table, "y", column(predicted, "y_predictions"))
    assert_adds_up(table, "place", column(predicted, "place_predictions").mean(axis=1))
    assert_adds_up(table, "members", column(predicted, "members_probabilities").max(axis=1))
    for name in ("text", "set", "bag", "sequence", "bert"):
        credits = table[f"y_token_attributions_{name}"].to_pylist()
        assert list(map(sum, credits)) == pytest.approx(column(table, f"y_attribution_{name}"))
    for name in ("date", "vector", "timeseries", "image", "audio", "bert"):
        assert column(table, f"y_attribution_{name}").any(), name
    found = model.explain(data, max_rows=12, metric="loss")
    assert found["y"]["columns"].keys() == inputs.keys() - {"again"}
    assert all(own["std"] > 0 for own in found["y"]["columns"].values())
    assert found["tags"]["columns"]["sequence"]["std"] > 0


def test_a_users_own_type_and_a_window():
    with registry.temporary_registrations():

        @colonnade.register_feature_type("length")
        class Length(colonnade.FeatureType):
            def encode(self, cells, notes):
                return np.array([[len(cell or "")] for cell in cells.to_pylist()], np.float32)

        window = {"type": "timeseries", "preprocessing": {"window_size": 3}}
        model = trained(customers(80), {"job": "length", "age": window}, {"spend": "number"}, epochs=1)
        table = model.explain(TEST, per_row=True, max_rows=5)
        assert_adds_up(table, "spend", column(model.predict(TEST), "spend_predictions")[:5])
        assert parts(table, "spend").all() and "spend_attribution_age" in table.column_names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "rocauc"}, "Did you mean 'roc_auc'"),
        ({"label": "top"}, "label is for each row's attributions"),
        ({"per_row": True, "metric": "loss"}, "metric is for importance"),
        ({"per_row": True, "label": "topp"}, "Did you mean 'top'"),
        ({"per_row": True, "baseline": {"job": "clrek"}}, "knows no label 'clrek' of 'job'. Did you mean"),
        ({"per_row": True, "baseline": {"agee": 1}}, "Did you mean 'age'"),
        ({"per_row": True, "baseline": {"age": "old"}}, "'old' can't be read as the number 'age'"),
        ({"per_row": True, "orders": 0}, "orders must be a whole number"),
        ({"max_rows": -1}, "max_rows must be a whole number"),
        ({"random_seed": "a"}, "random_seed must be a whole number"),
    ],
)
def test_wrong_arguments_are_named(model, arguments, message):
    with pytest.raises(ConfigError, match=message):
        model.explain(TEST, **arguments)


def test_importance_needs_answers_and_two_rows_and_attributions_need_neither(model):
    frame = pd.DataFrame(TEST)
    with pytest.raises(DataError, match=r"needs the true answers.*no column 'tier'"):
        model.explain(frame.drop(columns="tier"))
    with pytest.raises(DataError, match="two rows or more"):
        model.explain(frame[:1])
    assert len(model.explain(frame[list(INPUTS)][:0], per_row=True)) == 0


@pytest.mark.slow
def test_the_command(model, run, refused, tmp_path):
    model.save("model")
    given = [
        "explain",
        "--model_path",
        "model",
        "--dataset",
        as_csv(TEST, tmp_path / "a.csv"),
        "--max_rows",
        20,
    ]
    printed = run(*given, "--output_directory", "out").out
    assert json.loads((tmp_path / "out/importance.json").read_text()) == model.explain(TEST, max_rows=20)
    assert "churn: roc_auc is" in printed
    done = run(*given, "--output", "why.csv", "--keep", "id", "--baseline", "age=30", "--label", "No")
    assert "The baseline row has age = '30'" in done.err
    assert pd.read_csv("why.csv")["churn_label"].tolist() == ["No"] * 20
    assert "is the input file" in refused(*given, "--output", "a.csv")
    assert "Say where the result goes" in refused(*given, "--per_row")


@pytest.mark.parametrize("count", [10, 64])
def test_a_total_keeps_its_place_among_the_attributions_and_gets_nulls(tmp_path, count):
    inputs, rows = {"age": "number", "income": "number"}, customers(count)
    table = {name: [*rows[name], round(sum(rows[name]), 2)] for name in inputs}
    path = as_csv({"id": [*rows["id"], "Total"]} | table, tmp_path / "rows.csv")
    found = trained(customers(), inputs, {"spend": "number"}).explain(path, per_row=True, keep="id")
    assert found["id"].to_pylist() == [*rows["id"], "Total"]
    assert found["spend_value"].is_null().to_pylist() == [False] * count + [True]
