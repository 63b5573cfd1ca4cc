"""Windows and horizons over a column, how they are split, and forecasts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from helpers import column, config, same_weights, trained, untrained

import colonnade
from colonnade.cli import main
from colonnade.config.load import resolve
from colonnade.features import windows
from colonnade.features.synthesize import synthesize
from colonnade.tables.open import open_source
from colonnade.tables.row_order import row_order
from colonnade.training.splitting import Tables, split_tables

PAST, AHEAD = 12, 3
INPUTS = {"y": {"type": "timeseries", "preprocessing": {"window_size": PAST}}}
OUTPUTS = {"next": {"type": "timeseries", "column": "y", "preprocessing": {"horizon": AHEAD}}}
VIEWS = ["y (last 12)", "y (next 3)"]
SHOPS = {"series_column": "shop"}
DAYS = (np.datetime64("2020-01-01") + np.arange(200)).astype(str).tolist()


def wave(start, stop):
    return 100 + 10 * np.sin(np.arange(start, stop) * 0.7)


def viewed(source):
    return [
        (row, *cells.values())
        for batch in source.batches(VIEWS, rows=7)
        for row, cells in zip(batch.rows.tolist(), batch.data.to_pylist(), strict=True)
    ]


@pytest.fixture(scope="module")
def model():
    return trained({"y": wave(0, 500)}, INPUTS, OUTPUTS, epochs=15)


@pytest.mark.parametrize("piece", [1, 2, 5, 1000])
def test_windows_stay_in_their_series_however_the_rows_are_read(monkeypatch, piece):
    monkeypatch.setattr(windows, "PIECE_VALUES", piece * (PAST + AHEAD))
    shops = ["a"] * 20 + ["b"] + ["c"] * 16
    source = open_source({"y": list(range(37)), "shop": shops})
    found = viewed(windows.windowed(source, resolve(config(INPUTS, OUTPUTS, preprocessing=SHOPS))))
    assert len(found) == 37
    for row, past, ahead in found:
        own = [at for at in range(37) if shops[at] == shops[row]]
        assert past == [at for at in own if row - PAST < at <= row]
        assert ahead == (list(range(row + 1, row + AHEAD + 1)) if row + AHEAD in own else [])


@pytest.mark.parametrize(
    "preprocessing",
    [
        {},
        SHOPS,
        {"split": "ordered"},
        {"split": {"type": "ordered", "probabilities": [0.8, 0, 0.2]}},
        {"split": {"type": "datetime", "column": "day"}},
        {"split": {"type": "fixed", "column": "part"}},
    ],
)
def test_no_value_crosses_the_split(preprocessing):
    data = {"y": np.arange(200), "day": DAYS, "shop": np.arange(200) // 100}
    data["part"] = np.repeat([0, 2, 0, 1, 0], 40)
    resolved = resolve(config(INPUTS, OUTPUTS, preprocessing=preprocessing))
    tables = split_tables(Tables(windows.windowed(open_source(data), resolved)), resolved, 0, True, True)
    visible = set()
    for table in (tables.training, tables.validation, tables.test):
        rows, pasts, aheads = zip(*viewed(table), strict=True)
        visible |= set(rows)
        assert {value for past in pasts for value in past if value == value} <= visible
        assert set() < {value for ahead in aheads for value in ahead} <= set(rows)
    assert len(visible) == 200


def test_held_out_values_dont_move_the_weights():
    first = wave(0, 200)
    second = np.append(first[:180], -first[180:])
    one, other = (trained({"y": each}, INPUTS, OUTPUTS, epochs=1) for each in (first, second))
    assert same_weights(one, other) and one.statistics["rows"]["held_out_by_each_member"] == 0
    assert one.statistics["rows"]["validation"] == 20


def test_sampling_leaves_windows_whole():
    resolved = resolve(config(INPUTS, OUTPUTS, preprocessing={"sample_ratio": 0.5}))
    source = windows.windowed(open_source({"y": np.arange(200)}), resolved)
    for row, past, _ in viewed(split_tables(Tables(source), resolved, 0, True, False).training):
        assert past == list(range(max(row - PAST + 1, 0), row + 1))


def test_a_wave_is_continued(model):
    assert model.evaluate({"y": wave(700, 900)})["next"]["r2"] > 0.9
    found = model.forecast({"y": wave(700, 750)}, 20)
    assert found["step"].to_pylist() == list(range(1, 21))
    np.testing.assert_allclose(column(found, "next_predictions"), wave(750, 770), atol=2)
    first = model.predict({"y": wave(700, 750)})["next_predictions"][-1].as_py()
    np.testing.assert_allclose(column(model.forecast({"y": wave(700, 750)}), "next_predictions"), first, 1e-6)


def test_a_trend_goes_on_past_the_training_range():
    model = trained({"y": np.arange(400) * 2.0}, INPUTS, OUTPUTS, epochs=15)
    ahead = model.predict_one({"y": list(2.0 * np.arange(1000, 1000 + PAST))})["next_predictions"]
    np.testing.assert_allclose(ahead, 2.0 * np.arange(1000 + PAST, 1000 + PAST + AHEAD), atol=2)


def test_a_window_has_one_answer(model, tmp_path, caplog):
    values = wave(0, 40).round(2).tolist()
    values[20] = None
    texts = [str(each or "abc").replace(".", ",") for each in values]
    (tmp_path / "t.csv").write_text("y;other\n" + "".join(f"{text};1\n" for text in texts))
    wanted = column(model.predict({"y": values}), "next_predictions")
    from_file = model.predict(tmp_path / "t.csv", keep="y", batch_size=3)
    assert from_file["y"].to_pylist() == texts
    assert "column 'y': 1 unreadable (first in row 21: 'abc')" in caplog.text
    assert "11 with fewer steps than the window" in caplog.text
    histories = [values[: row + 1] for row in range(40)]
    for found in (
        column(from_file, "next_predictions"),
        column(model.predict({"y": histories}), "next_predictions"),
        [model.predict_one({"y": each})["next_predictions"] for each in histories],
    ):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-4)
    assert np.isfinite(column(model.predict({"y": [None, 1e308, -1e308]}), "next_predictions")).all()


def test_each_series_is_forecast_as_it_would_be_alone(tmp_path, monkeypatch):
    frame = pd.DataFrame({"shop": ["a"] * 60 + ["b"] * 60, "y": wave(0, 120)})
    inputs = INPUTS | {"shop": "category", "now": {"type": "number", "column": "y"}}
    model = trained(frame, inputs, OUTPUTS, preprocessing=SHOPS, eval_batch_size=20)
    alone = pd.concat([model.forecast(own, 7) for _, own in frame.groupby("shop")], ignore_index=True)
    pd.testing.assert_frame_equal(model.forecast(frame, 7), alone, atol=1e-3)
    monkeypatch.chdir(tmp_path)
    model.save("m")
    frame.to_csv("t.csv")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["forecast", "--model_path", "m", "--dataset", "t.csv", "--horizon", "7", "--output", "f.csv"])
    pd.testing.assert_frame_equal(pd.read_csv("f.csv"), alone, atol=1e-3)


def test_a_model_says_why_it_cant_forecast(model):
    data = {"y": wave(0, 60), "heat": wave(5, 65)}
    with pytest.raises(colonnade.ModelError, match="can't forecast"):
        trained(data, INPUTS, {"heat": "number"}).forecast(data)
    other = trained(data, INPUTS | {"heat": "number"}, OUTPUTS)
    assert len(other.forecast(data, 2)) == 2
    with pytest.raises(colonnade.ModelError, match=r"up to 3 steps.*'heat'"):
        other.forecast(data, 4)
    with pytest.raises(colonnade.DataError, match="no rows"):
        model.forecast(pa.table({"y": pa.array([], pa.float64())}))
    with pytest.raises(colonnade.DataError, match="has no column 'y'"):
        model.forecast({"z": [1]})


@pytest.mark.parametrize(
    ("preprocessing", "rows", "message"),
    [
        ({"split": "random"}, 200, "a random split would put"),
        ({"split": {"type": "hash", "column": "day"}}, 200, "a hash split would put"),
        (
            {"split": {"type": "datetime", "column": "day"}},
            200,
            "column 'day': .* their order can't be found",
        ),
        ({}, 8, "too few rows"),
    ],
)
def test_rows_that_would_leak_are_refused(preprocessing, rows, message):
    data = {"y": wave(0, rows), "day": np.repeat(DAYS[::-1], 2 if "order" in message else 1)[:rows]}
    with pytest.raises(colonnade.ColonnadeError, match=message):
        trained(data, INPUTS, OUTPUTS, preprocessing=preprocessing)


def test_with_no_clock_the_rows_of_a_series_must_be_together():
    with pytest.raises(colonnade.DataError, match="row 3, column 'shop': the series 0 goes on"):
        trained({"y": wave(0, 200), "shop": np.arange(200) % 2}, INPUTS, OUTPUTS, preprocessing=SHOPS)


def test_a_month_that_starts_over_is_no_clock():
    months = np.arange(6, 18)
    table = {"year": 2023 + months // 12, "month": months % 12 + 1, "y": months}
    assert row_order(open_source(table), None, None) is None
    with pytest.raises(colonnade.DataError, match="oldest first"):
        row_order(open_source({name: own[::-1] for name, own in table.items()}), None, None)


@pytest.mark.parametrize(
    ("inputs", "preprocessing", "path"),
    [
        ({"x": {"type": "timeseries", "preprocessing": {"horizon": 2}}}, None, "preprocessing.horizon"),
        ({"x": "timeseries"}, SHOPS, "preprocessing.series_column"),
    ],
)
def test_a_key_with_no_use_is_refused(inputs, preprocessing, path):
    with pytest.raises(colonnade.ConfigError, match=path):
        untrained(inputs, {"z": "number"}, preprocessing=preprocessing)


@pytest.mark.parametrize("split", ["null", "{type: datetime, column: at}", "{type: fixed}"])
def test_synthetic_rows_train(split):
    inputs = INPUTS | {"place": "vector", "trace": "timeseries"}
    settings = {"preprocessing": SHOPS | {"split": yaml.safe_load(split)}, "epochs": 1}
    data = pa.Table.from_batches(synthesize(resolve(config(inputs, OUTPUTS, **settings)), 400))
    assert trained(data, inputs, OUTPUTS, **settings).statistics["rows"]["validation"]
