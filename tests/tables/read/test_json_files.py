"""JSON, JSON Lines and workbooks, whose types are only known after the last row."""

import datetime as dt
import json
import zipfile

import openpyxl
import pytest

from colonnade.errors import DataError
from colonnade.tables import limits
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions
from colonnade.tables.read import json_files, spool

ROWS = [{"a": 1, "b": "é"}, {"a": 2, "b": "y"}]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_CELLS", 40)
    monkeypatch.setattr(json_files, "BLOCK_BYTES", 16)


def opened(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return open_source(path)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        {"meta": {"n": 2}, "data": ROWS},
        {"a": [1, 2], "b": ["é", "y"]},
        {"a": {"0": 1, "1": 2}, "b": {"0": "é", "1": "y"}},
        dict(enumerate(ROWS)),
        {"columns": ["a", "b"], "data": [[1, "é"], [2, "y"]]},
    ],
)
def test_json_layouts(tmp_path, document, encoding):
    assert (
        opened(tmp_path / "t.json", json.dumps(document, ensure_ascii=False), encoding).head().to_pylist()
        == ROWS
    )


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.txt"])
@pytest.mark.parametrize("indent", [None, 2])
def test_objects_one_after_another(tmp_path, name, indent):
    text = "\r\n\r\n".join(json.dumps(row, indent=indent) for row in ROWS)
    assert opened(tmp_path / name, text).head().to_pylist() == ROWS


@pytest.mark.parametrize("kind", ["jsonl", "json", "xlsx"])
def test_late_values_are_not_lost(tmp_path, kind):
    rows = [{"f": i, "s": i} for i in range(100)] + [{"f": 0.5, "s": "abc", "late": True}]
    path = tmp_path / f"t.{kind}"
    if kind == "xlsx":
        workbook(path, data=[["f", "s", "late"], *[list(row.values()) for row in rows]])
    else:
        path.write_text(json.dumps(rows) if kind == "json" else "\n".join(map(json.dumps, rows)))
    table = open_source(path).head().to_pylist()
    assert [table[7], table[100]] == [{"f": 7.0, "s": "7", "late": None}, rows[100]]


def test_json_values_stay_as_written(tmp_path):
    rows = [{"n": 2**60 + 1, "l": [], "d": "2024-01-05", "o": None}] * 50
    rows.append({"n": 0.5, "l": [1, 2.5], "d": "\ud83d", "o": {"k": [1]}, "big": 10**30})
    table = opened(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows))).head().to_pylist()
    assert table[0] == {"n": str(2**60 + 1), "l": [], "d": "2024-01-05", "o": None, "big": None}
    assert table[50] == {"n": "0.5", "l": [1, 2.5], "d": "?", "o": '{"k": [1]}', "big": str(10**30)}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", '{"a": 1}\n\n{"a": }\n', "line 3, isn't valid JSON"),
        ("t.jsonl", '{"a": 1}\n[1]\n', "line 2, is a JSON list"),
        ("t.json", '[\n{"a": 1},\n{"a": oops}\n]', "line 3, isn't valid JSON"),
        ("t.json", '[{"a": 1},', "cut short"),
        ("t.json", "[]", "is empty"),
        ("t.json", '{"x": [{"a": 1}], "y": [{"a": 1}]}', "several tables"),
        ("t.jsonl", '{"a": ' + "[" * 40 + "]" * 40 + "}", "nested deeper"),
        ("t.jsonl", '{"a": ' + "[" * 50_000, "nested deeper"),
        ("t.json", "[" * 50_000, "nested deeper"),
        ("t.json", '[{"a": "' + "x" * 200_000, "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_json_is_named(tmp_path, monkeypatch, name, text, message):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 100_000)
    with pytest.raises(DataError, match=message):
        opened(tmp_path / name, text)


def test_a_workbook_with_titles_spacers_and_dates(tmp_path):
    day, header = dt.datetime(2024, 3, 4, 5, 6), [None, "who ", None, "when", "x", "x"]
    rows = [
        [None, "People", None, None, "Scores"],
        header,
        [1, "007", None, day, 1, 2],
        [],
        ["Part two"],
        header,
    ]
    rows += [[2, "Bob", None, day, 3, 4.5], [], [3, "Eve", None, "soon", 5, 6]]
    source = open_source(workbook(tmp_path / "t.xlsx", data=rows))
    assert source.head().to_pydict() == {
        "column_1": [1, 2, 3],
        "who": ["007", "Bob", "Eve"],
        "when": ["2024-03-04 05:06:00", "2024-03-04 05:06:00", "soon"],
        "x": [1, 3, 5],
        "x_2": [2, 4.5, 6],
    }
    assert source.describe()["empty_columns"] == [3]
    assert any("2 blank rows (rows 4, 8)" in notice for notice in source.notices())


def test_a_workbook_keeps_rows_of_missing_values(tmp_path):
    wide = workbook(tmp_path / "wide.xlsx", data=[["a", "b"], [1, 2], ["", ""], [3, 4]])
    single = workbook(tmp_path / "single.xlsx", data=[["a"], [1], [], [3]])
    assert (
        open_source(wide).head()["a"].to_pylist()
        == open_source(single).head()["a"].to_pylist()
        == [1, None, 3]
    )


def test_choosing_a_sheet(tmp_path):
    path = workbook(
        tmp_path / "t.xlsx", Notes=[["Read me"]], One=[["a", "b"], [1, 2]], Two=[["c", "d"], [3, 4]]
    )
    assert open_source(path).names == ["a", "b"]
    assert open_source(path, expected=["d"]).names == ["c", "d"]
    for sheet in ("two", "3"):
        assert open_source(path, ReadOptions(sheet=sheet)).names == ["c", "d"]
    with pytest.raises(DataError, match="Did you mean 'Two'"):
        open_source(path, ReadOptions(sheet="Twoo"))


def test_damaged_workbooks(tmp_path):
    path = workbook(tmp_path / "t.xlsx", data=[["a"], [1]])
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(DataError, match="cut short"):
        open_source(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    with pytest.raises(DataError, match="as a workbook"):
        open_source(path)
