"""A forecaster is accurate, sees nothing past an origin, and gives a series one forecast everywhere."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from helpers import column, features

import colonnade
from colonnade.forecasting.reading import read_history
from colonnade.forecasting.task import Effort, ForecastTask
from colonnade.tables.open import open_source
from colonnade.training import forecasts

ROLES = {"time": "date", "series": ["store", "product"], "horizon": 7}
WEEK, START = np.array([0, 1, 2, 1, 3, 8, 6]), np.datetime64("2024-01-01")
SIZES = {("north", 1): 1e6, ("north", 2): 1.0, ("south", 1): 30.0}
SAVED = Path(__file__).parents[1] / "saved" / "forecaster_v2"


def sales(days=140, sizes=SIZES):
    parts = []
    for at, ((store, product), size) in enumerate(sizes.items()):
        day = np.arange(days)
        qty = size * (10 + WEEK[day % 7] + day / 20 + np.random.default_rng(at).normal(0, 0.3, days))
        parts.append(
            pa.table({"store": [store] * days, "product": [product] * days, "date": START + day, "qty": qty})
        )
    return pa.concat_tables(parts)


def untrained():
    return colonnade.Model(target="qty", progress=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecaster")
    untrained().train(sales(), output_directory=folder, **ROLES)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return colonnade.Model.load(folder, progress=False)


pytestmark = pytest.mark.slow


def test_newer_history_and_unseen_series_of_any_size_are_forecast(model):
    sizes = SIZES | {("west", 9): 1e-4}
    found, truth = (
        model.forecast(sales(200, sizes), interval=0.8),
        sales(207, sizes).to_pandas().groupby(["store", "product"]).tail(7),
    )
    assert found.column_names == [
        "store",
        "product",
        "date",
        "step",
        "qty_predictions",
        "qty_lower",
        "qty_upper",
    ]
    assert (
        found["date"].to_pylist() == list(truth["date"]) and found["step"].to_pylist() == [*range(1, 8)] * 4
    )
    np.testing.assert_allclose(column(found, "qty_predictions"), truth["qty"], rtol=0.06)
    assert (column(found, "qty_lower") < column(found, "qty_predictions")).all()
    assert truth["qty"].between(column(found, "qty_lower"), column(found, "qty_upper")).mean() > 0.55


def test_a_series_has_one_forecast_alone_or_among_others(model):
    whole, alone = (
        model.forecast(sales(), interval=0.9),
        model.forecast(sales().slice(140, 140), 3, interval=0.9),
    )
    for name in ("qty_predictions", "qty_upper"):
        np.testing.assert_allclose(column(alone, name), column(whole, name)[7:10], rtol=1e-5)


def test_the_command_gives_a_shuffled_file_with_gaps_the_forecast_of_the_sorted_one(tmp_path):
    kept = np.delete(np.arange(420), [5, 6, 130, 137, 300])
    for name, rows in (("sorted", kept), ("shuffled", np.random.default_rng(0).permutation(kept))):
        pyarrow.csv.write_csv(sales().take(rows), tmp_path / f"{name}.csv")
        flags = "--target qty --time date --series store product --horizon 28 --interval 0.8"
        line = f"forecast --dataset {name}.csv {flags} --output {name}_next.csv --output_directory {name}"
        done = subprocess.run(
            [sys.executable, "-m", "colonnade", *line.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert (
            done.returncode == 0
            and "5 have no row" in done.stderr
            and "below that of repeating" in done.stdout
        ), done.stderr
    assert (tmp_path / "sorted_next.csv").read_text() == (tmp_path / "shuffled_next.csv").read_text()
    assert "north, 1" in (tmp_path / "shuffled/report.html").read_text()


def test_no_value_after_an_origin_reaches_its_backtest():
    def backtest(table):
        task = ForecastTask("qty", "date", 7, ["store", "product"])
        return forecasts.train_forecaster(read_history(open_source(table), task), task, Effort())[1]

    table = sales().take(
        np.delete(np.arange(420), [110, 111, 125, 126, 127, 279])
    )  # Gaps, and one early end.
    first, days = backtest(table), (column(table, "date").astype("datetime64[D]") - START).astype(int)
    assert {"theta", "ets", "linear", "trees"} <= set(first.members)
    for origin in np.unique(first.cases.origins)[[0, -2]]:
        wild = np.where(
            days > origin, np.random.default_rng(0).normal(0, 1e8, len(days)), column(table, "qty")
        )
        second, earlier = backtest(table.set_column(3, "qty", pa.array(wild))), first.cases.origins <= origin
        for name in first.members:
            np.testing.assert_array_equal(second.members[name][earlier], first.members[name][earlier])
        np.testing.assert_array_equal(second.blend[earlier], first.blend[earlier])
        assert not np.allclose(second.blend[~earlier], first.blend[~earlier])


def test_short_noisy_counts_beat_the_last_season_and_stay_above_zero(monkeypatch):
    monkeypatch.setattr(forecasts, "MOST_FITTED_SERIES", 100)
    random = np.random.default_rng(0)
    counts = random.poisson(random.lognormal(0, 1.2, (300, 1)), (300, 30))
    months = np.datetime64("2022-01") + np.arange(30)

    def table(length):
        return {
            "item": np.repeat(np.arange(300), length),
            "month": np.tile(months[:length].astype(str), 300),
            "qty": counts[:, :length].ravel(),
        }

    model = untrained()
    found = model.forecast(table(26), 4, time="month", series="item", interval=0.8)
    lower, middle, upper = (
        column(found, f"qty_{name}").reshape(300, 4) for name in ("lower", "predictions", "upper")
    )
    assert (
        lower.min() >= 0
        and np.abs(middle - counts[:, 26:]).mean() < 0.85 * np.abs(counts[:, 14:18] - counts[:, 26:]).mean()
    )
    assert 0.74 <= ((counts[:, 26:] >= lower) & (counts[:, 26:] <= upper)).mean() <= 0.86
    scores = model.evaluate(table(30))["qty"]
    assert scores["mean_absolute_error"] == pytest.approx(np.abs(middle - counts[:, 26:]).mean(), rel=1e-5)


def test_growth_by_shares_and_a_short_line_go_on():
    step = np.arange(60)
    truth = 1000 * 1.02**step * np.where(step % 12 == 11, 1.5, 1)
    months = (np.datetime64("2021-01") + step[:48]).astype(str)
    noisy = truth[:48] * np.random.default_rng(0).normal(1, 0.01, 48)
    found = untrained().forecast({"month": months, "qty": noisy}, 12, time="month")
    np.testing.assert_allclose(column(found, "qty_predictions"), truth[48:], rtol=0.08)
    found = untrained().forecast({"year": 2013 + step[:12], "qty": 100 + 10 * step[:12]}, 3, time="year")
    np.testing.assert_allclose(column(found, "qty_predictions"), [220, 230, 240], atol=5)


def test_known_columns_move_the_forecast():
    random = np.random.default_rng(0)
    deal, price = random.random(407) < 0.3, random.uniform(1, 2, 407)
    qty = 100 + 40 * deal - 30 * price + random.normal(0, 1, 407)
    table = pa.table({"day": np.arange(407), "deal": np.where(deal, "yes", "no"), "price": price, "qty": qty})
    model, future = untrained(), table.slice(400).drop_columns("qty")
    with pytest.raises(colonnade.DataError, match="'deal' has no value for 400"):
        model.forecast(table.slice(0, 400), 7, time="day", known=["deal", "price"])
    found = model.forecast(table.slice(0, 400), 7, time="day", known=["deal", "price"], future=future)
    np.testing.assert_allclose(column(found, "qty_predictions"), qty[400:], atol=6)
    assert model.forecast(pa.concat_tables([table.slice(0, 400), future], promote_options="default")) == found


def test_a_series_of_one_row_no_value_or_zeros_is_answered(model):
    table = {
        "store": ["a", "b", *["c"] * 30],
        "product": [1] * 32,
        "date": [START, START, *(START + np.arange(30))],
        "qty": [5, None, *[0] * 30],
    }
    found = model.forecast(table, 2, interval=0.8, allow_mismatch=True).to_pydict()
    assert found["qty_predictions"][2:] == [None, None, 0, 0] and found["qty_predictions"][
        :2
    ] == pytest.approx([5, 5], rel=0.15)
    assert untrained().forecast({"t": [7], "qty": [3.0]}, 2, time="t").to_pydict() == {
        "t": [8, 9],
        "step": [1, 2],
        "qty_predictions": [3, 3],
    }


def test_the_report_and_the_evaluation(model, folder, tmp_path):
    figures = json.loads((folder / "training_statistics.json").read_text())["final_validation"]["qty"]
    assert (
        figures["mase"] < figures["last_season_mase"]
        and len(figures["overall_stats"]["by_step"]["model"]) == 7
    )
    assert all(
        each in (folder / "report.html").read_text() for each in ("Error by step", "Members", "south, 1")
    )
    scores = model.evaluate(sales(161), output_directory=tmp_path)["qty"]
    assert scores["overall_stats"]["rows"] == 63 and scores["mase"] < scores["last_season_mase"]
    assert (tmp_path / "report.html").exists()
    with pytest.raises(colonnade.DataError, match="no step after those that trained"):
        model.evaluate(sales(100))


def test_a_test_set_that_is_refused_replaces_no_earlier_run(tmp_path):
    (tmp_path / "model").mkdir()
    table = {"day": list(range(12)), "qty": [5.0] * 12}
    with pytest.raises(colonnade.DataError, match="no step after"):
        untrained().train(
            table, time="day", horizon=2, test_set=table, output_directory=tmp_path, overwrite=True
        )
    assert [path.name for path in tmp_path.rglob("*")] == ["model"]


def test_what_a_forecaster_cant_do_is_refused(model):
    weekly = sales().take(np.arange(0, 420, 7))
    for call, message in [
        (lambda: model.forecast(sales(), 8), "trained for 7 steps"),
        (lambda: model.forecast(sales(), interval=80), "between 0 and 1"),
        (lambda: model.forecast(weekly), "has a step of a week"),
        (lambda: model.forecast(sales(), series="store"), "was trained with"),
        (lambda: model.predict(sales()), "Use forecast"),
        (lambda: untrained().forecast(sales(), 7), "--time and --horizon"),
        (lambda: untrained().train(sales(), group="store", **ROLES), "takes no group"),
        (lambda: untrained().train(sales(), pretrained=str(Path(__file__).parent), **ROLES), "pretrained"),
    ]:
        with pytest.raises(colonnade.ColonnadeError, match=message):
            call()


def test_a_pretrained_model_is_a_member(tmp_path):
    model = untrained()
    found = model.train(
        sales(), pretrained="amazon/chronos-bolt-tiny", output_directory=tmp_path, preset="fast", **ROLES
    )
    members = found["final_validation"]["qty"]["overall_stats"]["by_member"]
    assert members["pretrained"] < 4 * members["last season"]
    assert colonnade.Model.load(tmp_path).forecast(sales()) == model.forecast(sales())


def test_the_server_answers_a_history(model, folder):
    line = [
        sys.executable,
        "-m",
        "colonnade",
        "serve",
        "--model_path",
        folder,
        "--port",
        "0",
        "--interval",
        "0.8",
    ]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]

            def post(body):
                with urllib.request.urlopen(
                    f"{url}/forecast", json.dumps(body, default=str).encode()
                ) as answer:
                    return json.load(answer)

            expected = json.loads(
                json.dumps(model.forecast(sales(), 3, interval=0.8).to_pylist(), default=str)
            )
            assert post({"history": sales().to_pylist(), "horizon": 3}) == expected
            for body in (
                {"history": str(folder / "report.html")},
                {"rows": []},
                {"history": sales().to_pydict(), "horizon": 99},
            ):
                with pytest.raises(urllib.error.HTTPError, match="422"):
                    post(body)
            assert b"/forecast" in urllib.request.urlopen(f"{url}/docs").read()
        finally:
            server.terminate()


def test_a_saved_forecaster_keeps_its_answers():
    expected = json.loads((SAVED / "expected.json").read_text())
    found = colonnade.Model.load(SAVED).forecast(expected["history"], interval=0.8).to_pydict()
    for name, values in expected["forecast"].items():
        assert found[name] == pytest.approx(values, rel=1e-3)


def windows(window, **more):
    inputs = {"sales": {"type": "timeseries", "preprocessing": {"window_size": window}}}
    outputs = {"next": {"column": "sales", "type": "timeseries", "preprocessing": {"horizon": 3}}}
    return colonnade.Model(
        {"input_features": features(inputs), "output_features": features(outputs)} | more, progress=False
    )


def test_a_window_config_follows_its_tables_clock():
    day = np.delete(np.arange(240), [100, 230])
    table = pa.table(
        {
            "day": (START + day).astype(str),
            "sales": 100 + day + np.random.default_rng(0).normal(0, 1, len(day)),
        }
    )
    model, backwards, shuffled = (
        windows(14),
        table.take(np.arange(238)[::-1]),
        np.random.default_rng(1).permutation(238),
    )
    model.train(backwards)
    np.testing.assert_allclose(column(model.forecast(backwards), "next_predictions"), [340, 341, 342], atol=3)
    padded = pa.table({"sales": np.insert(column(table, "sales"), [100, 229], np.nan)})
    expected = np.delete(column(model.predict(padded), "next_predictions"), [100, 230], axis=0)
    np.testing.assert_allclose(
        column(model.predict(table.take(shuffled)), "next_predictions"), expected[shuffled], rtol=1e-5
    )
    with pytest.raises(colonnade.DataError, match="oldest first"):
        model.forecast(backwards.take(np.repeat(np.arange(238), 2)))


def test_a_large_series_doesnt_flatten_a_small_one_in_a_window_config():
    random = np.random.default_rng(0)
    table = {
        "shop": ["small"] * 120 + ["big"] * 120,
        "sales": [*(100 + np.arange(120) + random.normal(0, 0.3, 120)), *random.normal(5000, 50, 120)],
    }
    model = windows(8, preprocessing={"series_column": "shop"})
    model.train(table)
    np.testing.assert_allclose(
        column(model.forecast(table, 12), "next_predictions")[:12], 220 + np.arange(12), atol=2.5
    )
