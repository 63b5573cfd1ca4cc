"""Fitting and scoring on Spark gives the answers of one local process."""

import datetime as dt
import os

import numpy as np
import pyarrow as pa
import pytest
from engine.distributed.parts import CUSTOM, register
from helpers import LINEAR, assert_close, assert_same, config, customers, same_weights, trained
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions
from spark.frames import to_frame, to_table
from torch import nn

import colonnade
from colonnade.spark import Estimator, LogisticRegression, LogisticRegressionModel, SparkModel
from colonnade.testing import temporary_registrations

DATA = customers(211)
DATA["age"][100], DATA["job"][150] = None, None
TABLE = pa.table(DATA)
STEPS = {"optimizer": "sgd", "learning_rate": 0.05, "batch_size": 35}


def answers(frame, like):
    table = to_table(frame).sort_by("id")
    return table.select(like.column_names).cast(like.schema)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    model = trained(TABLE, **STEPS)
    model.folder = tmp_path_factory.mktemp("local") / "model"
    model.save(model.folder)
    return model


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """The probabilities of `local` lie so close together that rounding reorders them."""
    model = trained(TABLE, epochs=4)
    model.folder = tmp_path_factory.mktemp("learned") / "model"
    model.save(model.folder)
    return model


def test_two_workers_reach_the_weights_of_a_local_run(spark, local, caplog):
    frame = to_frame(spark, TABLE).repartitionByRange(5, "id").sortWithinPartitions("id")
    model = Estimator(config=config(**STEPS), numTrainWorkers=2).fit(frame)
    assert same_weights(model.toLocal(), local, atol=1e-4)
    assert model.statistics["rows"]["training"] == 211
    assert "the Spark DataFrame, column 'age': 1 missing." in caplog.text
    assert spark.conf.get("spark.sql.adaptive.enabled") == "true"


def test_groups_and_times_are_held_out_as_in_a_local_run(spark):
    table = TABLE.append_column("shop", pa.array(np.arange(211) % 40))
    expected = trained(table, run={"group": "shop", "time": "since"}, **STEPS)
    frame = to_frame(spark, table).repartitionByRange(5, "id").sortWithinPartitions("id")
    model = Estimator(config=config(**STEPS), numTrainWorkers=2, group="shop").setTime("since").fit(frame)
    assert (
        model.statistics["rows"] == expected.statistics["rows"] and model.statistics["rows"]["final"] == 211
    )
    assert same_weights(model.toLocal(), expected, atol=1e-4)
    assert_close(model.evaluate(frame), model.toLocal().evaluate(table))


@pytest.mark.parametrize(("rows", "partitions"), [(211, 1), (211, 7), (1, 3)])
def test_any_partitioning_gives_the_local_answers(spark, learned, rows, partitions):
    table, model = TABLE.slice(0, rows), SparkModel.loadFromLocal(learned.folder)
    frame, expected = to_frame(spark, table).repartition(partitions), learned.predict(table, keep="id")
    result = model.transform(frame)
    assert result.columns == frame.columns + expected.column_names[1:]
    assert_same(answers(result, expected), expected)
    assert_close(model.evaluate(frame), learned.evaluate(table))


def test_a_spelling_is_settled_once_for_all_partitions(classic, local, caplog):
    """Alone, the later partitions' 1.234 could be a decimal."""
    cells = ["12.345,5"] * 3 + ["41.234"] * 207 + ["abc"]
    table = TABLE.set_column(2, "income", pa.array(cells))
    frame = to_frame(classic, table).repartitionByRange(4, "id").sortWithinPartitions("id")
    model, expected = SparkModel.loadFromLocal(local.folder), local.predict(table, keep="id")
    assert_same(answers(model.transform(frame), expected), expected)
    caplog.clear()
    model.evaluate(frame)
    assert "1 unreadable (first in row 211: 'abc')" in caplog.text


def test_an_interval_is_added_and_saved(spark, local, tmp_path):
    frame, model = to_frame(spark, TABLE), SparkModel.loadFromLocal(local.folder)
    with pytest.raises(colonnade.ConfigError, match="between 0 and 1"):
        model.transform(frame, {model.interval: 90})
    assert model.getInterval() is None and "spend_lower" not in model.transform(frame).columns
    model.setInterval(0.8).save(str(tmp_path / "stage"))
    expected = local.predict(TABLE, keep="id", interval=0.8)
    assert "spend_lower" in expected.column_names
    assert_same(answers(SparkModel.load(str(tmp_path / "stage")).transform(frame), expected), expected)


