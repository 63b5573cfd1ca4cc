"""Outputs: right, whole or absent, and harmless in a spreadsheet."""

import csv
import datetime as dt
import errno
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from colonnade.errors import DataError
from colonnade.system import atomic
from colonnade.system.atomic import atomic_file, atomic_folder
from colonnade.tables.open import open_source
from colonnade.tables.write import open_sink, write_json

TEXTS = ["007", 'a,"b"\n\t\\\x01é', None]
BATCH = pa.record_batch(
    {
        "text": TEXTS,
        "p": pa.array([0.1, float("inf"), None], pa.float32()),
        "list": pa.array([[0.1, None], None, []], pa.list_(pa.float32())),
        "words": [['"', "b"], [], None],
        "flag": [True, False, None],
        "when": [dt.datetime(2024, 3, 4, 5, 6), None, None],
        "label": pa.array(["u", None, "u"]).dictionary_encode(),
        "struct": [{"k": 1}, None, None],
        "nothing": pa.nulls(3),
    }
)


def write(path, batch=BATCH, **options):
    with open_sink(path, batch.schema, **options) as sink:
        sink.write(batch.slice(0, 1))
        sink.flush()
        sink.write(batch.slice(1))
    return sink


def cells(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_parquet(tmp_path):
    write(tmp_path / "o.parquet")
    assert pq.read_table(tmp_path / "o.parquet").to_pylist() == BATCH.to_pylist()
    assert not pq.read_metadata(tmp_path / "o.parquet").row_group(0).column(1).has_dictionary_page


@pytest.mark.parametrize(("name", "delimiter"), [("o.csv", ","), ("O.TSV", "\t")])
def test_delimited(tmp_path, name, delimiter):
    write(tmp_path / name)
    assert cells(tmp_path / name, delimiter) == [
        BATCH.schema.names,
        ["007", "0.1", "[0.1,null]", r'["\"","b"]', "true", "2024-03-04 05:06:00", "u", '{"k":1}', ""],
        [TEXTS[1], "inf", "", "[]", "false", "", "", "", ""],
        ["", "", "[]", "", "", "", "u", "", ""],
    ]


def test_json_lines(tmp_path):
    write(tmp_path / "o.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "o.jsonl").read_bytes().splitlines()]
    assert list(rows[0].values()) == [
        "007",
        0.1,
        [0.1, None],
        ['"', "b"],
        True,
        "2024-03-04 05:06:00",
        "u",
        {"k": 1},
        None,
    ]
    assert [(row["text"], row["p"], row["list"]) for row in rows[1:]] == [
        (TEXTS[1], None, None),
        (None, None, []),
    ]


@pytest.mark.parametrize("name", ["o.parquet", "o.csv", "o.csv.gz", "o.tsv.zst"])
@pytest.mark.parametrize("texts", [[], ["a", None, None]])
def test_no_rows_and_missing_rows_survive(tmp_path, name, texts):
    write(tmp_path / name, pa.record_batch({"y": pa.array(texts, pa.string())}))
    assert open_source(tmp_path / name).head().to_pydict() == {"y": texts}


def test_formulas_are_guarded_and_counted(tmp_path):
    risky = ["=x", "+SUM(A1)", "-1+2", "@cmd", "\t=1", " =1", "-2+3+cmd|' /C calc'!A0"]
    harmless = ["+13%", "-5", "-1,234.5", "-1e-5", "-$5", "-", "a=b", "", "+47 22 33"]
    batch = pa.record_batch({"=name": risky + harmless, "n": [-1.5] * 16})
    sink = write(tmp_path / "o.csv", batch)
    assert [row[0] for row in cells(tmp_path / "o.csv")] == [
        f"'{text}" for text in ["=name", *risky]
    ] + harmless
    assert "8 cells in '=name'" in sink.notices()[0] and "--no_guard_formulas" in sink.notices()[0]
    assert write(tmp_path / "o.csv", batch, guard_formulas=False).notices() == []
    assert [row[0] for row in cells(tmp_path / "o.csv")] == ["=name", *risky, *harmless]


def test_an_input_is_never_overwritten(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("a\n1\n")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for name in ("in.csv", "soft.csv", "hard.csv", "absent/../in.csv"):
        with pytest.raises(DataError, match="is the input"):
            write(tmp_path / name, inputs=[str(source)])
    assert source.read_text() == "a\n1\n"


@pytest.mark.parametrize("name", ["o.parquet", "o.csv", "o.jsonl"])
def test_a_failure_leaves_the_previous_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), open_sink(tmp_path / name, BATCH.schema) as sink:
        sink.write(BATCH)
        sink.flush()
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


def test_unwritable_paths_are_named(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder.csv").mkdir()
    for name, message in [
        ("o.txt", r"\.parquet"),
        ("file/o.csv", "Can't write"),
        ("folder.csv", "is a folder"),
    ]:
        with pytest.raises(DataError, match=message):
            write(tmp_path / name)
    with pytest.raises(DataError, match=r"o\.bin: No space"), atomic_file(tmp_path / "o.bin"):
        raise OSError(errno.ENOSPC, "full")


@pytest.mark.parametrize("exchange", [True, False])
def test_folders_are_replaced_whole(tmp_path, monkeypatch, exchange):
    if not exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    target = tmp_path / "deep" / "model"
    for name in ("old", "new"):
        with atomic_folder(target) as folder:
            (folder / name).touch()
    with pytest.raises(RuntimeError), atomic_folder(target) as folder:
        (folder / "broken").touch()
        raise RuntimeError
    assert (os.listdir(target), os.listdir(target.parent)) == (["new"], ["model"])
    assert target.stat().st_mode == target.parent.stat().st_mode


def test_write_json(tmp_path):
    write_json(tmp_path / "o.json", {"é": [float("nan"), 1.5, (float("inf"),)], 1: True})
    assert json.loads((tmp_path / "o.json").read_bytes()) == {"é": [None, 1.5, [None]], "1": True}
    (tmp_path / "plain").touch()
    assert (tmp_path / "o.json").stat().st_mode == (tmp_path / "plain").stat().st_mode
