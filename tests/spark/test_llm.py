import pyarrow as pa
from helpers import assert_close, assert_same
from learners.llm.small import LORA, SGD, rows, trained

from colonnade.spark import SparkModel


def test_an_llm_scores_on_spark_as_it_does_here(classic, tmp_path):
    model, table = trained(adapter=LORA, trainer=SGD), pa.table(rows(13) | {"id": list(range(13))})
    model.save(tmp_path / "model")
    on_spark, frame = (
        SparkModel.loadFromLocal(tmp_path / "model"),
        classic.createDataFrame(table).repartition(2),
    )
    expected = model.predict(table)
    found = on_spark.transform(frame).toArrow().sort_by("id")
    assert_same(found.select(expected.column_names).cast(expected.schema), expected)
    assert_close(on_spark.evaluate(frame), model.evaluate(table))
