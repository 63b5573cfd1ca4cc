import pyarrow as pa
import pytest
from helpers import assert_close, assert_same
from learners.llm.small import ALL_TRAIN, LORA, SGD, assert_same_weights, config, rows, trained
from spark.frames import to_frame, to_table

from colonnade.spark import Estimator, SparkModel


def test_an_llm_scores_on_spark_as_it_does_here(classic, tmp_path):
    model, table = trained(adapter=LORA, trainer=SGD), pa.table(rows(13) | {"id": list(range(13))})
    model.save(tmp_path / "model")
    on_spark, frame = (
        SparkModel.loadFromLocal(tmp_path / "model"),
        to_frame(classic, table).repartition(2),
    )
    expected = model.predict(table)
    found = to_table(on_spark.transform(frame)).sort_by("id")
    assert_same(found.select(expected.column_names).cast(expected.schema), expected)
    assert_close(on_spark.evaluate(frame), model.evaluate(table))


@pytest.mark.parametrize(
    "trainer", [{"type": "dpo"}, {"type": "kto", "label_column": "liked"}], ids=["dpo", "kto"]
)
def test_preference_tuning_reads_its_own_column(classic, trainer):
    table = pa.table(rows(6) | {"rejected": ["no"] * 6, "liked": [True, False] * 3})
    sections = {"trainer": SGD | trainer, "preprocessing": ALL_TRAIN}
    model = Estimator(config=config(**sections)).fit(to_frame(classic, table))
    assert_same_weights(model.toLocal(), trained(table, **sections), within=1e-4)
