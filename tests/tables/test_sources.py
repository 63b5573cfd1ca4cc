"""The contract that every kind of table keeps, and the ways of naming files."""

import json
import subprocess
import sys

import fsspec
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from colonnade.errors import DataError
from colonnade.tables import limits
from colonnade.tables.open import open_source

ROWS = 101
TABLE = pa.table(
    {"id": range(ROWS), "a.b": [f"00{i}" for i in range(ROWS)], "训练": [i + 0.5 for i in range(ROWS)]}
)


def saved(kind, folder):
    path = folder / f"t.{kind}"
    if kind == "csv":
        pyarrow.csv.write_csv(TABLE, path)
    elif kind == "parquet":
        pq.write_table(TABLE, path, row_group_size=17)
    elif kind == "feather":
        with pa.ipc.new_file(path, TABLE.schema) as writer:
            writer.write_table(TABLE, 17)
    elif kind == "arrows":
        with pa.ipc.new_stream(path, TABLE.schema) as writer:
            writer.write_table(TABLE, 17)
    elif kind == "jsonl":
        path.write_text("\n".join(map(json.dumps, TABLE.to_pylist())))
    elif kind == "json":
        path.write_text(json.dumps(TABLE.to_pylist(), indent=1))
    elif kind == "xlsx":
        book = openpyxl.Workbook()
        for row in [TABLE.column_names, *[list(row.values()) for row in TABLE.to_pylist()]]:
            book.active.append(row)
        book.save(path)
    elif kind == "folder":
        path.mkdir()
        (path / "_SUCCESS").touch()
        for part in range(11):
            pq.write_table(TABLE.slice(10 * part, 10), path / f"part-{part}.parquet")
    else:
        return {"table": TABLE, "columns": TABLE.to_pydict(), "rows": TABLE.to_pylist()}[kind]
    return path


@pytest.mark.parametrize(
    "kind",
    ["csv", "parquet", "feather", "arrows", "jsonl", "json", "xlsx", "folder", "table", "columns", "rows"],
)
def test_contract(kind, tmp_path):
    source = open_source(saved(kind, tmp_path))
    wanted = TABLE if source.typed else TABLE.cast(source.schema)
    assert open_source(source) is source
    assert (source.schema, source.typed) == (wanted.schema, kind != "csv")
    assert source.estimated_rows == (None if kind == "arrows" else ROWS)
    assert source.head(None, 1000).equals(wanted)
    assert source.head(["训练"], 3).equals(wanted.select(["训练"]).slice(0, 3))
    assert source.head(["id"], 0).schema.names == ["id"]
    assert [len(batch) for batch in source.batches([], rows=40)] == [40, 40, 21]
    order = ["训练", "a.b", "训练"]
    shards = [batch for index in range(3) for batch in source.batches(order, rows=8, shard=(index, 3))]
    assert sorted(np.concatenate([batch.rows for batch in shards])) == list(range(ROWS))
    for batch in shards:
        assert pa.table(batch.data).equals(wanted.select(order).take(batch.rows))
    assert source.notices() == []
    json.dumps(source.describe())


def test_batches_are_capped_in_bytes(monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 10_000)
    source = open_source({"text": ["x" * 996] * 35})
    assert [len(batch) for batch in source.batches()] == [10, 10, 10, 5]
    assert len(source.head(None, 25)) == 25


def test_names_match_loosely_only_where_that_is_unambiguous():
    source = open_source({"Café ": [1], "x": [1], "X ": [2], "income": [3]})
    assert source.locate(["cafe\u0301", "x", "X "]) == ["Café ", "x", "X "]
    assert source.find("X") is None
    with pytest.raises(DataError, match="could be 'x' or 'X '"):
        source.locate(["X"])
    with pytest.raises(DataError, match=r"no columns 'incme', 'age'.*Did you mean 'income'"):
        source.locate(["incme", "x", "age"])


def test_parquet_with_repeated_names_and_storage_variants(tmp_path):
    labels = pa.array(["u", None])
    columns = [
        labels.dictionary_encode(),
        labels.cast(pa.large_string()),
        pa.array([[1], None], pa.large_list(pa.int8())),
    ]
    pq.write_table(pa.table(columns, ["a", "a", ""]), tmp_path / "named_wrongly.csv")
    table = open_source(tmp_path / "named_wrongly.csv").head(["column_3", "a_2", "a"])
    assert table.schema.types == [pa.list_(pa.int8()), pa.string(), pa.string()]
    assert table.to_pylist()[0] == {"column_3": [1], "a_2": "u", "a": "u"}