def test_labels_may_differ_only_in_case(classic, tmp_path):
    table = TABLE.append_column("y", pa.array(["a" if each == "Yes" else "A" for each in DATA["churn"]]))
    local = trained(table, {"age": "number"}, {"y": "binary"}, LINEAR)
    local.save(tmp_path / "model")
    expected = local.predict(table, keep="id")
    assert {"y_probabilities_a", "y_probabilities_A"} <= set(expected.column_names)
    result = SparkModel.loadFromLocal(tmp_path / "model").transform(to_frame(classic, table))
    assert_same(answers(result, expected), expected)


def test_messages_name_params_and_no_flags(classic, local, caplog, tmp_path):
    table = TABLE.set_column(5, "since", pa.array(["03/04/2021"] * 211))
    frame = to_frame(classic, table.set_column(2, "income", pa.array(["1,5"] + ["41.234"] * 210)))
    model = SparkModel.loadFromLocal(local.folder)
    with pytest.raises(colonnade.DataError, match=r"Pass reading=\{'date_order': 'dmy'\} or"):
        model.evaluate(frame)
    model.setReading({"date_order": "mdy"}).evaluate(frame)
    assert "reading={'decimal': '.'}" in caplog.text and " --" not in caplog.text
    with pytest.raises(colonnade.ConfigError, match=r"^reading\['decimal'\] can't be"):
        model.setReading({"decimal": ";"}).transform(frame)
    with pytest.raises(colonnade.ColonnadeError, match=r"Give the outputDirectory .* leave out resume"):
        Estimator(config=config(), outputDirectory=tmp_path, resume=True).fit(frame)


@pytest.mark.parametrize("kind", [Estimator, SparkModel, LogisticRegression, LogisticRegressionModel])
def test_each_param_has_a_setter_that_sets_it_alone_and_a_getter(kind):
    values = {"config": config(), "reading": {"decimal": ","}, "solver": "sgd", "outputDirectory": "run"}
    values |= {"group": "shop", "time": "day", "predictionType": "bigint"}
    values |= dict.fromkeys(("useGpu", "resume", "evaluatorCols"), True)
    values |= dict.fromkeys(("fitIntercept", "standardization"), False)
    values |= dict.fromkeys(("seed", "numTrainWorkers", "maxIter", "batchSize"), 3)
    for name in (each.name for each in kind().params):
        stage, title = kind(), name[0].upper() + name[1:]
        value = values.get(name, "own" if name.endswith("Col") else 0.25)
        assert getattr(stage, f"set{title}")(value) is stage and getattr(stage, f"get{title}")() == value
        assert [each.name for each in stage.params if stage.isSet(each)] == [name]


def test_a_column_that_starts_out_empty_is_spelled_as_its_later_cells(classic, local):
    table = TABLE.take(np.arange(10_003) % 211).set_column(0, "id", pa.array(range(10_003)))
    table = table.set_column(2, "income", pa.array([None] * 9_999 + [" ", "12.345,5", "41.234", "7"]))
    result = SparkModel.loadFromLocal(local.folder).transform(to_frame(classic, table))
    expected = local.predict(table, keep="id")
    assert_same(answers(result, expected), expected)


def test_a_folder_with_a_run_is_refused_in_the_estimators_words(classic, local):
    estimator = Estimator(config=config(**STEPS), numTrainWorkers=2, outputDirectory=local.folder.parent)
    with pytest.raises(colonnade.TrainingError, match=r"resume=True.*outputDirectory"):
        estimator.fit(to_frame(classic, TABLE))


def test_other_columns_pass_through_whatever_their_names_and_types(spark, local):
    moment = dt.datetime(2021, 3, 4, 5, 6, tzinfo=dt.UTC)
    table = TABLE.slice(0, 3).set_column(5, "since", pa.array([moment] * 3))
    frame = to_frame(spark, table).withColumnRenamed("age", "AGE")
    odd = [
        functions.create_map("id", "job").alias("a.b`c"),
        functions.lit(1).alias("x"),
        functions.lit(None).alias("x"),
    ]
    result = SparkModel.loadFromLocal(local.folder).transform(frame.select("*", *odd))
    rows = result.collect()
    assert [row[9:12] for row in rows] == [({row.id: row.job}, 1, None) for row in rows]
    np.testing.assert_allclose(
        [row.spend_predictions for row in rows], local.predict(table)["spend_predictions"], atol=1e-3
    )


