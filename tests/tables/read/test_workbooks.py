"""Workbooks of every kind, zip archives, and the formats that are refused by name."""

import datetime as dt
import gzip
import sqlite3
import struct
import zipfile

import openpyxl
import pandas as pd
import pytest

from colonnade.errors import DataError
from colonnade.tables import limits
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions

# The first cell is merged with the one below it.
GRID = [["city", "area"], ["Lyon", 45], [None, 56.5], ["Nice", 73]]
TABLE = {"city": ["Lyon", "Lyon", "Nice"], "area": [45, 56.5, 73]}


def cells(path, expected=(), **options):
    return open_source(path, ReadOptions(**options), expected).head().to_pydict()


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return path


def rewrite(path, *pairs):
    with zipfile.ZipFile(path) as packed:
        members = {name: packed.read(name).decode() for name in packed.namelist()}
    for old, new in pairs:
        assert any(old in text for text in members.values())
        members = {name: text.replace(old, new) for name, text in members.items()}
    return archive(path, members)


def xlsx(path, merges=("A2:A3",), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in (sheets or {"data": GRID}).items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for merge in merges:
            sheet.merge_cells(merge)
    book.save(path)
    return path


def ods(path):
    def cell(value):
        if value is None:
            return "<table:covered-table-cell/>"
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        span = ' table:number-rows-spanned="2"' * (value == "Lyon")
        return f"<table:table-cell office:value-type={kind}{span}><text:p>{value}</text:p></table:table-cell>"

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in GRID)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {spaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="data">{rows}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return archive(path, {"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def xlsb(path):
    def record(number, data=b""):
        return (
            bytes([number] if number < 128 else [number & 127 | 128, number >> 7]) + bytes([len(data)]) + data
        )

    def wide(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    sheet = record(0x81) + record(0x94, struct.pack("<4I", 0, 3, 0, 1)) + record(0x91)
    for number, row in enumerate(GRID):
        sheet += record(0, struct.pack("<I", number) + bytes(13))
        for at, value in enumerate(row):
            if isinstance(value, str):
                sheet += record(6, struct.pack("<2I", at, 0) + wide(value))
            elif value is not None:
                sheet += record(5, struct.pack("<2Id", at, 0, value))
    sheet += record(0x92) + record(0xB1, struct.pack("<I", 1)) + record(0xB0, struct.pack("<4I", 1, 2, 0, 0))
    book = record(0x83) + record(0x8F) + record(0x9C, struct.pack("<2I", 0, 1) + wide("rId1") + wide("data"))
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="rId1" Type="{}" Target="{}"/></Relationships>'
    members = {
        "[Content_Types].xml": "<Types/>",
        "_rels/.rels": link.format(f"{office}/officeDocument", "xl/workbook.bin"),
        "xl/workbook.bin": book + record(0x90) + record(0x9D, bytes(26)) + record(0x84),
        "xl/_rels/workbook.bin.rels": link.format(f"{office}/worksheet", "worksheets/sheet1.bin"),
        "xl/worksheets/sheet1.bin": sheet + record(0xB2) + record(0x82),
    }
    return archive(path, members)


def xls(path):
    """BIFF8 records, as the one stream of a compound file."""

    def record(number, data=b""):
        return struct.pack("<2H", number, len(data)) + data

    def start(kind):
        return record(0x809, struct.pack("<2H12x", 0x600, kind))

    def head(offset):
        return start(5) + record(0x85, struct.pack("<I2x2B", offset, 4, 0) + b"data") + record(0xA)

    sheet = start(0x10)
    for number, row in enumerate(GRID):
        for at, value in enumerate(row):
            if isinstance(value, str):
                sheet += record(0x204, struct.pack("<4HB", number, at, 0, len(value), 0) + value.encode())
            elif value is not None:
                sheet += record(0x203, struct.pack("<3Hd", number, at, 0, value))
    sheet += record(0xE5, struct.pack("<5H", 1, 1, 2, 0, 0)) + record(0xA)

    def entry(name, kind, child, first, size):
        title = (name + "\0").encode("utf-16-le")
        return struct.pack("<64sH2B3i36xiQ", title, len(title), kind, 1, -1, -1, child, first, size)

    end = -2  # of a chain of sectors
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack(
        "<16x5H6x9i109i", 0x3E, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, end, 0, end, 0, 0, *[-1] * 108
    )
    chains = struct.pack("<128i", -3, end, *range(3, 10), end, *[-1] * 118)
    folder = entry("Root Entry", 5, 1, end, 0) + entry("Workbook", 2, -1, 2, 4096)
    stream = head(len(head(0))) + sheet
    path.write_bytes(header + chains + folder.ljust(512, b"\0") + stream.ljust(4096, b"\0"))
    return path


@pytest.mark.parametrize("write", [xlsx, xls, xlsb, ods])
@pytest.mark.parametrize("named", [True, False])
def test_every_kind_of_workbook_with_a_merged_cell(tmp_path, write, named):
    path = write(tmp_path / (f"t.{write.__name__}" if named else "t.csv"))
    assert cells(path) == TABLE
    assert open_source(path).describe()["format"] == write.__name__


def test_merged_titles_and_headers(tmp_path):
    rows = [
        ["Flats"],
        ["city", "size"],
        [None, "area", "rooms"],
        ["Lyon", 45, 1],
        [None, 56, 2],
        ["Nice", 73, 3],
    ]
    path = xlsx(tmp_path / "t.xlsx", ["A1:C1", "A2:A3", "B2:C2", "A4:A5"], data=rows)
    assert cells(path) == {"city": TABLE["city"], "area": [45, 56, 73], "rooms": [1, 2, 3]}


def test_sheets_with_the_same_columns(tmp_path):
    months = {name: [["city", "area"], [name, 1], [name, 2]] for name in ("Jan", "Feb")}
    path = xlsx(tmp_path / "t.xlsx", (), Notes=[["Read me"]], **months, Blank=[["city", "area"]], Empty=[])
    with pytest.raises(DataError, match=r"2 sheets with the same columns: 'Jan', 'Feb'.*--sheet"):
        cells(path)
    assert cells(path, sheet="Feb")["city"] == ["Feb", "Feb"]
    assert cells(path, sheet="*")["city"] == ["Jan", "Jan", "Feb", "Feb"]


@pytest.mark.parametrize("result", ["<v></v>", "", "<v>0</v>"])
def test_formulas_with_no_saved_result(tmp_path, result):
    path = xlsx(tmp_path / "t.xlsx", (), data=[["city", "area"], ["Lyon", 45], ["Nice", "=B2*2"]])
    rewrite(path, ("<v></v>", result))
    with pytest.raises(DataError, match="column 'area', has formulas with no saved result, as in row 3"):
        cells(path, ["city", "area"])
    assert open_source(path, expected=["city"]).head(["city"]).num_rows == 2
    assert "no saved result" in open_source(path).notices()[0]


def test_formulas_with_a_saved_result(tmp_path):
    path = xlsx(tmp_path / "t.xlsx", (), data=[["a", "b"], [1, "=1+1"], [2, "=1-1"], [3, '=""']])
    rewrite(
        path,
        ("1+1</f><v></v>", "1+1</f><v>2</v>"),
        ("1-1</f><v></v>", "1-1</f><v>0</v>"),
        ('<c r="B4">', '<c r="B4" t="str">'),
    )
    assert cells(path, ["b"])["b"] == [2, 0, None]


def test_an_ods_formula_with_no_saved_result(tmp_path):
    saved = '<table:table-cell office:value-type="float" office:value="73"><text:p>73</text:p>'
    path = rewrite(ods(tmp_path / "t.ods"), (saved, '<table:table-cell table:formula="of:=1+1">'))
    with pytest.raises(DataError, match="no saved result, as in row 4"):
        cells(path, ["area"])


def test_the_strict_format_escapes_errors_and_dates(tmp_path):
    day = dt.datetime(2024, 3, 4)
    rows = [
        ["text", "n", "day"],
        ["a_x000D_\nb", "#N/A", day],
        ["c", 2, day.replace(hour=5)],
        ["d", "#DIV/0!", day],
    ]
    path = rewrite(
        xlsx(tmp_path / "t.xlsx", (), data=rows),
        ("schemas.openxmlformats.org/spreadsheetml/2006/main", "purl.oclc.org/ooxml/spreadsheetml/main"),
        (
            "schemas.openxmlformats.org/officeDocument/2006/relationships",
            "purl.oclc.org/ooxml/officeDocument/relationships",
        ),
    )
    assert cells(path) == {
        "text": ["a\r\nb", "c", "d"],
        "n": [None, 2, None],
        "day": [row[2] for row in rows[1:]],
    }


def test_the_limits_on_workbooks(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "x"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(DataError, match="max 100000000"):
        cells(tmp_path / "far.xlsx")
    monkeypatch.setattr(limits, "MAX_SHEET_BYTES", 100)
    for write in (xlsx, xlsb, ods):
        with pytest.raises(DataError, match="sheet is larger than the limit"):
            cells(write(tmp_path / "t"))


def test_text_under_a_workbooks_extension(tmp_path):
    (tmp_path / "t.xls").write_text("a\tb\n1\t2\n")
    assert cells(tmp_path / "t.xls") == {"a": ["1"], "b": ["2"]}


@pytest.mark.parametrize("member", ["t.csv", "data/t.data", "t.csv.gz", "t.parquet", "t.xlsx", "t.jsonl"])
def test_a_zip_that_holds_one_table(tmp_path, member):
    frame = pd.DataFrame(TABLE)
    text = frame.to_csv(index=False).encode()
    content = {
        "t.csv.gz": gzip.compress(text),
        "t.parquet": frame.to_parquet(),
        "t.xlsx": xlsx(tmp_path / "t.xlsx").read_bytes(),
        "t.jsonl": frame.to_json(orient="records", lines=True),
    }.get(member, text)
    clutter = {f"__MACOSX/._{member}": "x", ".DS_Store": "x", "README.txt": "x", "data/": "", "t.names": "x"}
    assert cells(archive(tmp_path / "t.zip", clutter | {member: content}))["city"] == TABLE["city"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"train.csv": "a\n1\n", "test.csv": "a\n2\n"}, r"2 tables \('train.csv', 'test.csv'\)"),
        ({"train.txt": "a\n1\n2\n3\n", "codebook.csv": "a\n1\n"}, "2 tables"),
        ({"cat.png": "x"}, "no table"),
        ({"t.arff": "@relation air\n"}, "ARFF"),
    ],
)
def test_other_zips_are_refused(tmp_path, members, message):
    with pytest.raises(DataError, match=message):
        cells(archive(tmp_path / "t.zip", members))


@pytest.mark.parametrize(
    ("name", "suffix", "start"),
    [
        ("ARFF", "arff", b"% a comment\n" * 50 + b"\n@RELATION air\n@attribute a numeric\n@data\n1\n"),
        ("Stata", "dta", b"<stata_dta><header>"),
        ("Stata", "dta", b"\x72\x02\x01\x00\x02\x00"),
        ("SPSS", "sav", b"$FL2@(#) SPSS DATA FILE"),
        ("SAS", "sas7bdat", bytes(12) + b"\xc2\xea\x81\x60"),
        ("SAS", "xpt", b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!"),
        ("SQLite", "db", b"SQLite format 3\0"),
        ("HTML", "html", b"<html><table>"),
    ],
    ids=lambda value: ascii(value[:8]),
)
def test_other_formats_are_refused_by_content_and_by_extension(tmp_path, name, suffix, start):
    for file, content in {
        "t.csv": start,
        "t.csv.gz": gzip.compress(start),
        f"t.{suffix}": b"a,b\n1,2\n",
    }.items():
        (tmp_path / file).write_bytes(content)
        with pytest.raises(DataError, match=rf"(?s)is an? {name}.*python -c .*to_csv"):
            cells(tmp_path / file)
    assert cells(tmp_path / f"t.{suffix}", format="csv") == {"a": ["1"], "b": ["2"]}


@pytest.mark.parametrize("name", ["t.dta", "t.db"])
def test_the_line_in_a_refusal_converts_the_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    if name == "t.dta":
        pd.DataFrame(TABLE).to_stata(name, write_index=False)
    else:
        pd.DataFrame(TABLE).to_sql("YOUR_TABLE", sqlite3.connect(name), index=False)
    with pytest.raises(DataError) as refusal:
        cells(name)
    exec(str(refusal.value).split('"')[1], {})
    assert cells("table.csv")["city"] == TABLE["city"]
