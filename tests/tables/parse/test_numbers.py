import json
import math
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from colonnade.errors import DataError
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.parse.parsed import Context
from colonnade.tables.parse.units import Units

BAD = "unreadable"


def detect(cells, dialect="comma", trained=None, **options):
    context = Context("sales.csv, column 'price'", dialect, ReadOptions(**options), trained)
    return NumberParser.detect(pa.array(cells, pa.string()), context)


def listed(parsed):
    assert parsed.values.dtype == np.float64 and parsed.values.flags.writeable
    assert parsed.unreadable is None or parsed.unreadable.any()
    bad = np.zeros(len(parsed.values), bool) if parsed.unreadable is None else parsed.unreadable
    assert np.isnan(parsed.values[bad]).all()
    return [BAD if b else None if math.isnan(v) else v for v, b in zip(parsed.values, bad, strict=True)]


def read(parser, cells):
    """The values, which must be the same for each cell alone and in a large sliced batch."""
    array = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())
    alone = [listed(parser.parse(array[row : row + 1]))[0] for row in range(len(array))]
    copies = 1 + 40 // len(array)
    assert listed(parser.parse(pa.concat_arrays([array] * copies)[1:])) == (alone * copies)[1:]
    return alone


def test_spellings_with_a_decimal_dot():
    cases = {"1.5": 1.5, " 7 ": 7, "+3": 3, "−2.5": -2.5, ".5": 0.5, "5.": 5, "1e3": 1000, "1.5E-2": 0.015}
    cases |= {"2,192,098": 2192098, "1,234.5": 1234.5, "12,34,567.5": 1234567.5, "1'234.5": 1234.5, "007": 7}
    cases |= {"1 234": 1234, "1\u00a0234": 1234, "1\u202f234\u202f567": 1234567, "1’234": 1234}
    cases |= {"13%": 0.13, "+13%": 0.13, "-0.7 %": -0.007, "1,250%": 12.5, ".5%": 0.005, "(5%)": -0.05}
    cases |= {"$1,234.50": 1234.5, "-$5": -5, "$-5": -5, "5 USD": 5}
    cases |= {"(1,234.5)": -1234.5, "($5)": -5, "$(5)": -5, "$ (5.25)": -5.25}
    assert read(detect(["1.5"]), list(cases)) == list(cases.values())
    for cell, value in {"5 €": 5, "₹ 1,00,000": 100000, "CHF 12.5": 12.5}.items():
        assert read(detect(["1.5"]), [cell]) == [value]


def test_spellings_with_a_decimal_comma():
    cases = {"4,1": 4.1, "1.234,5": 1234.5, "1.234": 1234, "1,234": 1.234, "1 234,5 €": 1234.5}
    cases |= {"12,5 %": 0.125, "1,5e3": 1500, "EUR 3,50": 3.5, "1.5": BAD, "1,234.5": BAD, "1,234,567": BAD}
    assert read(detect(["4,1"], "semicolon"), list(cases)) == list(cases.values())


def test_missing_words():
    cells = [None, "", "  ", "NaN", "nan", "?", " ? ", "NA", "n/a", "None", "NULL", "-", "#N/A", "<NA>", "."]
    assert read(detect(cells), cells) == [None] * len(cells)


@pytest.mark.parametrize("sample", [["1.5"], ["1"]])
def test_junk_is_never_a_number(sample):
    cells = [
        "abc",
        "inf",
        "-Infinity",
        "1e999",
        "14.6 9",
        "1_000",
        "0x10",
        "١٢",
        "1.2.3",
        "1,23,4",
        "1e",
        "e5",
    ]
    cells += [
        "--5",
        "5-3",
        "(-5)",
        "(5",
        "$",
        "%",
        "$5%",
        "1,234 567.5",
        "nan(1)",
        "2025-03-04",
        "5 kg",
        "()",
    ]
    assert read(detect(sample), cells) == [BAD] * len(cells)


