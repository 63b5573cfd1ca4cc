import math
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from colonnade.tables.parse.labels import MISSING, UNSEEN, LabelIndex, label_key, loose_key, truth


def find(keys, cells):
    """The positions, which must be the same for each cell alone and in a large sliced batch."""
    index, array = LabelIndex(keys), cells if isinstance(cells, pa.Array) else pa.array(cells)
    alone = [index.lookup(array[row : row + 1]).item() for row in range(len(array))]
    batch = index.lookup(pa.concat_arrays([array] * 20)[1:])
    assert batch.dtype == np.int64 and batch.tolist() == (alone * 20)[1:]
    assert index.lookup(array[:0]).tolist() == []
    return alone


@pytest.mark.parametrize(
    ("key", "values"),
    [
        (None, [None, math.nan, "", " \t", "\u00a0", np.float32("nan"), np.datetime64("NaT", "s")]),
        ("7", [7, 7.0, "7", "7.0", " 7.00 ", np.int8(7), np.float64(7), Decimal("7.00"), b"7"]),
        ("0", [0, -0.0, "0.0", "-0.0"]),
        ("-1", [-1, -1.0, "-1.0"]),
        ("2.5", [2.5, "2.5", np.float64(2.5)]),
        ("True", [True, np.True_, "True"]),
        ("café", ["café", "cafe\u0301", " café\u00a0"]),
        ("2025-03-04", [date(2025, 3, 4), np.datetime64("2025-03-04")]),
    ],
)
def test_one_class_however_it_arrives(key, values):
    assert {label_key(value) for value in values} == {key}


def test_text_stays_as_written():
    for text in ("NA", "None", "null", "?", "007", "07.0", "1.10", "a.0", "1e3", "12345678901234567890"):
        assert label_key(text) == text


def test_loose_keys():
    groups = [
        ["2.50", "2,5", "2.5", "25e-1"],
        ["007", "7", "+7"],
        ["Yes", "TRUE", "1", "on"],
        ["no", "F", "0"],
    ]
    groups += [["2025-03-04", "2025-03-04T00:00:00", "2025-03-04 01:00+01:00"], ["Straße", "STRASSE"]]
    groups += [["1,234"], ["1.234"], ["70", "70."], ["0.1", repr(float(np.float32(0.1)))]]
    groups += [["12345678901234567890"], ["12345678901234567891"]]
    forms = [{loose_key(key) for key in group} for group in groups]
    assert all(len(form) == 1 for form in forms) and len(set.union(*forms)) == len(groups)


def test_truth():
    assert [truth(word) for word in ("YES", "t", "1", "Off", "n", "2", "")] == [True] * 3 + [False] * 2 + [
        None
    ] * 2


def test_exact_then_loose():
    cells = ["NA", " Paris ", "PARIS", "7", "2,5", "Rome", "", None]
    assert find(["Paris", "NA", "007", "2.50"], cells) == [1, 0, 0, 2, 3, UNSEEN, MISSING, MISSING]


def test_a_loose_match_must_be_the_only_one():
    assert find(["ab", "AB", "07", "007"], ["ab", "AB", "Ab", "7", "07"]) == [0, 1, UNSEEN, UNSEEN, 2]


def test_truth_words_match_only_where_they_are_truths():
    assert find(["No", "Yes"], [True, False]) == [1, 0]
    assert find(["0", "1"], ["true", "N"]) == [1, 0]
    assert find(["No", "Yes", "Maybe"], [1.0, 0.0]) == [1, 0]
    assert find(["M", "F"], ["f", "N", "0"]) == [1, UNSEEN, UNSEEN]
    assert find(["0", "1", "2"], ["no", "01"]) == [UNSEEN, 1]
    assert find(["T", "Y", "Q"], ["t", "y"]) == [0, 1]


@pytest.mark.parametrize(
    ("array", "position"),
    [
        (pa.array([7, None], pa.uint8()), 0),
        (pa.array([7.0, math.nan]), 0),
        (pa.array([Decimal("7.0"), None]), 0),
        (pa.array(["7.0", None], pa.string_view()), 0),
        (pa.array(["7", None]).dictionary_encode(), 0),
        (pa.array([0.1, None], pa.float32()), 1),
        (pa.array([date(2025, 3, 4), None]), 2),
        (pa.array([datetime(2025, 3, 4), None], pa.timestamp("ns")), 2),
        (pa.array([2**62, None], pa.timestamp("s")), UNSEEN),
        (pa.array([[7], None]), UNSEEN),
        (pa.nulls(2), MISSING),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_arrow_types(array, position):
    assert find(["7", "0.1", "2025-03-04"], array) == [position, MISSING]


def test_invisible_differences_make_no_new_label():
    assert {label_key(text) for text in ("New York\0", "New\xa0York", "\ufeffNew York \u200b")} == {
        "New York"
    }
    assert label_key("\u200b") is None