def test_hive_partitions_and_drifting_schemas(tmp_path):
    for folder, table in {
        "year=2023/code=007": {"x": [1], "y": ["a"]},
        "year=2024/code=a%2Fb": {"Y": ["b"], "x": [2.5]},
        "year=__HIVE_DEFAULT_PARTITION__/code=c": {"x": [3]},
    }.items():
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table(table), tmp_path / folder / "p.parquet")
    for location in (tmp_path, f"{tmp_path}/**/*.parquet", f"{tmp_path}/year=*", tmp_path.as_uri()):
        source = open_source(location)
        assert pa.Table.from_batches(batch.data for batch in source.batches()).to_pydict() == {
            "x": [1, 2.5, 3],
            "y": ["a", "b", None],
            "year": [2023, 2024, None],
            "code": ["007", "a/b", "c"],
        }
        assert len(source.paths) == 3
        assert "lacks 'y'" in source.notices()[0]


def test_lists_of_files(tmp_path):
    for name, text in {"[1].csv": "a,b\n1,2\n", "2.csv": "b;a\n4;3\n", "other.csv": "x,y\n1,2\n"}.items():
        (tmp_path / name).write_text(text)
    table = open_source([tmp_path / "[1].csv", str(tmp_path / "2.csv")]).head()
    assert table.to_pydict() == {"a": ["1", "3"], "b": ["2", "4"]}
    with pytest.raises(DataError, match="share no column"):
        open_source(tmp_path)
    saved("parquet", tmp_path)
    with pytest.raises(DataError, match="several formats"):
        open_source(tmp_path)


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "xlsx"])
def test_remote_paths(kind, tmp_path):
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for part in (1, 2):
        memory.pipe(f"{root}/k={part}/t.{kind}", saved(kind, tmp_path).read_bytes())
    for location, rows in [
        (f"{root}/k=1/t.{kind}", ROWS),
        (root, 2 * ROWS),
        (f"{root}/*/*.{kind}", 2 * ROWS),
    ]:
        source = open_source(location)
        assert (len(source.head()), source.paths) == (rows, ())
    with pytest.raises(DataError, match="no file"):
        open_source(f"{root}/absent.csv")


def test_mistakes_are_named(tmp_path):
    path = saved("parquet", tmp_path)
    path.write_bytes(path.read_bytes()[:-20])
    for data, message in [
        (path, r"t\.parquet.*cut short"),
        (tmp_path / "t.parqet", "Did you mean 't.parquet'"),
        (tmp_path / "*.csv", "No table"),
        (7, "this int"),
        ([], "empty"),
        ({"a": [1], "b": [1, 2]}, "'a' has 1, 'b' has 2"),
        ({"a": "text"}, "predict_one"),
    ]:
        with pytest.raises(DataError, match=message):
            open_source(data)


def test_too_many_columns_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 3)
    table = pa.table({name: [1, 2] for name in "abcd"})
    pq.write_table(table, tmp_path / "t.parquet")
    (tmp_path / "t.csv").write_text("a,b,c,d\n1,2,3,4\n")
    (tmp_path / "t.jsonl").write_text('{"a": 1, "b": 2, "c": 3, "d": 4}\n')
    for data in (table, table.to_pydict(), table.to_pylist(), *tmp_path.iterdir()):
        with pytest.raises(DataError, match="more columns than the limit of 3"):
            open_source(data).head()


def test_limits_hold_for_typed_tables(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", 100)
    with pytest.raises(DataError, match="row 2, column 'a': the cell is larger"):
        open_source({"a": ["x", "x" * 101]}).head()
    deep = []
    deep.append(deep)
    with pytest.raises(DataError, match=r"column 'a'.*nested deeper"):
        open_source({"a": [deep]}).head()


def test_reading_and_writing_files_loads_no_frame_library(tmp_path):
    script = """if True:
        import sys
        from colonnade.tables.open import open_source
        from colonnade.tables.write import open_sink
        path = sys.argv[1]
        for suffix in (".parquet", ".csv", ".jsonl"):
            source, path = open_source(path), path + suffix
            with open_sink(path, source.schema) as sink:
                for batch in source.batches():
                    sink.write(batch.data)
        assert not {"pandas", "polars", "torch", "python_calamine", "chardet"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script, saved("csv", tmp_path)], check=True)
