import json
import math
import random
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from colonnade.errors import ConfigError, DataError
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse.dates import DateParser, calendar
from colonnade.tables.parse.parsed import Context

BAD = "unreadable"


def at(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


MARCH_4, APRIL_3 = at(2025, 3, 4), at(2025, 4, 3)


def column(cells):
    return cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())


def detect(cells, dialect="comma", trained=None, format=None, training=False, **options):
    context = Context("sales.csv, column 'day'", dialect, ReadOptions(**options), trained, training)
    return DateParser.detect(column(cells), context, format)


def listed(parsed):
    bad = np.zeros(len(parsed.values), bool) if parsed.unreadable is None else parsed.unreadable
    assert np.isnan(parsed.values[bad]).all()
    return [BAD if b else None if math.isnan(v) else v for v, b in zip(parsed.values, bad, strict=True)]


def read(parser, cells):
    """The values, which must be the same for each cell alone and in a large sliced batch."""
    array = column(cells)
    copies = 1 + 40 // len(array)
    batch = listed(parser.parse(pa.concat_arrays([array] * copies)[1:]))
    alone = [listed(parser.parse(array[row : row + 1]))[0] for row in range(len(array))]
    assert batch == (alone * copies)[1:]
    return alone


def test_spellings_of_a_day():
    cells = ["2025-03-04", " 2025-3-4 ", "2025/03/04", "2025.03.04", "20250304", "2025-W10-2", "2025W102"]
    cells += ["2025-063", "4 March 2025", "4th of March, 2025", "March 4, 2025", "Mar. 4th 2025", "04-Mar-25"]
    cells += ["04MAR2025", "2025-Mar-04", "Tuesday, March 4, 2025", "45720", "1741046400", "1741046400000"]
    cells += ["2025-03-03T24:00:00", "3/4/25 12:00 AM", "2025年3月4日", "20250304000000", "202503040000"]
    parser = detect([], "arrow", {"order": "mdy"})
    assert dict(zip(cells, read(parser, cells), strict=True)) == dict.fromkeys(cells, MARCH_4)


def test_spellings_of_a_moment():
    cells = ["2025-03-04T15:30", "2025-03-04 15:30:00.000000000", "2025-03-04T15:30:00Z", "20250304T153000Z"]
    cells += ["2025-03-04T21:00+05:30", "2025-03-04 10:30:00 -0500", "2025-03-04T16:30+01", "20250304 1530"]
    cells += ["2025-03-04 15:30 UTC", "Tue, 04 Mar 2025 10:30:00 EST", "Tue Mar  4 15:30:00 2025"]
    cells += ["March 4, 2025 at 3:30 p.m.", "2025/03/04 3:30:00 PM", "4 Mar 2025, 3:30pm", "45720.6458333333"]
    cells += [
        "2025-03-04T16:30+01:00[Europe/Paris]",
        "2025-03-04 16:30 Europe/Paris",
        "Mar 4 2025 9pm +05:30",
    ]
    cells += ["Tue Mar 04 2025 16:30:00 GMT+0100 (Central European Time)", "04/Mar/2025:15:30:00 +0000"]
    expected = dict.fromkeys(cells, at(2025, 3, 4, 15, 30))
    assert dict(zip(cells, read(detect([]), cells), strict=True)) == expected


def test_months_years_and_centuries():
    cells = ["2025-03", "March 2025", "3/2025", "2025", "31/12/68", "31/12/69"]
    values = [*[at(2025, 3, 1)] * 3, at(2025, 1, 1), at(2068, 12, 31), at(1969, 12, 31)]
    assert read(detect([]), cells) == values


@pytest.mark.slow
def test_impossible_dates_are_unreadable():
    cells = ["2025-02-30", "30/02/2025", "20250230", "2025-13-01", "13/13/2025", "2025-366", "2025-W54-1"]
    cells += [
        "2025-03-04 25:00",
        "2025-03-04 10:61",
        "2025/03/04 13:00 PM",
        "2025-03-04 10:00 XYZ",
        "0000-01-01",
    ]
    cells += ["2025-03-04T10:00+25:00", "2025-03-04 10:00 No/Where", "2025-03-04 10:00 (Paris)", "Foo 4 2025"]
    cells += ["abc", "7", "1e999", "10:30"]
    parser = detect(["2025-03-04"])
    assert read(parser, [*cells, "2025-03-04", "", "N/A", None]) == [BAD] * len(cells) + [
        MARCH_4,
        *[None] * 3,
    ]