def test_many_batches_a_filter_and_a_limit(classic, local):
    table = TABLE.take(np.arange(40_000) % 211).set_column(0, "id", pa.array(range(40_000)))
    result = SparkModel.loadFromLocal(local.folder).transform(to_frame(classic, table).coalesce(1))
    expected = local.predict(table, keep="id")
    assert_same(answers(result, expected), expected)
    assert result.where("churn_predictions = 'Yes'").count() == expected[
        "churn_predictions"
    ].to_pylist().count("Yes")
    assert len(result.limit(3).collect()) == 3


def test_custom_components_travel_as_code(spark):
    with temporary_registrations():
        register()
        frame, local = to_frame(spark, TABLE), trained(TABLE, *CUSTOM, **STEPS)
        model = Estimator(config=config(*CUSTOM, **STEPS), numTrainWorkers=2).fit(frame)
        assert same_weights(model.toLocal(), local, atol=1e-4)
        assert_close(model.evaluate(frame.repartition(3)), model.toLocal().evaluate(TABLE))


def test_a_model_is_loaded_once_in_each_python_worker(spark, tmp_path):
    with temporary_registrations():

        @colonnade.register_encoder("counted", "number")
        class Counted(nn.Identity):
            def __init__(self):
                with (tmp_path / "built").open("a") as file:
                    print(os.getpid(), file=file)
                super().__init__()

        trained(TABLE, {"age": {"type": "number", "encoder": "counted"}}, {"spend": "number"}, LINEAR).save(
            tmp_path / "model"
        )
        model, frame = (
            SparkModel.loadFromLocal(tmp_path / "model"),
            to_frame(spark, TABLE).repartition(12),
        )
        assert len(model.transform(frame).collect()) == 211 and model.evaluate(frame)
    builders = [pid for pid in (tmp_path / "built").read_text().split() if int(pid) != os.getpid()]
    assert 0 < len(builders) == len(set(builders)) < 12


def test_windows_reach_across_partitions(classic):
    table = pa.table({"id": range(150), "y": np.sin(np.arange(150) * 0.7)})
    inputs = {"y": {"type": "timeseries", "preprocessing": {"window_size": 6}}}
    outputs = {"next": {"type": "timeseries", "column": "y", "preprocessing": {"horizon": 2}}}
    frame = to_frame(classic, table).repartitionByRange(3, "id").sortWithinPartitions("id")
    model = Estimator(config=config(inputs, outputs, **STEPS), numTrainWorkers=2).fit(frame)
    local = trained(table, inputs, outputs, **STEPS)
    assert same_weights(model.toLocal(), local, atol=1e-4)
    expected = model.toLocal().predict(table, keep="id")
    assert_same(answers(model.transform(frame), expected), expected)
    assert_same(answers(model.transform(frame).where("id > 99"), expected), expected.slice(100))
    assert_close(model.evaluate(frame), model.toLocal().evaluate(table))


def test_a_pipeline_fits_saves_and_loads(spark, tmp_path):
    frame = to_frame(spark, TABLE).dropna()
    own = config({"both": "vector", "job": "category"}, {"churn": "binary"}, LINEAR)
    pipeline = Pipeline(
        stages=[VectorAssembler(inputCols=["age", "income"], outputCol="both"), Estimator(config=own, seed=3)]
    )
    pipeline.save(str(tmp_path / "unfitted"))
    loaded = Pipeline.load(str(tmp_path / "unfitted"))
    assert (loaded.getStages()[1].getConfig(), loaded.getStages()[1].getSeed()) == (own, 3)
    fitted = loaded.fit(frame)
    fitted.save(str(tmp_path / "fitted"))
    rows = fitted.transform(frame).collect()
    assert PipelineModel.load(str(tmp_path / "fitted")).transform(frame).collect() == rows
    assert list(rows[0].both) == [rows[0].age, rows[0].income]
    fitted.stages[1].saveToLocal(tmp_path / "folder")
    one = colonnade.Model.load(tmp_path / "folder").predict_one(
        {"both": list(rows[0].both), "job": rows[0].job}
    )
    assert one["churn_probability"] == pytest.approx(rows[0].churn_probability, abs=1e-5)


