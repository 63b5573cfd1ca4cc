"""Gaps that are filled from neighbouring rows, and outliers that are replaced or left out."""

import numpy as np
import pytest
from helpers import LINEAR, assert_same, column, trained

import colonnade
from colonnade.config.features import FeatureConfig
from colonnade.features.filling import Filled
from colonnade.tables.open import open_source

GAPPED = ["", "1", "", "n/a", "4", "", "", "7", ""]
FILLED = {"ffill": ["", *"11144477"], "bfill": [*"11444777", ""]}
X = np.linspace(0, 1, 100)


def fitted(data, **preprocessing):
    inputs = {"x": {"type": "number", "preprocessing": preprocessing}}
    return trained(data, inputs, {"y": "number"}, LINEAR, learning_rate=0.05)


@pytest.mark.parametrize("strategy", FILLED)
@pytest.mark.parametrize(("rows", "shards"), [(1, 1), (2, 3), (100, 1)])
def test_no_batch_or_shard_changes_a_filled_value(strategy, rows, shards):
    spec = FeatureConfig(
        name="x", column="x", type="number", preprocessing={"missing_value_strategy": strategy}
    )
    source, found = Filled(open_source({"x": GAPPED}), [spec]), {}
    for shard in range(shards):
        for batch in source.batches(["x"], rows=rows, shard=(shard, shards)):
            found |= zip(batch.rows.tolist(), batch.data.column(0).to_pylist(), strict=True)
    assert [found[row] for row in range(len(GAPPED))] == FILLED[strategy]


def test_a_model_fills_a_table_and_refuses_a_lone_gap(tmp_path):
    fitted({"x": X, "y": X}, missing_value_strategy="ffill").save(tmp_path / "model")
    model = colonnade.Model.load(tmp_path / "model")
    assert_same(model.predict({"x": [0.9, None, 0.1]}), model.predict({"x": [0.9, 0.9, 0.1]}))
    with pytest.raises(colonnade.DataError, match="a single row has none"):
        model.predict_one({"x": None})


def test_an_outlier_is_replaced_in_a_saved_model_too(tmp_path):
    fitted({"x": X, "y": X}, outlier_strategy="fill_with_const", fill_value=0.5).save(tmp_path / "model")
    model = colonnade.Model.load(tmp_path / "model")
    far, fill, near = column(model.predict({"x": [50, 0.5, 1.2]}), "y_predictions")
    assert far == pytest.approx(fill) and near != pytest.approx(fill)
    assert model.predict_one({"x": 50})["y_predictions"] == pytest.approx(fill)


def test_an_outlier_that_training_leaves_out_still_gets_an_answer(notices):
    model = fitted({"x": [*X[:-3], 83.1, 85.2, 87.3], "y": X}, outlier_strategy="drop_row")
    assert any("outlier" in each for each in notices())
    assert np.isfinite(column(model.predict({"x": [85, 0.5]}), "y_predictions")).tolist() == [True, True]


def test_a_column_whose_later_values_are_the_target_is_never_filled():
    inputs = {"x": {"type": "number", "preprocessing": {"missing_value_strategy": "bfill"}}}
    outputs = {"next": {"column": "x", "type": "timeseries", "preprocessing": {"horizon": 1}}}
    with pytest.raises(colonnade.ConfigError, match="would make up true answers"):
        trained({"x": X}, inputs, outputs)
