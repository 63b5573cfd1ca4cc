"""Tables of series as users have them: the step is found, and the output's times go on from the last."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from colonnade import DataError
from colonnade.forecasting.reading import read_history
from colonnade.forecasting.seasons import find_seasons
from colonnade.forecasting.task import ForecastTask
from colonnade.tables.clock import Clock
from colonnade.tables.open import open_source


def read(table, future=None, **task):
    return read_history(
        open_source(table), ForecastTask("y", "t", 2, **task), None, future and open_source(future)
    )


def next_times(history):
    times = history.time_of(np.zeros(2, np.int64), history.lengths[0] + np.arange(2))
    return history.times.written(times, history.form.clock.unit).to_pylist()


@pytest.mark.parametrize(
    "frequency",
    ["min", "15min", "h", "D", "B", "W-WED", "2W", "28D", "MS", "ME", "BME", "BMS", "QS", "QE", "YS", "YE"],
)
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_the_times_go_on_as_pandas_would(frequency, zone):
    times = pd.date_range("2019-03-29", periods=62, freq=frequency, tz=zone)
    kept = np.random.default_rng(0).permutation(np.delete(np.arange(60), [7, 8, 30]))
    history = read(pa.table({"t": times[kept], "y": kept * 1.0}))
    assert next_times(history) == list(times[60:])
    np.testing.assert_array_equal(
        history.of(0), np.where(np.isin(np.arange(60), kept), np.arange(60), np.nan)
    )
    assert "3 have no row" in history.notices[0]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2024-10", "2024-11", "2024-12"], ["2025-01", "2025-02"]),
        ([202410, 202411, 202412], [202501, 202502]),
        (["202410", "202411", "202412"], [202501, 202502]),
        ([20240226, 20240227, 20240228], [20240229, 20240301]),
        (["10/2024", "11/2024", "12/2024"], ["01/2025", "02/2025"]),
        (["2024Q2", "2024Q3", "2024Q4"], ["2025Q1", "2025Q2"]),
        (["Oct 2024", "Nov 2024", "Dec 2024"], [dt.date(2025, 1, 1), dt.date(2025, 2, 1)]),
        (["29/12/2024", "30/12/2024", "31/12/2024"], [dt.date(2025, 1, 1), dt.date(2025, 1, 2)]),
        (["2023-11-15", "2023-12-15", "2024-01-15"], [dt.date(2024, 2, 15), dt.date(2024, 3, 15)]),
        (
            ["2024-03-30T00:00+01:00", "2024-03-31T00:00+01:00", "2024-04-01T00:00+02:00"],
            [dt.date(2024, 4, 2), dt.date(2024, 4, 3)],
        ),
        ([202310.0, 202311.0, 202312.0], [202401, 202402]),
        ([202350, 202351, 202352], [202401, 202402]),
        (["Oct-24", "Nov-24", "Dec-24"], ["Jan-25", "Feb-25"]),
        (["2023-12-30", "2024-01-30", "2024-02-29"], [dt.date(2024, 3, 30), dt.date(2024, 4, 30)]),
        (
            ["2024-01-17 00:00:00+01", "2024-01-18 00:00:00+01", "2024-01-19 00:00:00+01"],
            [dt.date(2024, 1, 20), dt.date(2024, 1, 21)],
        ),
        (["2021", "2022", "2023"], [2024, 2025]),
        ([10, 20, 30], [40, 50]),
        ([0.1, 0.2, 0.3], [0.4, 0.5]),
    ],
)
def test_each_spelling_of_time_goes_on(times, expected):
    assert next_times(read({"t": times, "y": [1, 2, 3]})) == expected


def test_local_hours_survive_both_clock_changes():
    times = pd.date_range("2024-03-30", "2024-10-28", freq="h", tz="Europe/Berlin")
    for cells, steps in ((times.astype(str), len(times)), (times.tz_localize(None).astype(str), len(times))):
        history = read({"t": list(cells), "y": np.ones(len(times))})
        assert (
            history.lengths[0] == steps
            and np.isnan(history.of(0)).sum() <= 1
            and np.nanmax(history.of(0)) == 1
        )


def test_series_are_named_by_several_columns_and_end_on_their_own_days():
    table = {
        "a": ["x", "x", "x", "y", "x"],
        "b": [1, 2, 1, 1, 1],
        "t": [3, 9, 1, 5, 2],
        "y": [3, 9, 1, None, 2],
    }
    history = read(table, series=["a", "b"])
    assert history.keys.to_pydict() == {"a": ["x", "x", "y"], "b": [1, 2, 1]}
    assert history.last.tolist() == [3, 9, 5] and history.of(0).tolist() == [1, 2, 3]


def test_rows_of_one_step_are_an_error_unless_they_are_to_be_gathered():
    table = {
        "t": ["2024-01-01", "2024-01-02", "2024-01-02", "2024-01-03", "2024-01-05"],
        "y": [1, 2, 4, 5, 6],
    }
    with pytest.raises(DataError, match=r"rows 2 and 3 are both for 2024-01-02.*--aggregate sum"):
        read(table)
    np.testing.assert_array_equal(read(table, aggregate="mean").of(0), [1, 3, 5, np.nan, 6])
    np.testing.assert_array_equal(read(table, aggregate="sum", gaps="zero").of(0), [1, 6, 5, 0, 6])
    orders = {
        "t": ["2024-01-03 10:17", "2024-01-29 08:00", "2024-02-11 23:59", "2024-03-02 12:41"],
        "y": [1, 2, 3, 4],
    }
    assert read(orders, aggregate="sum", step="month").of(0).tolist() == [3, 3, 4]
    with pytest.raises(DataError, match="--step"):
        read(orders, aggregate="sum")


def test_an_item_that_stopped_selling_has_zeros_up_to_the_tables_end():
    table = {"item": ["a", "a", "b", "b", "b"], "t": [1, 2, 1, 2, 5], "y": [3, 4, 1, 1, 1]}
    history = read(table, series=["item"], gaps="zero")
    assert history.last.tolist() == [5, 5] and history.of(0).tolist() == [3, 4, 0, 0, 0]


def test_a_week_that_isnt_over_is_forecast_and_not_summed():
    days = pd.date_range("2024-01-05", "2024-02-15")  # From a Friday to a Thursday.
    history = read({"t": list(days.astype(str)), "y": [1] * len(days)}, aggregate="sum", step="week")
    np.testing.assert_array_equal(history.of(0), [np.nan, 7, 7, 7, 7, 7])
    assert next_times(history)[0] == dt.date(2024, 2, 12) and "part of its last step" in " ".join(
        history.notices
    )


def test_the_future_of_known_columns_comes_from_either_place():
    past = {"t": [1, 2, 3, 4], "y": [5, 6, 7, 8], "price": [1, 1, 2, 2], "deal": ["no", "yes", "no", "yes"]}
    future = {"t": [6, 5], "price": [4, 3], "deal": ["Yes", "no"]}
    joined = {name: own + future.get(name, [None] * 2) for name, own in past.items()}
    for history in (read(past, future, known=["price", "deal"]), read(joined, known=["price", "deal"])):
        history.check_future(np.array([0]), 2)
        assert history.lengths.tolist() == [4] and history.known[:, 4:].tolist() == [[3, 4], [1, 0], [0, 1]]
    with pytest.raises(DataError, match="'price' has no value for 6"):
        read(past, future | {"price": [None, 3]}, known=["price"]).check_future(np.array([0]), 2)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"t": ["a", "b"], "y": [1, 2]}, "row 1, column 't'"),
        ({"t": [1, None, 3], "y": [1, 2, 3]}, "row 2, column 't'"),
        ({"t": [1, 2, 3], "y": ["a", "b", "c"]}, "must hold numbers"),
        ({"t": [1, 2, 3, 10**9], "y": [1, 2, 3, 4]}, "Look for a wrong date"),
        ({"t": ["2024-01-01"], "y": [1]}, "--step"),
    ],
)
def test_a_table_that_is_no_series_is_refused(table, message):
    with pytest.raises(DataError, match=message):
        read(table)


@pytest.mark.parametrize("season", [1, 5, 12, 30])
def test_a_season_is_found_where_the_clock_has_none(season):
    random = np.random.default_rng(season)
    values = np.resize(random.normal(0, 3, season), 400) + np.arange(400) / 20 + random.normal(size=400)
    assert find_seasons([values], Clock("number", 1)) == [season]
    assert find_seasons([values], Clock("month", 1))[0] == (12 if season == 1 else season)