def test_saving_replaces_only_when_told_to(spark, local, tmp_path):
    model, path = SparkModel.loadFromLocal(local.folder), str(tmp_path / "stage")
    Estimator(config=config()).save(path)
    with pytest.raises(Exception, match="already exists"):
        model.save(path)
    with pytest.raises(colonnade.ModelError, match=r"holds a colonnade\.spark\.Estimator"):
        SparkModel.load(path)
    model.write().overwrite().save(path)
    assert same_weights(SparkModel.load(path).toLocal(), local)


def test_a_cross_validator_picks_the_better_config_and_is_saved(spark, tmp_path):
    frame = to_frame(spark, TABLE)
    blind, seeing = (
        config(inputs, {"churn": "binary"}) for inputs in ({"income": "number"}, {"job": "category"})
    )
    estimator = Estimator()
    search = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=ParamGridBuilder().addGrid(estimator.config, [blind, seeing]).build(),
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
        parallelism=2,
    )
    search.save(str(tmp_path / "unfitted"))
    search = CrossValidator.load(str(tmp_path / "unfitted")).fit(frame)
    assert search.avgMetrics[1] > search.avgMetrics[0] + 0.1
    assert search.bestModel.toLocal().config["input_features"][0]["name"] == "job"
    search.save(str(tmp_path / "fitted"))
    loaded = CrossValidatorModel.load(str(tmp_path / "fitted"))
    assert loaded.avgMetrics == search.avgMetrics
    assert same_weights(loaded.bestModel.toLocal(), search.bestModel.toLocal())
    assert loaded.transform(frame).columns[-3:] == ["prediction", "rawPrediction", "label"]


def test_mistakes_are_named_and_the_session_lives_on(spark, local):
    frame, estimator = to_frame(spark, TABLE), Estimator(config=config(), numTrainWorkers=2)
    weighted = estimator.copy({estimator.config: config(weight_column="w")})
    model = SparkModel.loadFromLocal(local.folder)
    cases = [
        (lambda: estimator.copy({estimator.numTrainWorkers: 3}).fit(frame), "can run only 2 tasks"),
        (lambda: estimator.fit(frame.limit(0)), "no rows"),
        (lambda: estimator.fit(frame.drop("job")), "has no column 'job'"),
        (
            lambda: estimator.fit(frame.withColumn("churn", functions.lit(None).cast("string"))),
            "output 'churn'",
        ),
        (
            lambda: weighted.fit(frame.withColumn("w", functions.col("income") * -1)),
            "column 'w': a row weight",
        ),
        (lambda: estimator.fit(TABLE), "takes a Spark DataFrame"),
        (lambda: model.evaluate(frame.limit(0)), "no rows to evaluate"),
        (lambda: model.transform(model.transform(frame)), "already"),
        (lambda: Estimator(numTrainWorkers=0), "1 or more"),
    ]
    for call, message in cases:
        with pytest.raises(colonnade.ColonnadeError, match=message):
            call()
    assert frame.count() == 211


def test_a_killed_worker_ends_the_fit_which_then_resumes(spark, local, tmp_path):
    with temporary_registrations():
        register(fatal_step=5, once=tmp_path / "died")
        frame, own = to_frame(spark, TABLE), config(*CUSTOM, **STEPS, steps_per_checkpoint=2)
        estimator = Estimator(config=own, numTrainWorkers=2, outputDirectory=tmp_path / "run")
        with pytest.raises(colonnade.WorkerError):
            estimator.fit(frame)
        assert (tmp_path / "run/checkpoints/latest.safetensors").exists()
        model = estimator.setResume(True).fit(frame)
        assert same_weights(model.toLocal(), trained(TABLE, *CUSTOM, **STEPS), atol=1e-4)


def test_a_forecaster_forecasts_each_series_on_the_executors(spark, tmp_path):
    day = np.tile(np.arange(40), 5)
    table = pa.table(
        {
            "shop.name": np.repeat(list("abcde"), 40),
            "day": np.datetime64("2024-01-01") + day,
            "qty": day % 7 + np.arange(200) / 9,
        }
    )
    local = colonnade.Model(target="qty", progress=False)
    expected = local.forecast(table, 3, time="day", series="shop.name", interval=0.8)
    local.save(tmp_path / "model")
    SparkModel.loadFromLocal(tmp_path / "model").setInterval(0.8).save(str(tmp_path / "stage"))
    found = to_table(SparkModel.load(str(tmp_path / "stage")).forecast(to_frame(spark, table).repartition(3)))
    ordered = found.take(np.lexsort((found["step"], found["shop.name"].to_pylist())))
    assert_same(ordered.cast(expected.schema), expected)
