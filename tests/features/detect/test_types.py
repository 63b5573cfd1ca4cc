"""The type of each column, as `profile` judges it."""

import datetime as dt
import json
import subprocess
import sys
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from colonnade.features.detect import census, profile
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions

ROWS = 300
DRAW = np.random.default_rng(0)
DAYS = [dt.date(2024, 1, 1) + dt.timedelta(day) for day in range(ROWS)]
AMOUNTS = DRAW.uniform(1, 9000, ROWS)
WORDS = ["late", "parcel", "my", "was", "card", "lost", "again", "why"]


def cycle(*values):
    return [values[row % len(values)] for row in range(ROWS)]


def judged(cells, name="x"):
    (column,) = profile(open_source({name: cells})).to_dict()["columns"]
    return column


CASES = {
    "floats that all differ": ("x", AMOUNTS, "number", None),
    "whole numbers that all differ": ("x", DRAW.choice(10**6, ROWS, replace=False), "number", None),
    "money": ("x", [f"${amount:,.2f}" for amount in AMOUNTS], "number", None),
    "decimal commas": ("x", [f"{amount:.2f}".replace(".", ",") for amount in AMOUNTS], "number", None),
    "percents": ("x", cycle("+13%", "-5%", "0%"), "number", None),
    "decimals": ("x", [Decimal(f"{amount:.2f}") for amount in AMOUNTS], "number", None),
    "a few counts": ("x", cycle(0, 1, 2), "number", None),
    "two measurements": ("x", cycle(0.5, 8.25), "number", None),
    "numbers with a slip": ("x", [*cycle("1", "2", "3")[1:], "oops"], "number", None),
    "many infinities": ("x", cycle(0.5, np.inf, 2.0), "number", None),
    "versions": ("x", cycle("1.2.10", "1.3.11", "2.1.12"), "category", None),
    "a frequent open class": ("x", cycle("0", "1", "2", "3", "4", "5+"), "category", None),
    "leading zeros": ("x", cycle("007", "012", "130"), "category", None),
    "zip codes": ("Zip Code", cycle(90210, 10001, 60601), "category", None),
    "a repeated id": ("storeID", cycle(4, 8, 15), "category", None),
    "a count of things with ids": ("num_id", cycle(4, 8, 15), "number", None),
    "a word that ends like id": ("paid", cycle(4, 8, 15), "number", None),
    "zero and one": ("x", cycle(0, 1), "binary", None),
    "booleans": ("x", cycle(True, False, None), "binary", None),
    "spellings of yes": ("x", cycle("Yes", "no", " YES", "N/A", "true"), "binary", None),
    "two labels": ("x", cycle("two", "four", "?"), "binary", None),
    "NA as a third label": ("x", cycle("EU", "US", "NA"), "category", None),
    "true, false and a rare third": ("x", [*cycle("true", "false")[1:], "maybe"], "category", None),
    "a tick box": ("x", cycle("x", None, None), "category", None),
    "typed days": ("x", DAYS, "date", None),
    "moments": ("x", [dt.datetime(*day.timetuple()[:3], 9, tzinfo=dt.UTC) for day in DAYS], "date", None),
    "written days": ("x", [f"{day:%d %b %Y}" for day in DAYS], "date", None),
    "days as digits": ("x", [int(f"{day:%Y%m%d}") for day in DAYS], "date", None),
    "Unix times": ("created_at", 1_700_000_000 + np.arange(ROWS), "date", None),
    "Excel days": ("Order Date", 45_000 + np.arange(ROWS), "date", None),
    "durations": ("run_time", 45_000 + np.arange(ROWS), "number", None),
    "a run of years": ("year", 1700 + np.arange(ROWS), "number", None),
    "a counter": ("x", np.arange(ROWS), "number", "identifier"),
    "part of a shuffled counter": ("x", DRAW.permutation(400)[:ROWS] + 1.0, "number", "identifier"),
    "a scattered id": ("order_id", DRAW.choice(10**9, ROWS, replace=False), "category", "identifier"),
    "uuids": ("x", [str(uuid.UUID(bytes=DRAW.bytes(16))) for _ in DAYS], "category", "identifier"),
    "a constant": ("x", cycle("7", "7.0"), "number", "constant"),
    "a constant with a gap": ("x", [*cycle("a")[1:], None], "category", "constant"),
    "nothing": ("x", cycle(None, " ", "?"), "category", "empty"),
    "not a number": ("x", np.full(ROWS, np.nan), "category", "empty"),
}


@pytest.mark.parametrize("case", CASES)
def test_types(case):
    name, cells, kind, left_out = CASES[case]
    column = judged(cells, name)
    assert (column["type"], column["left_out"]) == (kind, left_out)


