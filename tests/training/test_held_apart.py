"""Validation by group and by time, and the warning where a default score would flatter."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import column, features
from PIL import Image

import colonnade
from colonnade.config.load import resolve
from colonnade.learners import sample
from colonnade.sklearn import Classifier, Regressor
from colonnade.tables.open import open_source
from colonnade.training.splitting import Tables, search_tables, split_tables
from colonnade.tune import hyperopt

QUIET = {"device": "cpu", "threads": 1, "progress": False}
TRAITS = {"a": "number", "b": "number", "c": "number"}


def repeated(customers=200, seed=0):
    """Ten rows of each customer, whose label is random. Its traits tell it apart from the others."""
    random = np.random.default_rng(seed)
    owners = random.permutation(np.repeat(np.arange(customers), 10))
    table = {name: random.normal(size=customers)[owners].round(3) for name in TRAITS}
    return table | {
        "customer": [f"C{each}" for each in owners],
        "y": random.integers(2, size=customers)[owners],
    }


def wandering(days, seed=0):
    """Five rows a day, whose level wanders off. Rows of one day give each other away."""
    random, level = np.random.default_rng(seed), np.random.default_rng(7).normal(0, 1, 1000).cumsum()
    day = random.permutation(np.repeat(days, 5))
    x = random.normal(size=len(day))
    return {
        "date": (np.datetime64("2022-01-01") + day).astype(str),
        "x": x,
        "y": level[day] + 2 * x + random.normal(0, 0.3, len(day)),
    }


def config(inputs=TRAITS, output="binary", **keys):
    return {"input_features": features(inputs), "output_features": features({"y": output})} | keys


def scored(statistics, metric="roc_auc"):
    own = statistics["final_validation"]["y"]
    return own[metric], own["overall_stats"]["confidence_intervals"][metric]


def read(source, name):
    return [cell for batch in source.batches([name]) for cell in batch.data.column(0).to_pylist()]


@pytest.mark.slow
def test_a_label_that_is_random_for_each_customer_scores_as_chance():
    model = colonnade.Model(target="y", **QUIET)
    statistics = model.train(repeated(), group="customer")
    value, (low, high) = scored(statistics)
    assert 0.38 < value < 0.6 and high - low > 0.1  # For 2,000 independent rows, it would be 0.05 wide.
    assert all(each["score"] < 0.62 for each in statistics["learners"]["y"])
    assert "customer" not in [each["name"] for each in model.config["input_features"]]
    assert model.evaluate(repeated(seed=1))["y"]["overall_stats"]["intervals_resample"] == "groups"
    assert len(model.predict({name: [0.0] for name in TRAITS})["y_predictions"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("combiner", ["ensemble", "concat"])
def test_a_network_alone_is_validated_on_unseen_groups(combiner):
    inputs = TRAITS | {"customer": "category"}
    statistics = colonnade.Model(config(inputs, combiner=combiner), **QUIET).experiment(
        repeated(400), group="customer"
    )
    assert scored(statistics)[0] < 0.7 and statistics["test"]["y"]["roc_auc"] < 0.7


@pytest.mark.slow
def test_the_network_sees_no_row_of_a_held_out_group_beyond_the_sample(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 800)
    statistics = colonnade.Model(config(TRAITS | {"customer": "category"}), **QUIET).train(
        repeated(), group="customer"
    )
    assert all(each["score"] < 0.65 for each in statistics["learners"]["y"])


@pytest.mark.parametrize("keys", [{"group": "customer"}, {"time": "a"}, {"group": "customer", "time": "day"}])
@pytest.mark.parametrize("split", [None, {"probabilities": [0.6, 0.2, 0.2]}])
def test_the_parts_share_no_group_and_follow_time(keys, split):
    source = open_source(repeated() | {"day": np.arange(2000) // 20})
    own = resolve(config(preprocessing=keys | {"split": split}))
    tables, searched = (
        split_tables(Tables(source), own, 1, False, True),
        search_tables(Tables(source), own, 1),
    )
    for parts in (
        [tables.training, tables.validation, tables.test],
        [searched.training, searched.validation],
    ):
        if "group" in keys:
            groups = [set(read(each, "customer")) for each in parts]
            assert all(groups) and sum(map(len, groups)) == len(set.union(*groups))
        if "time" in keys:
            ends = [pick(read(each, keys["time"])) for each in parts for pick in (min, max)]
            assert ends == sorted(ends) and ends[1] < ends[2]


@pytest.mark.slow
def test_the_score_under_time_is_that_of_the_months_that_follow():
    random = np.random.default_rng(0)

    def months(first, last):
        day = random.integers(30 * first, 30 * last, 250 * (last - first))
        x = random.normal(size=(2, len(day)))
        y = (
            np.cos(day / 400) * 3 * x[0]
            + np.sin(day / 400) * 3 * x[1]
            + day / 50
            + random.normal(0, 0.5, len(day))
        )
        return {"date": (np.datetime64("2022-01-01") + day).astype(str), "a": x[0], "b": x[1], "y": y}

    past, future, metric = months(0, 20), months(20, 24), "root_mean_squared_error"
    model, usual = (colonnade.Model(target="y", **QUIET) for _ in range(2))
    promised, flattering = (
        scored(*each)[0] for each in ((model.train(past, time="date"), metric), (usual.train(past), metric))
    )
    true = model.evaluate(future)["y"][metric]
    assert abs(promised - true) < 0.2 * true and abs(promised - true) < abs(flattering - true)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {},
        pytest.param({"combiner": "concat"}, marks=pytest.mark.slow),
        pytest.param({"combiner": "ensemble"}, marks=pytest.mark.slow),
    ],
)
def test_the_model_learns_what_only_the_newest_rows_show(keys, tmp_path):
    day = np.random.default_rng(0).permutation(1000)
    kind = np.where((day > 850) & (day % 2 == 0), "novel", np.where(day % 3 == 0, "u", "v"))
    table = {"day": day, "kind": kind, "y": np.char.upper(kind)}
    model = colonnade.Model(config({"kind": "category"}, "category", **keys), **QUIET)
    statistics = model.train(table, time="day", output_directory=tmp_path)
    assert statistics["rows"] == statistics["rows"] | {"training": 800, "validation": 200, "final": 1000}
    assert scored(statistics, "accuracy")[0] < 0.7 and statistics["stopped"] in ("completed", "early_stop")
    assert colonnade.Model.load(tmp_path).predict_one({"kind": "novel"})["y_predictions"] == "NOVEL"
    assert model.train(table, time="day", output_directory=tmp_path, resume=True)["rows"]["final"] == 1000


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%Y", "%Y%m%d", "%Y-%m-%d %H:%M"])
def test_dates_are_in_order_however_they_are_written(form):
    days = [(datetime.date(2023, 12, 1) + datetime.timedelta(each)).strftime(form) for each in range(100)]
    source = open_source({"day": days[::-1], "x": range(100), "y": [0, 1] * 50})
    own = resolve(config({"x": "number"}, preprocessing={"time": "day"}))
    assert read(split_tables(Tables(source), own, 1, True, False).validation, "day") == days[:79:-1]


def test_the_latest_rows_that_have_a_target_validate():
    day = np.arange(200)
    source = open_source({"day": day, "y": [None if each >= 100 else each % 2 for each in day]})
    own = resolve(config({"day": "number"}, preprocessing={"time": "day"}))
    assert min(read(split_tables(Tables(source), own, 1, True, False).validation, "day")) == 80


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"group": "few"}, "'few' has 3 groups .* fewer than the 5 folds"),
        ({"group": "y"}, "is an output"),
        ({"group": "custmer"}, "custmer.*customer"),
        ({"group": ["a", "b"]}, "one column"),
        ({"time": "customer"}, "row 1, column 'customer': --time needs a date or a number"),
        ({"time": "gap"}, "row 4, column 'gap'"),
        ({"time": "same"}, "too few different times"),
    ],
)
def test_a_column_that_cant_part_the_rows_is_refused(roles, message):
    table = repeated(10) | {"few": np.arange(100) % 3, "same": ["2024-01-01"] * 100}
    table["gap"] = ["2024-01-01", "2024-01-02", "2024-01-03", None] * 25
    with pytest.raises(colonnade.ColonnadeError, match=message):
        colonnade.Model(config(), **QUIET).train(table, **roles)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "flag"),
    [
        (repeated(40) | {"d": np.random.default_rng(1).normal(size=400)}, "--group customer"),
        (repeated(400), "--group customer"),
        (wandering(np.arange(400)), "--time date"),
    ],
)
def test_a_flattering_score_comes_with_the_other_one_and_the_flag(table, flag, tmp_path, notices):
    colonnade.Model(target="y", **QUIET).train(table, output_directory=tmp_path)
    [found] = json.loads((tmp_path / "training_statistics.json").read_text())["flattery"]
    page = (tmp_path / "report.html").read_text()
    assert flag in page and any(flag in each for each in notices())
    assert all(f"{found[key]:.4f}" in page for key in ("on_random_rows", "held_apart"))


@pytest.mark.slow
def test_a_few_groups_of_very_unlike_size_are_enough_to_show_that_a_score_flatters():
    random, firm = np.random.default_rng(0), np.arange(240) % 12
    size = np.exp(random.normal(size=12) * 1.5)[firm]
    table = {"firm": [f"f{each}" for each in firm], "x": random.normal(size=240)}
    table["y"] = size * random.normal(100, 8, 240)
    [found] = colonnade.Model(target="y", **QUIET).train(table)["flattery"]
    assert found["column"] == "firm" and found["held_apart"] > 3 * found["on_random_rows"]


@pytest.mark.slow
def test_repeated_customers_and_dates_that_change_nothing_get_no_warning():
    table = repeated() | {"date": wandering(np.arange(400))["date"]}
    table["y"] = table["a"] + np.random.default_rng(1).normal(size=2000) > 0
    assert colonnade.Model(target="y", **QUIET).train(table)["flattery"] == []


@pytest.mark.slow
def test_a_search_compares_its_trials_on_unseen_groups(tmp_path):
    found = hyperopt(
        config(preset="fast"), repeated(), group="customer", output_directory=tmp_path, num_samples=2, **QUIET
    )
    assert all(each["metric_score"] > 0.6 for each in found["hyperopt_results"])  # A loss: chance has 0.69.
    assert colonnade.Model.load(tmp_path).config["preprocessing"]["group"] == "customer"


@pytest.mark.slow
def test_the_scikit_learn_wrappers_take_groups_and_times():
    table = repeated()
    y, frame = table.pop("y"), pa.table(table).to_pandas()
    for fitted in (
        Classifier(group="customer").fit(frame, y),
        Classifier().fit(frame[list(TRAITS)], y, groups=table["customer"]),
    ):
        seen = frame if fitted.group else frame[list(TRAITS)]
        assert fitted.model_.config["preprocessing"]["group"] and len(fitted.predict(seen)) == 2000
    days = wandering(np.arange(60))
    y = days.pop("y")
    assert (
        Regressor(time="date").fit(pa.table(days).to_pandas(), y).model_.config["preprocessing"]["time"]
        == "date"
    )


@pytest.mark.slow
def test_two_workers_give_the_model_of_one():
    table, own = repeated(60) | {"day": np.arange(600)}, config(trainer={"epochs": 2})
    models = [colonnade.Model(own, workers=workers, **QUIET) for workers in (1, 2)]
    for model in models:
        model.train(table, group="customer", time="day")
    np.testing.assert_allclose(
        *(column(each.predict(table), "y_probabilities") for each in models), atol=2e-3
    )


@pytest.mark.parametrize("role", ["validation_set", "test_set"])
def test_a_held_out_file_in_the_training_folder_is_refused(tmp_path, role):
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("x,y\n" + "".join(f"{at % 7}.5,{at % 5}.5\n" for at in range(30)))
    with pytest.raises(colonnade.DataError, match=r"test\.csv is in the .* also in the training table"):
        colonnade.Model(target="y", progress=False).train(tmp_path, **{role: tmp_path / "test.csv"})


def test_held_out_images_in_the_training_folder_are_refused(tmp_path):
    for name in ("cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4)).save(tmp_path / name)
    with pytest.raises(colonnade.DataError, match=r"1\.png is in the test set"):
        colonnade.Model(target="label", progress=False).train(tmp_path, test_set=tmp_path / "*/1.png")