def test_one_cell_settles_the_order_and_the_contrary_is_unreadable():
    cells = ["03/04/2025", "25/03/2025", "03/25/2025"]
    assert read(detect(cells[:2]), cells) == [APRIL_3, at(2025, 3, 25), BAD]
    assert read(detect(cells[::2]), cells) == [MARCH_4, BAD, at(2025, 3, 25)]


def test_an_order_that_stays_ambiguous():
    cells = ["03/04/2025"]
    trained = json.loads(json.dumps(detect(["03/25/2025"]).convention()))
    assert read(detect(cells, trained=trained), cells) == [MARCH_4]
    assert read(detect(cells, trained=trained, date_order="dmy"), cells) == [APRIL_3]
    assert read(detect([*cells, "25/03/2025"], trained=trained), cells) == [APRIL_3]
    assert read(detect([], "arrow", trained), [*cells, "25/03/2025"]) == [MARCH_4, at(2025, 3, 25)]
    assert read(detect([], "arrow"), [*cells, "03/03/2025"]) == [BAD, at(2025, 3, 3)]
    for other in ({}, {"dialect": "semicolon", "trained": trained}):
        with pytest.raises(DataError, match=r"column 'day'.*03/04/2025.*--date_order.*datetime_format"):
            detect(cells, **other)


def test_dots_suggest_that_the_day_is_first():
    parser = detect(["03.04.2025"])
    assert read(parser, ["03.04.2025"]) == [APRIL_3]
    assert "--date_order mdy" in parser.notice


@pytest.mark.parametrize(
    ("format", "cell"),
    [("%m/%d/%Y", "03/04/2025"), ("%Y-%d-%m", "2025-04-03"), ("%y/%m/%d", "25/03/04"), ("%d%m%y", "040325")],
)
def test_a_format_is_tried_first(format, cell):
    for sample in ([cell], []):
        assert read(detect(sample, format=format), [cell, "4 March 2025", "x"]) == [MARCH_4, MARCH_4, BAD]


def test_a_format_reads_integers():
    array = pa.array([250304, None])
    assert read(detect(array, format="%y%m%d"), array) == [MARCH_4, None]


def test_a_later_file_may_differ_from_the_format():
    cells = ["03/04/2025", "03/25/2025"]
    assert read(detect(cells, format="%d/%m/%Y", training=True), cells) == [APRIL_3, BAD]
    parser = detect(cells, format="%d/%m/%Y")
    assert read(parser, cells) == [MARCH_4, at(2025, 3, 25)]
    assert "datetime_format" in parser.notice
    assert read(detect(cells[:1], format="%d/%m/%Y", date_order="mdy"), cells[:1]) == [MARCH_4]


@pytest.mark.parametrize("format", ["dd/mm/yyyy", "%Q", "%d %d"])
def test_a_bad_format_is_named(format):
    with pytest.raises(ConfigError, match="datetime_format"):
        detect([], format=format)


def test_a_column_of_numbers_has_one_unit():
    unix = pa.array([1741046400, 1741046401, 0, -86400, 45720])
    assert read(detect(unix), unix) == [MARCH_4, MARCH_4 + 1, 0, -86400, 45720]
    assert read(detect([], "arrow", detect(unix).convention()), unix) == [
        MARCH_4,
        MARCH_4 + 1,
        0,
        -86400,
        MARCH_4,
    ]
    serials = [at(1900, 1, 1), BAD, at(1900, 3, 1), BAD]
    assert read(detect(["45720"]), ["1", "60", "61", "20250304"]) == serials
    assert read(detect(["2025"]), ["20250304"]) == [BAD]


