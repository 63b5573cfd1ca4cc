"""One table, saved in every form that people use, gets the same predictions."""

import csv
import datetime as dt
import gzip
import io
import json
import logging
import random
import unicodedata

import fsspec
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

import colonnade
from colonnade.errors import DataError
from colonnade.features.detect import Wanted, infer_config
from colonnade.tables.open import open_source


def make_rows():
    draw, rows = random.Random(0), []
    for row in range(60):
        amount, member = round(draw.uniform(-900, 9000), 2), draw.random() < 0.5
        rows.append(
            {
                "amount": None if row % 11 == 5 else amount,
                "rate": draw.randrange(1000) / 1000,
                "units": draw.randrange(1000, 9000),
                "member": None if row % 13 == 7 else member,
                "city": None if row % 17 == 9 else draw.choice(["Zürich", "NA", "São Paulo", 'A, "B"\nC']),
                "shop": draw.choice([7, 12, 30]),
                "day": None if row % 19 == 3 else dt.date(2024, 1, 1) + dt.timedelta(draw.randrange(500)),
                "churn": "Yes" if amount + 3000 * member > 5000 else "No",
            }
        )
    return rows


ROWS = make_rows()
NAMES = list(ROWS[0])
TYPES = ["number", "number", "number", "binary", "category", "category", "date"]
CONFIG = {
    "input_features": [{"name": name, "type": kind} for name, kind in zip(NAMES, TYPES, strict=False)],
    "output_features": [{"name": "churn", "type": "binary"}],
    "trainer": {"epochs": 2},
}


def trained(data):
    model = colonnade.Model(CONFIG, threads=1, progress=False)
    model.train(data)
    return model


def chances(model, data, **reading):
    return np.array(list(model.predict(data, **reading)["churn_probabilities_Yes"].to_numpy()))


def spelled(missing=None, **spellings):
    """The rows, with each named column's cells written by its function."""
    return [
        {
            name: missing if cell is None else spellings.get(name, lambda same: same)(cell)
            for name, cell in row
        }
        for row in map(dict.items, ROWS)
    ]


