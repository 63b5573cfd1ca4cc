"""Numbers with units, letters for thousands, durations and times of day."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

from colonnade import DataError
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.parse.parsed import Context

NAN = float("nan")


def parser(cells, trained=None, **options):
    convention = trained and parser(trained).convention()
    return NumberParser.detect(pa.array(cells), Context("c", "comma", ReadOptions(**options), convention))


def read(cells, trained=None, **options):
    """The values, which must be the same one by one and in bulk."""
    own = parser(cells, trained, **options)
    few, many = (own.parse(pa.array(cells * times)).values for times in (1, 20))
    np.testing.assert_array_equal(few, many[: len(cells)])
    return pytest.approx(few.tolist(), nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["104.5 bhp", "97 BHP", "88", "null bhp"], [104.5, 97, 88, NAN]),
        (["56 m2", "56m²", "1,200.5 sq m"], [56, 56, 1200.5]),
        (["1.234 kg", "2,5 kg"], [1234, 2.5]),
        (["21.5°C", "-3 °C"], [21.5, -3]),
        (["300 K", "290.5 K", "280 K"], [300, 290.5, 280]),
        (["3 stars", "4 stars", "1 star"], [3, 4, 1]),
        (["$10/hr", "$12.50/hr", "$9"], [10, 12.5, 9]),
        (["1st", "2nd", "13th"], [1, 2, 13]),
        (["2.4k", "900", "1.2M", "3m", "2B"], [2400, 900, 1.2e6, 3e6, 2e9]),
        (["17,43M", "900,5K"], [17.43e6, 900.5e3]),
        (["€1.2m", "500 k€", "7 EUR"], [1.2e6, 5e5, 7]),
        (["5 m", "7.5m"], [5, 7.5]),
        (["12", "221B", "7"], [12, NAN, 7]),
        (["31", "44", "58", "20", "73", "6 months"], [31, 44, 58, 20, 73, NAN]),
        (["1:23:45", "25:00:00", "-0:00:01.5"], [5025, 90000, -1.5]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["9:30 AM", "12:15 am", "3pm", "14:00", "09:30:15"], [34200, 900, 54000, 50400, 34215]),
        (["1h 30m", "45m", "2 hours", "PT1H", "14h30"], [5400, 2700, 7200, 3600, 52200]),
        (["45 min", "90 mins", "30"], [45, 90, 30]),
        (["1 day, 2:03:04", "-1 days +23:00:00"], [93784, -3600]),
        ([dt.timedelta(minutes=2), None], [120, NAN]),
        ([dt.time(1, 0, 1), None], [3601, NAN]),
        (["12 Main St", "4 Elm St"], [NAN, NAN]),
        (["850", "920", "990", "1.050"], [850, 920, 990, 1050]),
    ],
)
def test_cells_are_read_as_people_mean_them(cells, values):
    assert values == read(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["5 kg", "6 lb"],
        ["$5", "¥600"],
        ["5 €", "6 CHF"],
        ["2 km", "45 min"],
        ["13%", "45%", "20", "33"],
        ["1h 30m", "45"],
        ["23.4 kmpl"] * 50 + ["17.3 km/kg"],
    ],
)
def test_two_units_in_one_column_are_an_error(cells):
    with pytest.raises(DataError, match="two units or currencies") as raised:
        parser(cells)
    assert repr(cells[0]) in str(raised.value)


@pytest.mark.parametrize(("first", "later"), [("$5", "€6"), ("5 kg", "6 lb")])
def test_so_is_a_second_unit_after_the_first_rows(first, later):
    with pytest.raises(DataError, match=f"two units or currencies: '{later}'"):
        parser([first]).parse(pa.array([first] * 30 + [later]))


def test_a_new_file_may_have_the_trained_unit_or_not_but_no_other():
    assert read(["56", "57 m²"], trained=["20 m2"]) == read(["56 m2", "57 m2"], trained=["20"]).expected
    assert read(["1h 30m", "2 h", "15"], trained=["45 min"]) == [90, 120, 15]
    assert read([dt.timedelta(hours=1)], trained=["45 min"]) == [60]
    with pytest.raises(DataError, match=r"'77 kW'.*'hp' in training.*--allow_mismatch"):
        parser(["77 kW"], trained=["104 bhp"])
    assert read(["77 PS"], trained=["104 bhp"], allow_mismatch=True) == [77]


def test_a_single_row_in_another_unit_is_unreadable():
    context = Context("c", "arrow", ReadOptions(), parser(["$5"]).convention())
    values, unreadable = NumberParser.detect(pa.nulls(0, pa.string()), context).parse(pa.array(["€5", "$5"]))
    assert unreadable.tolist() == [True, False] and values[1] == 5


def test_what_training_learned_of_a_column_holds_for_every_later_table():
    assert read(["45:40", "1:02:03"], trained=["45:40", "20:00"]) == [2740, 3723]
    assert read(["7:10", "0:00:00", "1:02:03"], trained=["7:10", "18:00"]) == [25800, 0, 3723]
    assert read(["6 months"], trained=["31", "44", "58", "20", "73", "6 months"]) == [NAN]
    with pytest.raises(DataError, match="two units"):
        parser(["90 min", "2 h"], trained=["90", "45"])