@pytest.mark.parametrize(
    "array",
    [
        pa.array([date(2025, 3, 4), None]),
        pa.array([date(2025, 3, 4), None], pa.date64()),
        *(pa.array([datetime(2025, 3, 4), None], pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")),
        pa.array([datetime(2025, 3, 4, tzinfo=UTC), None], pa.timestamp("us", "Asia/Tokyo")),
        pa.array([20250304, None], pa.int32()),
        pa.array([45720.0, math.nan]),
        pa.array([1741046400 * 10**9, None]),
        pa.array(["2025-03-04", None], pa.string_view()),
        pa.array(["2025-03-04", None]).dictionary_encode(),
    ],
    ids=lambda array: str(array.type),
)
def test_arrow_types(array):
    parser = detect(array, "arrow")
    assert read(parser, array) == [MARCH_4, None]
    assert listed(parser.parse(array[:0])) == []


@pytest.mark.parametrize(
    "array", [pa.array([[1], None]), pa.array([True, None]), pa.array([2**62, None], pa.timestamp("s"))]
)
def test_values_that_are_no_date(array):
    assert read(detect(array, "arrow"), array) == [BAD, None]
    assert read(detect(pa.nulls(2), "arrow"), pa.nulls(2)) == [None, None]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f+00:00", "%Y%m%d%H%M%S", "%Y/%m/%d %H:%M:%S"),
        *("%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y %H:%M:%S,%f"),
    ],
)
def test_any_spelling_gives_the_same_floats(form):
    rng = random.Random(0)
    start = datetime(1600, 1, 1)
    moments = [start + timedelta(0, rng.randrange(2 * 10**10), rng.randrange(10**6)) for _ in range(300)]
    moments = moments if "%f" in form else [moment.replace(microsecond=0) for moment in moments]
    cells = [moment.strftime(form) for moment in moments]
    expected = read(detect([]), pa.array(moments))
    assert read(detect(cells), cells) == read(detect(cells, format=form), cells) == expected


@pytest.mark.parametrize("order", [None, "dmy", "mdy"])
def test_a_cell_does_not_depend_on_its_batch(order):
    rng = random.Random(1)
    days = [
        "2024-02-29",
        "2025-02-29",
        "0001-01-01",
        "9999-12-31",
        "3/4/25",
        "13/4/2025",
        "4-13-2025",
        "1/2/3",
    ]
    days += ["2025/3/4", "1.2-2025", "20250304", "45720", "?"]
    clocks = ["", " 0:00", "T23:59", " 12:30:59", " 13:00:00", " 24:00", " 10:00:60", "T10:00:00.25", " 10"]
    ends = ["", "", "Z", " AM", " PM", "+01", "-23:59", "+2400", "+01:60", " "]
    cells = [day + clock + end for day in days for clock in clocks for end in ends]
    rng.shuffle(cells)
    parser = detect([], date_order=order)
    values = read(parser, cells)
    read(parser, [cell for cell, value in zip(cells, values, strict=True) if value != BAD])


def test_calendar_agrees_with_datetime():
    seconds = np.random.default_rng(0).integers(-(10**10), 10**10, 200).astype(float)
    parts = calendar(np.append(seconds, np.nan))
    assert all(np.isnan(values[-1]) and values.dtype == np.float64 for values in parts.values())
    for row, second in enumerate(seconds):
        alone = calendar(seconds[row : row + 1])
        assert all(alone[name].tolist() == [values[row]] for name, values in parts.items())
        time = (datetime(1970, 1, 1) + timedelta(seconds=second)).timetuple()
        assert {name: values[row] for name, values in parts.items()} == pytest.approx(
            {"days": second / 86400, "year": time.tm_year, "month": time.tm_mon, "day": time.tm_mday}
            | {"day_of_year": time.tm_yday, "weekday": time.tm_wday}
            | {"hour": time.tm_hour + time.tm_min / 60 + time.tm_sec / 3600}
        )


def test_serial_numbers_that_count_from_1904():
    assert read(detect(["44258"], excel_epoch=1904), ["44258", "0", "-1"]) == [MARCH_4, at(1904, 1, 1), BAD]
    with pytest.raises(ConfigError, match="--excel_epoch"):
        ReadOptions(excel_epoch=1970)


@pytest.mark.parametrize(
    "text",
    [
        "2023.03.07.",
        "2023. március 7.",
        "Dienstag, 7. März 2023",
        "07.Mär.2023",
        "07-mar-2023",
        "mar, 7 de marzo de 2023",
        "terça-feira, 7 de março de 2023",
        "7 MARS 23",
        "7 марта 2023 г.",
        "7 mrt 2023 00:00",
        "2023년 3월 7일",
        "2023年3月7日",
    ],
)
def test_months_have_names_in_other_languages(text):
    assert DateParser().read(text) == DateParser().read("2023-03-07")


def test_a_columns_other_months_settle_a_name_that_means_two():
    def read(*texts):
        parser = DateParser.detect(pa.array(texts), Context("c", "comma", ReadOptions()))
        return parser.read(texts[0])

    assert read("3 listopada 2023", "1 stycznia 2023") == read("2023-11-03")
    assert read("3. listopada 2023", "1. siječnja 2023") == read("2023-10-03")
    assert read("3 listopada 2023") == float("inf")