def text(rows=ROWS, header=None, **dialect):
    out = io.StringIO()
    names = list(rows[0]) if header is None else header
    csv.writer(out, **dialect).writerows([names] * bool(names) + [list(row.values()) for row in rows])
    return out.getvalue()


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def european(number, places=2):
    return f"{number:,.{places}f}".translate(str.maketrans(",.", ".,"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(saved(tmp_path_factory.mktemp("forms") / "train.csv", text()))


@pytest.fixture(scope="module")
def expected(model):
    return pytest.approx(chances(model, ROWS), abs=1e-6)


@pytest.mark.parametrize("name", NAMES[:-1])
def test_a_misread_column_would_show(model, expected, name):
    assert chances(model, [row | {name: None} for row in ROWS]) != expected


HEAD, FIRST, SECOND = text(ROWS[:0], NAMES), text(ROWS[:30], []), text(ROWS[30:], [])
GERMAN = spelled(amount=european, rate=lambda rate: european(rate, 3), day=lambda day: f"{day:%d.%m.%Y}")
DIALECTS = {
    "comma": text(),
    "semicolon": text(GERMAN, delimiter=";"),
    "tab": text(delimiter="\t"),
    "pipe": text(delimiter="|"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "line feeds": text(lineterminator="\n"),
    "carriage returns": HEAD.replace("\r\n", "\r") + (FIRST + SECOND).replace("\r\n", "\r"),
    "BOM": text().encode("utf-8-sig"),
    "UTF-16": text(delimiter="\t").encode("utf-16"),
    "cp1252": text().encode("cp1252"),
    "gzip": gzip.compress(text().encode()),
    "zstd": pa.compress(text().encode(), "zstd", asbytes=True),
    "sep line": "sep=|\r\n" + text(delimiter="|"),
    "titles": "Customers\r\nExported 2025-03-04\r\n\r\n" + text(),
    "two parts": f"North,,,,,,,\r\n{HEAD}{FIRST},,,,,,,\r\nSouth,,,,,,,\r\n{HEAD}{SECOND}",
    "blank lines": f"{HEAD}\r\n{FIRST}\r\n{SECOND},,,,,,,\r\n,,,,,,,\r\n",
    "empty columns": text([{"": None} | row | {" ": None} for row in ROWS]),
    "extra and repeated columns": text([{0: 1} | row | {1: 2, 2: 3} for row in ROWS], ["", *NAMES, "x", "x"]),
    "column order": text([dict(reversed(row.items())) for row in ROWS]),
    "no target": text([{name: row[name] for name in NAMES[:-1]} for row in ROWS]),
    "names in capitals, padded": text(header=[f" {name.upper()} " for name in NAMES]),
}


@pytest.mark.parametrize("form", DIALECTS)
def test_dialects(model, expected, tmp_path, form):
    assert chances(model, saved(tmp_path / "t.csv", DIALECTS[form]), strict=True) == expected


def serial(day, epoch=dt.date(1899, 12, 30)):
    return (day - epoch).days


SPELLINGS = {
    "thousands": spelled(amount="{:,.2f}".format),
    "decimal commas": spelled(amount=european, rate=lambda rate: european(rate, 3)),
    "spaces in numbers": spelled(units=lambda units: f" {units:,} ".replace(",", "\xa0")),
    "dollars": spelled(amount=lambda amount: f"${amount:,.2f}" if amount > 0 else f"(${-amount:,.2f})"),
    "euros": spelled(amount=lambda amount: f"{european(amount)} €"),
    "percents": spelled(rate="{:+.1%}".format),
    "exponents": spelled(amount="{:e}".format, units=float),
    "yes and no": spelled(member=lambda member: "YES" if member else " no"),
    "one and zero": spelled(member=int),
    "padded labels": spelled(city=" {}  ".format, shop=float),
    "labels in capitals": spelled(city=str.upper),
    "decomposed labels": spelled(
        city=lambda city: unicodedata.normalize("NFD", city).replace("o P", "o\xa0P")
    ),
    "Excel days": spelled(day=serial),
    "Unix times": spelled(day=lambda day: serial(day, dt.date(1970, 1, 1)) * 86400),
}
for mark in ("?", "N/A", "null", " "):
    SPELLINGS[f"{mark!r} for missing"] = [
        marked | {"city": row["city"]} for marked, row in zip(spelled(mark), ROWS, strict=True)
    ]
for form in (
    *("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%d-%b-%y", "%A, %B %d, %Y", "%m/%d/%Y 12:00 AM"),
    *("%Y-%m-%dT00:00:00Z", "%Y-%m-%d 05:30:00+05:30"),
):
    SPELLINGS[form] = spelled(day=lambda day, form=form: day.strftime(form))


@pytest.mark.parametrize("form", SPELLINGS)
def test_spellings(model, expected, tmp_path, form):
    rows = SPELLINGS[form]
    assert chances(model, saved(tmp_path / "t.csv", text(rows))) == expected
    assert chances(model, rows) == expected


def feather(path, table):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path


def workbook(path, rows=ROWS, epoch=None):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    book.active.append(["About this export"])
    sheet = book.create_sheet("Data")
    for cells in [["Customers"], NAMES, *[list(row.values()) for row in rows]]:
        sheet.append(cells)
    book.save(path)
    return path


def parquet(path, table):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path)
    return path


def parts(folder, table):
    parquet(folder / "part-2.parquet", table[:25])
    parquet(folder / "part-10.parquet", table[25:])
    return folder


def remote(folder, _):
    uri = f"memory://{folder.name}/t.csv"
    with fsspec.open(uri, "wb") as file:
        file.write(text().encode())
    return uri


FORMATS = {
    "Parquet": lambda folder, table: parquet(folder / "t.parquet", table),
    "folder": parts,
    "glob": lambda folder, table: parts(folder, table) / "part-*",
    "Feather": lambda folder, table: feather(folder / "t.feather", table),
    "JSON": lambda folder, _: saved(folder / "t.json", json.dumps(ROWS, default=str, indent=1)),
    "JSON Lines": lambda folder, _: saved(
        folder / "t.jsonl", "\n".join(json.dumps(row, default=str) for row in ROWS)
    ),
    "xlsx": lambda folder, _: workbook(folder / "t.xlsx"),
    "xlsx of 1904": lambda folder, _: workbook(folder / "t.xlsx", epoch=CALENDAR_MAC_1904),
    "xlsx of 1904, days unformatted": lambda folder, _: workbook(
        folder / "t.xlsx", spelled(day=lambda day: serial(day, dt.date(1904, 1, 1))), CALENDAR_MAC_1904
    ),
    "remote": remote,
    "Arrow": lambda _, table: table,
    "dict of columns": lambda _, table: table.to_pydict(),
    "pandas": lambda _, table: table.to_pandas(date_as_object=False),
    "pandas, nullable": lambda *_: pd.DataFrame(ROWS).convert_dtypes().astype({"city": "category"}),
    "polars": lambda *_: pl.DataFrame(ROWS),
    "polars, lazy": lambda *_: pl.LazyFrame(ROWS),
}


@pytest.mark.parametrize("form", FORMATS)
def test_formats(model, expected, tmp_path, form):
    assert chances(model, FORMATS[form](tmp_path, pa.Table.from_pylist(ROWS))) == expected


def test_hive_partitions(model, expected, tmp_path):
    table = pa.Table.from_pylist(ROWS).append_column("row", pa.array(range(len(ROWS))))
    pq.write_to_dataset(table, tmp_path, ["shop", "member"])
    found = model.predict(tmp_path, keep="row").sort_by("row")
    assert found["churn_probabilities_Yes"].to_numpy() == expected


@pytest.mark.parametrize("form", [None, "dollars", "percents", "yes and no", "padded labels", "%d-%b-%y"])
def test_single_rows(model, expected, form):
    rows = [{f"{name.title()} ": cell for name, cell in row.items()} for row in SPELLINGS.get(form, ROWS)]
    assert np.array([model.predict_one(row)["churn_probabilities_Yes"] for row in rows]) == expected


def test_written_booleans_in_a_number_column(model, tmp_path):
    rows = spelled(rate=lambda rate: rate > 0.5)
    assert chances(model, saved(tmp_path / "t.csv", text(rows))) == pytest.approx(chances(model, rows))


@pytest.mark.slow
def test_a_file_with_no_header(expected, tmp_path):
    path = saved(tmp_path / "t.csv", text(header=[]))
    sections = {name: [dict(each) for each in CONFIG[name]] for name in ("input_features", "output_features")}
    for feature in sections["input_features"] + sections["output_features"]:
        feature["column"] = f"column_{NAMES.index(feature['name']) + 1}"
    model = colonnade.Model(CONFIG | sections, threads=1, progress=False)
    model.train(path)
    assert chances(model, path) == expected


def test_ragged_rows_keep_their_place(model, tmp_path, caplog):
    path = saved(tmp_path / "t.csv", f"{HEAD}1.5,0.5\r\n{SECOND}")
    with caplog.at_level(logging.INFO, "colonnade"):
        found = chances(model, path)
    assert found == pytest.approx(chances(model, [{"amount": 1.5, "rate": 0.5}, *ROWS[30:]]), abs=1e-6)
    assert "too few cells (line 2)" in caplog.text
    with pytest.raises(DataError, match="line 2, has too few cells"):
        model.predict(path, strict=True)


EARLY = [at for at, row in enumerate(ROWS) if row["day"] and row["day"].day <= 12]


@pytest.mark.parametrize(
    ("spelling", "flag", "value"),
    [({"units": "{:,}".format}, "decimal", "."), ({"day": "{:%m/%d/%Y}".format}, "date_order", "mdy")],
)
def test_an_ambiguity_is_named_and_its_flag_settles_it(model, tmp_path, spelling, flag, value):
    rows = spelled(**spelling)
    # Decimals in the other columns would settle the decimal mark.
    whole = {"amount": 100, "rate": 0}
    path = saved(tmp_path / "t.tsv", text([rows[at] | whole for at in EARLY], delimiter="\t"))
    with pytest.raises(DataError, match=f"t.tsv, column '{next(iter(spelling))}'.*could be.*--{flag}"):
        model.predict(path)
    right = chances(model, [ROWS[at] | whole for at in EARLY])
    assert chances(model, path, **{flag: value}) == pytest.approx(right, abs=1e-6)


@pytest.mark.slow
def test_training_on_another_spelling_gives_the_same_model_and_settles_its_dialect(expected, tmp_path):
    rows = spelled(amount=european, day="{:%m/%d/%Y}".format, member=lambda member: "ny"[member])
    model = trained(saved(tmp_path / "train.csv", text(rows, delimiter=";")))
    assert chances(model, ROWS) == expected
    assert chances(model, saved(tmp_path / "plain.csv", text())) == expected
    early = saved(tmp_path / "early.csv", text([rows[at] for at in EARLY], delimiter=";"))
    assert chances(model, early) == pytest.approx(chances(model, ROWS)[EARLY], abs=1e-6)


@pytest.mark.parametrize("form", ["semicolon", "UTF-16", "two parts"])
def test_the_inferred_config_does_not_depend_on_the_form(tmp_path, form):
    found = infer_config(open_source(saved(tmp_path / "t.csv", DIALECTS[form])), Wanted(["churn"]))
    assert found.config == infer_config(open_source(ROWS), Wanted(["churn"])).config