def test_a_cell_that_contradicts_the_column_is_unreadable():
    cells = ["1.5", "2.25", "3,5"]
    assert read(detect(cells), cells) == [1.5, 2.25, BAD]


def test_many_such_cells_are_a_second_spelling():
    dots, commas = ([f"{whole}{mark}5" for whole in range(20)] for mark in ".,")
    assert read(detect(dots + commas), ["1.5", "2,5"]) == [1.5, 2.5]
    with pytest.raises(DataError, match=r"decimal point and others with a decimal comma.*--decimal"):
        detect([*dots, *commas, "1.234"])
    with pytest.raises(DataError, match="decimal point and others with a decimal comma"):
        detect(dots).parse(pa.array(commas))
    assert listed(detect(dots, decimal=".").parse(pa.array(commas))) == [BAD] * 20


@pytest.mark.parametrize(
    ("dialect", "cell", "value", "noticed"),
    [
        ("comma", "1.234", 1.234, False),
        ("arrow", "1.234", 1.234, False),
        ("tab", "1.234", 1.234, True),
        ("comma", "1,234", 1234, True),
        ("semicolon", "1,234", 1.234, True),
        ("tab", "$1,234", 1234, True),
        ("semicolon", "kr. 50", 50, False),
    ],
)
def test_the_dialect_suggests_a_reading(dialect, cell, value, noticed):
    parser = detect([cell, "12"], dialect)
    assert read(parser, [cell]) == [value]
    assert (parser.notice is not None) == noticed
    assert not noticed or ("--decimal" in parser.notice and cell in parser.notice)


@pytest.mark.parametrize(("dialect", "cell"), [("tab", "1,234"), ("json", "1,234"), ("semicolon", "1.234")])
def test_a_toss_up_names_the_value_and_the_flag(dialect, cell):
    with pytest.raises(DataError, match=rf"column 'price'.*'{cell}'.*--decimal"):
        detect([cell], dialect)


@pytest.mark.parametrize(
    ("cell", "value"), [("1.5", 1.234), ("1.234e5", 1.234), ("(1,5)", 1234), ("1.000.000", 1234)]
)
def test_one_late_cell_settles_a_toss_up(cell, value):
    parser = detect(["1.234", None] * 500 + [cell], "semicolon")
    assert (read(parser, ["1.234"]), parser.notice) == ([value], None)


def test_thin_evidence_against_the_dialect_is_mentioned():
    parser = detect(["1.234", "5.678", "9,5"])
    assert read(parser, ["1.234"]) == [1234]
    assert "--decimal '.'" in parser.notice


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"decimal": ","}, 1.234),
        ({"decimal": "."}, 1234),
        ({"thousands": ","}, 1234),
        ({"thousands": ""}, 1.234),
    ],
)
def test_options_settle_it(options, value):
    parser = detect(["1,234"], "tab", **options)
    assert (read(parser, ["1,234"]), parser.notice) == ([value], None)


def test_training_settles_it_only_in_its_own_dialect_and_yields_to_evidence():
    trained = json.loads(json.dumps(detect(["4,1"], "tab").convention()))
    assert read(detect(["1,234"], "tab", trained), ["1,234"]) == [1.234]
    assert read(detect(["1,234", "1.5"], "tab", trained), ["1,234", "1.5"]) == [1234, 1.5]
    assert read(detect(["1.234"], "comma", trained), ["1.234"]) == [1.234]
    with pytest.raises(DataError):
        detect(["1,234"], "pipe", trained)


def test_decimals_after_a_sample_of_integers():
    cells = ["1.5", "2,5", "1.234", "1,234", "1,234,567"]
    assert read(detect(["1", "2"]), cells) == [1.5, 2.5, 1.234, 1234, 1234567]
    assert read(detect(["1", "2"], "semicolon"), cells) == [1.5, 2.5, BAD, 1.234, 1234567]