def test_every_format_is_judged_alike(tmp_path):
    table = pa.table({f"{at} {name}": cells for at, (name, cells, _, _) in enumerate(CASES.values())})
    pq.write_table(table, tmp_path / "t.parquet")
    pyarrow.csv.write_csv(table, tmp_path / "t.csv")
    typed, written = (profile(open_source(tmp_path / name)).to_dict() for name in ("t.parquet", "t.csv"))
    assert typed["columns"] == written["columns"]
    assert json.loads(json.dumps(written))["read"]["delimiter"] == ","


def test_prose_is_text_and_long_labels_are_not():
    assert judged([" ".join(DRAW.choice(WORDS, 7)) for _ in range(ROWS)])["type"] == "text"
    assert judged([f"我的包裹第{row}天还没有送到" for row in range(ROWS)])["type"] == "text"
    assert (
        judged(cycle("I agree with all of it", "I agree with some of it", "Not at all"))["type"] == "category"
    )


def test_records_are_left_out():
    column = judged(pa.array(cycle({"a": 1}, {"a": 2}, None)))
    assert "records" in column["left_out"]
    assert column["missing"] == ROWS // 3


def test_a_tiny_table_keeps_its_real_columns():
    table = {
        "id": [1, 2, 3, 4],
        "index": [0, 1, 2, 3],
        "rooms": [1, 2, 3, 4],
        "city": ["Oslo", "Rome", "Bern", "New York"],
    }
    columns = profile(open_source(table)).to_dict()["columns"]
    assert [column["left_out"] for column in columns] == ["identifier", "identifier", None, None]


def test_missing_cells_are_those_that_the_type_takes_as_missing():
    gaps = [None, " ", "?", " n/a ", "NA"]
    assert judged([*map(str, AMOUNTS), *gaps])["missing"] == 5
    assert judged([*map(str, DAYS), *gaps])["missing"] == 5
    assert judged([*cycle("yes", "no"), *gaps])["missing"] == 5
    assert judged([*cycle("a", "b", "c"), *gaps])["missing"] == 2


def test_late_and_rare_values_count_though_the_sample_is_small(monkeypatch):
    monkeypatch.setattr(census, "SAMPLE_ROWS", 500)
    rows = 60_000
    table = {
        "counter": [*map(str, range(rows - 1)), "0.5"],
        "flag": ["0", "1"] * (rows // 2 - 1) + ["0", "2.5"],
        "rare": ["no"] * (rows - 1) + ["yes"],
        "late": [None] * (rows // 2) + [str(day) for day in DAYS] * 100,
        "sorted": [*map(str, range(rows // 2))] + ["a", "b", "c"] * (rows // 6),
        "customer": [f"c{row // 20}" for row in range(rows)],
        "key": [f"k{row}" for row in range(rows)],
    }
    found = profile(open_source(table))
    assert found.rows == rows
    assert {len(column.census.sample) for column in found.columns} == {500}
    assert [(column.type, column.missing, column.left_out) for column in found.columns] == [
        ("number", 0, None),
        ("number", 0, None),
        ("binary", 0, None),
        ("date", rows // 2, None),
        ("category", 0, None),
        ("category", 0, None),
        ("category", 0, "identifier"),
    ]


def test_the_sample_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(census, "SAMPLE_BYTES", 50_000)
    (column,) = profile(open_source({"x": [f"{row} " + "word " * 200 for row in range(ROWS)]})).columns
    assert column.type == "text"
    assert 0 < column.census.sample.nbytes < 60_000


def test_an_ambiguous_spelling_gives_a_notice_that_names_its_flag(tmp_path):
    path = tmp_path / "t.tsv"
    path.write_text("amount\tday\n1,234\t03/04/2025\n2,345\t04/05/2025\n3,456\t05/06/2025\n")
    found = profile(open_source(path))
    assert [column.type for column in found.columns] == ["number", "date"]
    assert "--decimal" in found.notices[0]
    assert "--date_order" in found.notices[1]
    assert not profile(open_source(path, ReadOptions(decimal=",", date_order="mdy"))).notices


def test_a_header_alone(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n")
    found = profile(open_source(tmp_path / "t.csv")).to_dict()
    assert (found["rows"], [column["left_out"] for column in found["columns"]]) == (0, ["empty", "empty"])


def test_inference_loads_neither_torch_nor_pandas(tmp_path):
    (tmp_path / "t.csv").write_text("Title\na,b,c,y\n1.5,x,2024-01-02,yes\n\n2,z,2024-01-03,no\n3,w\n")
    script = """if True:
        import sys
        from colonnade.tables.open import open_source
        from colonnade.features.detect import Wanted, infer_config
        infer_config(open_source(sys.argv[1]), Wanted(["y"])).to_yaml()
        print(sorted({"pandas", "torch"} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "t.csv"], text=True) == "[]\n"
