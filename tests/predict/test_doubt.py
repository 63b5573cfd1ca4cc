"""Where a table leaves doubt, a model gives the right answers, or an error that names the way out."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import column, same_weights, trained

import colonnade
from colonnade import ConfigError, DataError
from colonnade.features.detect.table import profile
from colonnade.tables.open import open_source

INPUTS, OUTPUTS = {"city": "category", "area": "number", "rooms": "number"}, {"price": "number"}


def homes(rows=120, seed=0):
    draw = np.random.default_rng(seed)
    area, rooms = draw.integers(30, 200, rows), draw.integers(1, 6, rows)
    city = draw.choice(["Lyon", "Nice", "Paris"], rows)
    return pd.DataFrame({"city": city, "area": area, "rooms": rooms, "price": 10 * area + 50 * rooms})


def with_total(frame, place):
    total = pd.DataFrame([{"city": "Total", **frame.drop(columns="city").sum()}])
    return pd.concat([frame[:place], total, frame[place:]], ignore_index=True)


@pytest.fixture
def csv(tmp_path):
    def csv(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else content.to_csv(index=False), "utf-8")
        return path

    return csv


@pytest.fixture(scope="module")
def model():
    return trained(homes(), INPUTS, OUTPUTS)


def answers(model, data, **settings):
    result = model.predict(data, **settings)
    return column(pa.table(result), f"{model.config['output_features'][0]['name']}_predictions").tolist()


def fitted(data, name, kind):
    return trained(data, {name: kind}, {"y": "number"})


def types(data):
    return {each.name: each.left_out or each.type for each in profile(open_source(data)).columns}


# Rows


@pytest.mark.parametrize("place", [0, 120])
def test_a_total_never_trains_or_scores(csv, model, place):
    path = csv(with_total(homes(), place))
    own = trained(path, INPUTS, OUTPUTS)
    assert same_weights(own, model) and "left out 1 row" in own.statistics["notices"][0]
    assert model.evaluate(path) == model.evaluate(homes())


def test_a_split_is_that_of_the_clean_table(csv):
    split = {"split": {"type": "random", "probabilities": [0.6, 0.2, 0.2]}}
    one, other = (
        trained(each, INPUTS, OUTPUTS, preprocessing=split) for each in (homes(), with_total(homes(), 0))
    )
    assert same_weights(one, other) and one.statistics["test"] == other.statistics["test"]


def test_totals_and_shifted_rows_keep_their_places_with_null_answers(csv, model, tmp_path):
    frame, clean = with_total(homes(), 50), answers(model, homes())
    result = model.predict(frame, keep="city", batch_size=16)
    assert result["city"].tolist() == frame["city"].tolist()
    assert result["price_predictions"].isna().tolist() == [row == 50 for row in range(121)]
    assert result["price_predictions"].dropna().tolist() == pytest.approx(clean)
    assert model.predict(csv(frame), output=tmp_path / "out.parquet") == 121
    assert None not in answers(model, frame, keep_totals=True)
    shifted = csv("city,area,rooms,price\nParis,100,3,1600\nParis, France,100,3,1600\nParis,100,5,3,1600\n")
    assert [each is None for each in answers(model, shifted)] == [False, True, True]
    explained = model.explain(shifted, per_row=True, keep="city")
    assert explained["price_value"].is_null().to_pylist() == [False, True, True]
    assert explained["city"].to_pylist() == ["Paris"] * 3


def test_windows_pass_over_a_total():
    series = pd.DataFrame({"city": "Lyon", "y": np.random.default_rng(0).integers(100, 999, 60)})
    past = {"past": {"type": "timeseries", "column": "y", "preprocessing": {"window_size": 4}}}
    own = trained(
        series, past, {"next": {"type": "timeseries", "column": "y", "preprocessing": {"horizon": 1}}}
    )
    assert own.forecast(with_total(series, 60)).equals(own.forecast(series))
    assert own.predict(with_total(series, 0))["next_predictions"].isna().tolist() == [True] + [False] * 60


# Cells


def test_a_unit_is_learned_and_a_new_file_may_have_it_or_not(csv, model):
    with_units = homes().assign(area=lambda frame: frame["area"].astype(str) + " m2")
    own = trained(csv(with_units), INPUTS, OUTPUTS)
    assert types(csv(with_units))["area"] == "number" and same_weights(own, model)
    assert answers(own, homes()) == answers(own, with_units) == answers(model, with_units)
    row = {"city": "Nice", "rooms": 2}
    assert own.predict_one(row | {"area": "56 m²"}) == own.predict_one(row | {"area": 56})


def test_thousands_in_a_target(csv, model):
    frame = homes().assign(
        price=lambda own: [f"{each / 1000}k" if each > 1500 else each for each in own["price"]]
    )
    assert same_weights(trained(csv(frame), INPUTS, OUTPUTS), model)


def test_two_currencies_stop_training_but_a_few_worded_labels_stay_labels(csv):
    frame = homes().assign(price=lambda own: [f"{'$¥'[each % 4 == 0]}{each}" for each in own["price"]])
    frame["term"] = ["6 months", "1 year", "10+ years"] * 40
    assert types(csv(frame)) == {**INPUTS, "price": "number", "term": "category"}
    with pytest.raises(DataError, match="column 'price' has two units or currencies"):
        trained(csv(frame), INPUTS, OUTPUTS)


def test_other_columns_show_the_decimal_mark(csv):
    lines = [f'"{100 + row}.925","{row},43M","-1,{row:02}%"' for row in range(30)]
    path = csv("\n".join(["y,volume,change", *lines]))
    own = trained(path, {"volume": "number", "change": "number"}, {"y": "number"})
    assert set(types(path).values()) == {"number"} and all(1e5 < each < 1.3e5 for each in answers(own, path))


def test_the_trained_range_doubts_a_decimal_mark(csv):
    kg = np.random.default_rng(0).uniform(1, 9, 50).round(3)
    own, path = (
        fitted(csv(pd.DataFrame({"kg": kg, "y": kg})), "kg", "number"),
        csv('kg\n"1,250"\n"7,125"\n', "b.csv"),
    )
    with pytest.raises(DataError, match=r"'1,250' would be read as 1250.*--decimal"):
        own.predict(path)
    assert answers(own, path, decimal=",") == answers(own, {"kg": [1.25, 7.125]})


@pytest.mark.parametrize("format", ["%d-%b-%y", "%d/%m/%y"])
def test_two_digit_years_follow_training(csv, format):
    born = pd.Series(pd.date_range("1941-01-13", "2004-01-01", 90)).dt.floor("D")
    short = csv(pd.DataFrame({"born": born.dt.strftime(format), "y": born.dt.year}), "short.csv")
    full = csv(pd.DataFrame({"born": born, "y": born.dt.year}))
    own = fitted(full, "born", "date")
    assert answers(own, short) == answers(own, full) and same_weights(fitted(short, "born", "date"), own)
    assert own.predict_one({"born": "26-Jun-53"}) == own.predict_one({"born": "1953-06-26"})


def test_a_time_of_day_is_a_number_however_it_is_stored(csv):
    times = [dt.time(minute // 60, minute % 60, 7) for minute in range(0, 1440, 13)]
    frame = pd.DataFrame({"clock": times, "y": np.arange(len(times)) / 2})
    own = fitted(frame, "clock", "number")
    assert types(frame)["clock"] == types(csv(frame))["clock"] == "number"
    assert answers(own, csv(frame)) == answers(own, frame) and len(set(answers(own, frame))) == len(times)
    assert own.predict_one({"clock": "1:05:07 PM"}) == own.predict_one({"clock": dt.time(13, 5, 7)})


def test_a_frame_of_unusual_columns():
    area = homes()["area"]
    frame = pd.DataFrame(
        {"wait": pd.to_timedelta(area, "min"), "band": pd.cut(area, 3), "a": area, "b": -area}
    )
    frame = frame.assign(y=area / 2).rename(columns={"b": "a"})
    found = types(frame)
    assert (found["wait"], found["band"], len(found)) == ("number", "category", 5)
    own = trained(frame, {name: kind for name, kind in found.items() if name != "y"}, {"y": "number"})
    assert len(set(answers(own, frame))) == area.nunique()
    runs = pa.table({"city": pa.compute.run_end_encode(pa.array(["Lyon"] * 3 + ["Nice"] * 2))})
    assert open_source(runs).head()["city"].to_pylist() == ["Lyon"] * 3 + ["Nice"] * 2


def test_each_file_of_a_folder_has_its_own_spellings(csv, tmp_path):
    days = pd.Series(pd.date_range("2024-01-01", periods=100, freq="3D"))
    frame = pd.DataFrame({"day": days, "kg": np.arange(100) * 1.125, "y": np.arange(100.0)})
    own = trained(frame, {"day": "date", "kg": "number"}, {"y": "number"})
    csv(frame[:50].to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y"), "parts/a.csv")
    csv(frame[50:].to_csv(index=False, date_format="%m/%d/%Y"), "parts/b.csv")
    assert answers(own, tmp_path / "parts") == answers(own, frame)
    assert types(tmp_path / "parts")["day"] == "date"
    assert same_weights(trained(tmp_path / "parts", {"day": "date", "kg": "number"}, {"y": "number"}), own)
    csv("day,kg,y\n03/04/2024,1.5,2\n", "parts/c.csv")
    with pytest.raises(DataError, match=r"c\.csv, column 'day'.*--date_order"):
        own.predict(tmp_path / "parts")
    (tmp_path / "parts/a.csv").unlink()
    assert answers(own, tmp_path / "parts")[-1] == pytest.approx(
        answers(own, {"day": ["2024-03-04"], "kg": [1.5]})[0]
    )


def test_two_orders_in_one_file_are_an_error_however_far_apart(csv):
    own = fitted({"day": ["2024-01-01", "2024-12-31"] * 5, "y": [1, 2] * 5}, "day", "date")
    for rows in (20, 12_000):
        path = csv("day\n" + "25/03/2024\n" * rows + "".join(f"03/{day}/2024\n" for day in range(1, 31)))
        with pytest.raises(DataError, match="some dates with the day first and others with the month first"):
            own.predict(path)


def test_another_column_shows_the_order_of_day_and_month(csv):
    own = fitted(csv("day,y\n" + "25/03/2024,1\n02/11/2024,2\n" * 5), "day", "date")
    assert answers(own, csv("day,paid\n03/04/2024,03/25/2024\n", "b.csv")) == answers(
        own, {"day": ["2024-03-04"]}
    )


@pytest.mark.parametrize("code", [-999, 9999, -99.9])
def test_a_code_for_missing_is_missing_and_counted(model, caplog, code):
    coded, blank = (
        homes().assign(area=lambda own, by=by: own["area"].mask(own.index % 4 == 0, by))
        for by in (code, None)
    )
    assert answers(model, coded) == answers(model, blank) and "30 coded as missing" in caplog.text
    assert model.predict_one(coded.iloc[0]) == model.predict_one({**coded.iloc[0], "area": None})
    one, other = (trained(each, INPUTS, OUTPUTS) for each in (coded, blank))
    assert answers(one, coded) == pytest.approx(answers(other, blank), rel=1e-3)


def test_a_value_that_only_looks_like_a_code_is_kept():
    draw = np.random.default_rng(0)
    for values, value in (
        (draw.integers(5, 1500, 99), 999),
        (draw.integers(-2000, 2000, 99), -999),
        (draw.integers(0, 20, 99), 99),
        (draw.integers(0, 40, 99), -1),
    ):
        own = fitted({"x": values, "y": values / 2}, "x", "number")
        assert own.predict_one({"x": value}) != own.predict_one({"x": None})


# Tables unlike the one that trained


@pytest.mark.parametrize(
    ("name", "change", "shown"),
    [
        ("area", lambda cells: (cells * 10.76).round(), r"from 30 to 19\d in training.*from 3\d\d to 21\d\d"),
        ("area", lambda cells: cells / 100, r"from 0\.3\d* to 1\.9"),
        ("price", lambda cells: cells * 100, "another unit"),
        (
            "area",
            lambda cells: "about " + cells.astype(str),
            "100% of its cells can't be read, such as 'about",
        ),
        ("city", lambda cells: cells.map({"Lyon": 69, "Nice": 6, "Paris": 75}), "'Lyon'.*others: .*'69'"),
    ],
)
def test_a_table_unlike_the_one_that_trained_is_refused(model, tmp_path, name, change, shown):
    frame = homes(seed=1)
    frame[name] = change(frame[name])
    with pytest.raises(DataError, match=f"column '{name}'.*{shown}.*--allow_mismatch"):
        model.evaluate(frame)
    if name != "price":
        with pytest.raises(DataError, match="unlike the one that trained"):
            model.predict(frame, output=tmp_path / "out.csv")
    assert not list(tmp_path.iterdir()) and len(model.predict(frame, allow_mismatch=True)) == 120
    with pytest.raises(DataError, match="unlike the one that trained"):
        trained(homes(), INPUTS, OUTPUTS, run={"validation_set": frame})


def test_percents_as_plain_numbers_and_degrees_on_another_scale_are_refused():
    draw = np.random.default_rng(0)
    old, new = draw.integers(0, 40, (2, 200))
    for was, now in (
        [[f"{each}%" for each in old], new],
        [old, [f"{each}%" for each in new]],
        [old, new * 1.8 + 32],
    ):
        with pytest.raises(DataError, match="another unit"):
            fitted({"x": was, "y": old / 2}, "x", "number").predict({"x": now})


def test_good_tables_are_not_refused(model):
    frame = homes(600, seed=1)
    by_area = frame.sort_values("area")
    parts = [frame[:1], frame[:6], by_area[:25], by_area[-25:], frame[frame["city"] == "Nice"]]
    for part in (*parts, frame.assign(city="Metz"), frame[:2].assign(area=[900, 1200])):
        assert None not in answers(model, part)
    steps = np.arange(400)
    course = {
        "step": steps,
        "users": 10 * 1.03**steps,
        "month": [f"{2020 + each // 120}-{each // 10 % 12 + 1:02}" for each in steps],
    }
    course = pd.DataFrame(course | {"shop": [f"s{each // 2}" for each in steps], "y": steps / 2})
    own = trained(
        course[:100],
        {"step": "number", "users": "number", "month": "category", "shop": "category"},
        {"y": "number"},
    )
    for later in (
        course[100:200],
        course[100:],
        course[100:200].sample(frac=1, random_state=0).assign(users=20),
    ):
        assert own.evaluate(later)["y"]["loss"] > 0


def test_a_table_that_only_begins_oddly_is_not_refused(model):
    frame = homes(6_000, seed=1)
    frame.loc[:2_100, "city"] = np.resize(["Metz", "Caen"], 2_101)
    assert len(model.predict(frame)) == 6_000


def test_a_single_row_is_answered_and_its_cell_flagged(model, caplog):
    assert model.predict_one({"city": "Nice", "area": 1800, "rooms": 2})["price_predictions"] > 0
    assert "Column 'area': 1 far out of range (1800)" in caplog.text


# Leaks and losses


def test_notices_quote_cells_on_the_terminal_alone(csv, tmp_path, caplog):
    frame = homes().astype(str)
    frame.loc[3, "area"], frame.loc[4, "city"] = "ask ann@example.org", "bob@example.org"
    run = {"output_directory": tmp_path / "run", "test_set": csv(frame)}
    trained(csv(frame), INPUTS, OUTPUTS, run=run).evaluate(frame, output_directory=tmp_path / "again")
    assert "ann@example.org" in caplog.text and "bob@example.org" in caplog.text
    written = [path for name in ("run", "again") for path in (tmp_path / name).rglob("*") if path.is_file()]
    assert len(written) > 6 and not [path for path in written if b"example.org" in path.read_bytes()]
    notices = json.loads((tmp_path / "run/training_statistics.json").read_text())["notices"]
    assert any("1 unreadable (first in row 4)" in notice for notice in notices)


def test_training_again_must_be_asked_for(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = colonnade.Model.load(tmp_path / "model", progress=False)
    for own in (model, loaded):
        with pytest.raises(ConfigError, match="warm_start=False"):
            own.train(homes(seed=1))
    assert same_weights(loaded, model)
    loaded.train(homes(seed=1), warm_start=False)
    assert not same_weights(loaded, model)


# What only looks like a fault


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1M", "3M", "6M", "1Y", "10Y"], "category"),
        ([f"{age}{sex}" for age in range(18, 40) for sex in "MF"], "category"),
        ([f"{number} {street}" for number in range(1, 20) for street in ("Main St", "Oak Ave")], "category"),
    ],
)
def test_labels_that_begin_with_digits_stay_labels(values, kind):
    assert types({"x": np.resize(values, 400).tolist()}) == {"x": kind}


@pytest.mark.parametrize(
    "values", [[4.99, 9.99, 14.99, 19.99, 99, 199], [1, 2, 3, 4, 5, 50, 100], [12, 24, 36, 48, 60, 360]]
)
def test_real_values_far_from_the_others_are_no_codes(values):
    column = np.resize(values, 70)
    assert not fitted({"x": column, "y": column / 2}, "x", "number").statistics["notices"]


def test_a_config_names_the_codes_for_missing():
    table = {"x": np.resize([1, 2, 3, 4, 5, 99], 60), "y": np.arange(60) % 7}
    for codes, coded in ((None, 99), ([], None), ([5], 5)):
        own = fitted(table, "x", {"type": "number", "preprocessing": {"missing_codes": codes}})
        missing = own.predict_one({"x": None})
        assert [x for x in (5, 99) if own.predict_one({"x": x}) == missing] == [coded] * bool(coded)


def test_a_column_of_a_few_labels_sets_no_decimal_mark(csv):
    sizes = np.random.default_rng(0).uniform(1, 9, 60).round(3)
    table = pd.DataFrame({"x": [f"{x:.3f}" for x in sizes], "floors": ["1,2", "2,3", "1"] * 20})
    own = fitted(csv(table.assign(y=sizes.round().astype(int))), "x", "number")
    assert own.predict_one({"x": 2.5}) != own.predict_one({"x": 7.5})


def test_one_old_date_moves_no_recent_year():
    days = pd.date_range("2015-01-01", "2024-12-31", periods=200).strftime("%Y-%m-%d").tolist()
    own = fitted({"x": [*days, "1923-05-05"], "y": np.arange(201) % 50}, "x", "date")
    assert answers(own, {"x": ["15-Mar-24"]}) == answers(own, {"x": ["2024-03-15"]})


def test_rows_that_add_up_by_chance_are_data():
    reviews = {"id": range(1, 201), "text": ["Great", "Awful", "Not good at all", *["Great"] * 197]}
    amounts = np.random.default_rng(0).choice([-1299.99, 1299.99], 300)
    for table in (reviews, {"amount": amounts, "fee": (amounts * 0.03).round(2)}):
        frame = pd.DataFrame(table)
        assert len(open_source(frame).head()) == len(frame)


def test_counters_and_months_that_go_on_are_not_refused():
    draw = np.random.default_rng(0)
    old = {"day": draw.integers(1, 31, 300), "month": draw.integers(1, 7, 300), "y": draw.normal(size=300)}
    own = trained(old, {"day": "number", "month": "category"}, {"y": "number"})
    assert len(own.predict({"day": draw.integers(31, 91, 200), "month": draw.integers(7, 10, 200)})) == 200


def test_a_later_file_in_another_unit_is_refused(model, csv):
    csv(homes(2_500, seed=1), "parts/a.csv")
    path = csv(homes(seed=2).assign(area=lambda own: own["area"] * 10.76), "parts/b.csv")
    with pytest.raises(DataError, match=r"b\.csv, column 'area'.*another unit"):
        model.predict(path.parent)


def test_a_stray_address_among_a_targets_labels_is_in_no_file(tmp_path):
    table = {"x": np.arange(60) % 7, "y": [*np.resize(["a", "b", "c"], 59), "ann@example.com"]}
    trained(table, {"x": "number"}, {"y": "category"}, run={"output_directory": tmp_path, "test_set": table})
    assert not [path for path in tmp_path.rglob("*.*") if b"ann@example" in path.read_bytes()]


def test_subtotals_are_found_after_sorting_after_a_deletion_and_with_statistics_below():
    frame = homes()
    parts = [
        with_total(own, len(own)).replace("Total", f"{city} Total") for city, own in frame.groupby("city")
    ]
    whole = pd.concat([*parts, with_total(frame, 120)[-1:]], ignore_index=True)
    below = frame.drop(columns="city").agg(["min", "max", "count"]).reset_index(names="city")
    for table, rows in (
        (whole.sort_values("price"), 120),
        (whole.drop(index=3), 119),
        (pd.concat([whole, below]), 120),
    ):
        assert len(open_source(table).head()) == rows


def test_a_row_of_units_says_the_unit(csv):
    def sheet(unit, name):
        return csv(
            f"way,y\n{unit},EUR\n" + "".join(f"{5 + row * 7 % 40},{row % 9}\n" for row in range(40)), name
        )

    own = fitted(sheet("km", "km.csv"), "way", "number")
    assert answers(own, {"way": ["12 km"]}) == answers(own, {"way": [12]})
    for table in (sheet("[mi]", "mi.csv"), {"way": ["12 mi"]}):
        with pytest.raises(DataError, match="mi', but the column was in 'km'"):
            own.predict(table)


def test_more_spellings_of_cells_and_headers(csv):
    amounts = [f"{row * 3}.25{'-' * (row % 3 == 0)}" for row in range(40)]
    assert types({"balance": amounts}) == {"balance": "number"}
    own = fitted({"x": amounts, "y": np.arange(40) % 5}, "x", "number")
    assert own.predict_one({"x": "9.25-"}) == own.predict_one({"x": -9.25})
    assert types({"day": [f"{day}. Mrz 2031" for day in range(1, 29)]}) == {"day": "date"}
    for head, row in (
        ("Q1,Q2\nWhere do you live?,Do you cycle?", "East,yes"),
        (" a | b \n---+---", " 1 | 5"),
    ):
        assert len(open_source(csv(f"{head}\n" + f"{row}\n" * 9)).head()) == 9