@pytest.mark.parametrize(
    ("training", "values"),
    [
        (["7"], [1.234, BAD]),
        (["4,1"], [1.234, 1.234]),
        (["1.000,5"], [1234, 1.234]),
        (["0.5"], [1.234, 1234]),
    ],
)
def test_single_rows_follow_training(training, values):
    parser = detect([], "arrow", detect(training, "semicolon").convention())
    assert read(parser, ["1.234", "1,234", "1.5", "1,5"]) == [*values, 1.5, 1.5]


@pytest.mark.parametrize(
    ("array", "values"),
    [
        (pa.array([1, None, 2**63 - 1]), [1, None, 2.0**63]),
        (pa.array([2**64 - 1], pa.uint64()), [2.0**64]),
        (pa.array([0.5, math.nan, None, math.inf, -math.inf], pa.float32()), [0.5, None, None, BAD, BAD]),
        (pa.array(np.array([0.5], np.float16)), [0.5]),
        (pa.array([True, False, None]), [1, 0, None]),
        (pa.array([Decimal("1234.57"), Decimal("1e-9"), None]), [1234.57, 1e-9, None]),
        (pa.nulls(2), [None, None]),
        (pa.array(["1.5", "x", None, "$2"], pa.large_string()), [1.5, BAD, None, 2]),
        (pa.array(["1.5", "x", None], pa.string_view()), [1.5, BAD, None]),
        (pa.array(["1.5", "x", None]).dictionary_encode(), [1.5, BAD, None]),
        (pa.RunEndEncodedArray.from_arrays([2, 3], [1.5, None]), [1.5, 1.5, None]),
        (pa.array([b"1.5", b"\xff", None]), [1.5, BAD, None]),
        (pa.array([[1], None]), [BAD, None]),
        (pa.array([1, None], pa.timestamp("s")), [BAD, None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_arrow_types(array, values):
    parser = NumberParser.detect(array, Context("t", "arrow", ReadOptions()))
    assert read(parser, array) == values
    assert listed(parser.parse(array[:0])) == []


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("grouper", ["", "other", " ", "\u00a0", "'"])
def test_any_spelling_gives_the_same_floats(decimal, grouper):
    rng = random.Random(0)
    grouper = {".": ",", ",": "."}[decimal] if grouper == "other" else grouper
    numbers = [Decimal(rng.randrange(-(10**10), 10**10)).scaleb(-rng.randrange(12)) for _ in range(300)]
    for form, scale in (("{}", 0), (" {} €", 0), ("${}", 0), ("{}%", 2)):
        marks = str.maketrans({".": decimal, ",": grouper})
        cells = [form.format(f"{number.scaleb(scale):,f}".translate(marks)) for number in numbers]
        assert read(detect(cells, "pipe"), cells) == [float(number) for number in numbers]


@pytest.mark.parametrize("dialect", ["comma", "semicolon"])
@pytest.mark.parametrize("sample", [["1"], ["1.5"], ["1,5"]])
@pytest.mark.parametrize("thousands", [None, "", " "])
def test_a_cell_does_not_depend_on_its_batch(dialect, sample, thousands):
    rng = random.Random(1)
    pieces = [*"0159..,,-+e k%€€()'/\n−", "12", "234", "234", "000", "nan", "inf", "E9"]
    cells = ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(2000)]
    # As detected, it would refuse a column that has many cells of the other decimal mark.
    found = detect(sample, dialect, thousands=thousands)
    parser = NumberParser(dialect, found.decimal, thousands, found.guesses, Units("€"))
    values = read(parser, cells)
    readable = [cell for cell, value in zip(cells, values, strict=True) if value != BAD]
    assert len(readable) > 300
    read(parser, readable)


def test_written_booleans_and_full_width_digits():
    cells = ["true", " FALSE", "１２．５", "yes"]
    for copies in (1, 20):
        assert listed(NumberParser().parse(pa.array(cells * copies))) == [1, 0, 12.5, BAD] * copies
