"""Columns whose cells are lists, images or audio."""

import json

import numpy as np
import pyarrow as pa
import pytest
import yaml

from colonnade.config.load import resolve
from colonnade.errors import DataError
from colonnade.features.detect import Wanted, infer_config, profile
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions
from colonnade.tables.write import open_sink

ROWS = 200
DRAW = np.random.default_rng(0)
GENRES = ["drama", "comedy", "crime", "war", "music", "family", "horror", "sport"]
SETS = [sorted(DRAW.choice(GENRES, DRAW.integers(1, 4), replace=False).tolist()) for _ in range(ROWS)]
VECTORS = DRAW.normal(size=(ROWS, 4)).round(3).tolist()
SERIES = [DRAW.normal(size=DRAW.integers(3, 12)).round(2).tolist() for _ in range(ROWS)]
FIRST = ["Ann", "Bob", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]
LAST = ["Ito", "Kim", "Lee", "Moss", "Ng", "Ortiz", "Park", "Roy"]
PNG, WAV = b"\x89PNG\r\n\x1a\n" + bytes(40), b"RIFF\1\1\0\0WAVEfmt " + bytes(40)


def joined(lists, mark):
    return [mark.join(map(str, each)) for each in lists]


def each_row(make):
    return [make(row) for row in range(ROWS)]


CASES = {
    "equal lists": (VECTORS, "vector"),
    "numbers with spaces": (joined(VECTORS, " "), "vector"),
    "numbers with semicolons": (joined(VECTORS, ";"), "vector"),
    "unequal lists": (SERIES, "timeseries"),
    "steps with channels": ([[[x, -x] for x in each] for each in SERIES], "timeseries"),
    "lists of labels": (SETS, "set"),
    "labels with spaces": (joined(SETS, " "), "set"),
    "labels with pipes": (joined(SETS, "|"), "set"),
    "labels as Python writes them": (list(map(str, SETS)), "set"),
    "numbered labels": ([[GENRES.index(label) for label in each] for each in SETS], "set"),
    "lists of tokens": (each_row(lambda _: DRAW.choice(GENRES, 9).tolist()), "sequence"),
    "symbols": (each_row(lambda _: " ".join(DRAW.choice(list("acgt"), 12))), "sequence"),
    "names": (each_row(lambda _: f"{DRAW.choice(FIRST)} {DRAW.choice(LAST)}"), "category"),
    "names with commas": (each_row(lambda _: f"{DRAW.choice(LAST)}, {DRAW.choice(FIRST)}"), "category"),
    "addresses": (each_row(lambda row: f"{row + 1} {DRAW.choice(LAST)} Road, Leeds, UK"), "text"),
    "phone numbers": (each_row(lambda row: f"020 7946 {row:04}"), "category"),
    "image paths": (each_row(lambda row: f"photos/{row}.JPG"), "image"),
    "audio paths": (each_row(lambda row: f"{row}.flac"), "audio"),
    "image bytes": (each_row(lambda row: PNG + bytes([row])), "image"),
    "audio bytes": (each_row(lambda row: WAV + bytes([row])), "audio"),
    "structs": (each_row(lambda row: {"bytes": PNG + bytes([row]), "path": None}), "image"),
    "pixels": (each_row(lambda _: DRAW.integers(256, size=(2, 2, 3)).tolist()), "image"),
    "URLs": (each_row(lambda row: f"https://example.invalid/{row}.png"), "category"),
}


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
def test_types_are_the_same_in_any_format(tmp_path, ending):
    table = pa.table({f"c{at}": [*cells, None] for at, (cells, _) in enumerate(CASES.values())})
    with open_sink(tmp_path / f"t.{ending}", table.schema, guard_formulas=False) as sink:
        sink.write(table.to_batches()[0])
    columns = profile(open_source(tmp_path / f"t.{ending}")).columns
    found = {case: column.type for case, column in zip(CASES, columns, strict=True)}
    assert found == {case: wanted for case, (_, wanted) in CASES.items()}
    assert {column.missing for column in columns} <= {0, 1}


def test_media_needs_its_files_or_leave_to_fetch_them(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text("".join(json.dumps({"photo": f"{row}.png"}) + "\n" for row in range(30)))
    assert "aren't there" in profile(open_source(path)).columns[0].left_out
    (tmp_path / "3.png").write_bytes(PNG)
    assert profile(open_source(path)).columns[0].left_out is None
    urls = open_source({"photo": CASES["URLs"][0]}, ReadOptions(allow_urls=True))
    assert profile(urls).columns[0].type == "image"


def test_targets_and_their_settings_make_a_valid_config():
    words = [[f"w{each}" for each in DRAW.integers(400, size=DRAW.integers(3, 9))] for _ in range(ROWS)]
    table = {
        "words": joined(words, " "),
        "note": each_row(lambda row: f"order {row} came late again"),
        "tags": [[len(word) % 2 for word in each] for each in words],
        "genres": joined(SETS, ", "),
        "place": VECTORS,
    }
    found = infer_config(open_source(table), Wanted(["tags", "genres", "place"]))
    assert found.config["input_features"][0] == {"name": "words", "type": "sequence"}
    assert found.config["output_features"] == [
        {"name": "tags", "type": "sequence", "decoder": {"type": "tagger"}, "source": "words"},
        {"name": "genres", "type": "set", "preprocessing": {"tokenizer": "comma"}},
        {"name": "place", "type": "vector"},
    ]
    assert yaml.safe_load(found.to_yaml()) == found.config
    resolve(found.config)


@pytest.mark.parametrize("cells", [CASES["image bytes"][0], pa.array(each_row(lambda row: {"a": row}))])
def test_media_and_records_are_no_targets(cells):
    with pytest.raises(DataError, match="Choose another"):
        infer_config(open_source({"x": VECTORS, "y": cells}), Wanted(["y"]))
