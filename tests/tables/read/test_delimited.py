"""Delimited text as people save it."""

import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pytest

from colonnade.errors import ConfigError, DataError
from colonnade.tables import limits
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions
from colonnade.tables.read.delimited import reader

PEOPLE = [["name", "age", "city"], ["Ann", "31", "Oslo"], ["Bob", "42", "Rome"], ["Eve", "53", "Bern"]]
BODY = "Ann,31,Oslo\nBob,42,Rome\nEve,53,Bern\n"
TEXT = "name,age,city\n" + BODY


@pytest.fixture
def read(tmp_path):
    """Gives the header and rows of a text, and the source."""

    def run(text, expected=(), name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        source = open_source(path, ReadOptions(**options), expected)
        rows = [row for chunk in source.chunks(source.names) for row in chunk.to_pylist()]
        return [source.names, *[[cell or "" for cell in row.values()] for row in rows]], source

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 64)


def told(source):
    return "\n".join(source.notices())


@pytest.mark.parametrize(
    "text",
    [
        TEXT.rstrip(),
        TEXT + "\x1a",
        TEXT + "\n\n",
        TEXT + ",,\n,,\n",
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\r\r\n"),
        TEXT.replace("\n", ",\n"),
        TEXT.replace("Bob", "\n  \nBob"),
        TEXT.replace(",", ",,"),
        "name,age,city,\n" + BODY,
        "name,age,city\n" + BODY.replace("\n", ",\n"),
        " name , age,city \n" + BODY,
        "\ufeffsep=;\r\n" + TEXT.replace(",", ";"),
        "\n\n" + TEXT,
        "Staff\n" + TEXT,
        "Staff,,\n,,\n" + TEXT,
        "Staff, by age\n" + TEXT,
        "Staff, north, 2024, final\n\n" + TEXT,
        "# made by a tool, v2, today\n" + TEXT,
        "Made:,2024-01-05,\nBy:,Ann,\n\n" + TEXT,
        "Staff; all\n" + TEXT,
        "Staff\n" + TEXT.replace("Eve", "\nMore staff\nname,age,city\nEve"),
        TEXT.replace("Eve", "\ufeffname, age,city\nEve"),
        "'name','age','city'\n'Ann',31,'Oslo'\n'Bob',42,'Rome'\n'Eve',53,'Bern'\n",
        'name, "age", "city"\n"Ann", "31", "Oslo"\nBob,42,Rome\nEve,53,Bern\n',
        TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        gzip.compress(TEXT.encode(), mtime=0),
        pa.compress(TEXT.encode(), "zstd", asbytes=True),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_one_table_in_many_forms(read, text):
    assert read(text, strict=True)[0] == PEOPLE


@pytest.mark.parametrize("seed", range(150))
def test_random_tables_in_random_dialects(read, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(reader, "BLOCK_BYTES", draw.choice([7, 100, 1000, 1 << 20]))
    words = [
        "café",
        "NA",
        "007",
        " pad ",
        "a,b",
        "a;b",
        "a|b",
        "a\tb",
        'say "hi"',
        "x\ny",
        "x\r\n\r\ny",
        "",
        "€5",
        '"',
    ]
    makers = [
        lambda: draw.choice(words),
        lambda: f"{draw.uniform(-99, 99):.2f}".replace(".", ","),
        lambda: str(draw.randrange(1000)) if draw.random() < 0.8 else "",
        lambda: f"2024-{draw.randint(1, 12):02}-15",
    ]
    columns = [lambda: str(draw.randrange(10**6)), *draw.choices(makers, k=draw.randint(1, 6))]
    draw.shuffle(columns)
    names = [
        f"{draw.choice(['größe', 'a.b', 'x y', 'n, m'])} {letter}" for letter in "abcdefg"[: len(columns)]
    ]
    rows = [[make() for make in columns] for _ in range(draw.randint(3, 60))]
    delimiter, ending = draw.choice(",;\t|"), draw.choice(["\n", "\r\n", "\r"])
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])

    def line(cells):
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter, quoting=quoting).writerow(cells)
        return out.getvalue()[:-2] + ending

    title = draw.choice(["", "", line(["Report"]), line(["Report"] + [""] * (len(names) - 1)) + ending])
    lines = [line(row) for row in rows]
    if draw.random() < 0.3:
        lines.insert(draw.randint(1, len(lines)), title + line(names))
    if draw.random() < 0.3:
        lines.insert(draw.randint(0, len(lines)), ending)
    text = draw.choice(["", "", "", f"sep={delimiter}{ending}"]) + title + line(names) + "".join(lines)
    data = text.removesuffix(draw.choice(["", ending])).encode(
        draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    )
    assert read(draw.choice([bytes, gzip.compress])(data), strict=True)[0] == [names, *rows]


@pytest.mark.parametrize("seed", range(40))
def test_any_bytes_read_the_same_in_any_block_size(read, monkeypatch, seed):
    draw = random.Random(seed)
    pieces = ["1,x,y\n"] * 12 + ["a,b,c\n", ",", '"', '""', "\n", "\r\n", " ", "z", '"q\nr",', ",,\n"]
    text = "a,b,c\n" + "".join(draw.choices(pieces, k=80))
    results = []
    for size in (1, 23, 1 << 20):
        monkeypatch.setattr(reader, "BLOCK_BYTES", size)
        try:
            rows, source = read(text, delimiter=",", skip_rows=0, header_rows=1)
            results.append((rows, sorted(source.notices())))
        except DataError as error:
            results.append(str(error))
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ("1,2.5,a\n2,3.5,b\n", ["column_1", "column_2", "column_3"], 2),
        ("1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"], 2),
        ("Title\n1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"], 2),
        ("5,,\n1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"], 3),
        ("1,5;2,5\n3,5;4,5\n", ["column_1", "column_2"], 2),
        ("y,red\nn,red\ny,blue\ny,red\ny,big\nn,red\n", ["column_1", "column_2"], 6),
        ("land,2019,2020\nNO,5,6\nSE,7,8\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n0.5,1.5,2.5\n1.5,2.5,3.5\n", ["0", "1", "2"], 2),
        (",a\n0,x\n1,y\n", ["column_1", "a"], 2),
        (",a,b\nr,x,u\ns,y,v\n", ["column_1", "a", "b"], 2),
        ('"a","b"\n"1",5,x\n"2",6,y\n"3",7,z\n', ["column_1", "a", "b"], 3),
        ("a,a,a_2,\n1,2,3,4\n", ["a", "a_3", "a_2", "column_4"], 1),
        ("a,a \n1,2\n", ["a", "a "], 1),
        ("a,b\n", ["a", "b"], 0),
        ("Title,\nname,city\nAnn,Oslo\nBob,Rome\n", ["name", "city"], 2),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", ["id", "tags"], 2),
        ("price\n1,5\n2,25\n", ["price"], 2),
        ("text\nhello, you\nplain\nyes, no, maybe\n", ["text"], 3),
        ("a,b,c\n1,,\n2,,\nx,,\n", ["a", "b", "c"], 3),
        ("a,b,c\n1,2\n3,4\n5,6,7\n", ["a", "b", "c"], 3),
    ],
)
def test_header_detection(read, text, names, count):
    rows, _ = read(text)
    assert (rows[0], len(rows) - 1) == (names, count)


def test_expected_names_find_the_header(read):
    assert read("7,8\n1,2\n", ["7"])[0] == [["7", "8"], ["1", "2"]]
    assert read("Made by,Ann\nname,city\nBob,Rome\n", ["Name", "City"])[0] == [
        ["name", "city"],
        ["Bob", "Rome"],
    ]
    assert len(read("a,b\nc,d\n", ["column_1", "column_2"])[0]) == 3
    assert read("text,label\nhi,ham\nbuy,spam\n", ["spam"])[0][0] == ["text", "label"]


def test_flags_overrule_detection(read):
    assert read("1,2\n3,4\n", header=True)[0] == [["1", "2"], ["3", "4"]]
    assert read("a,b\n3,4\n", header=False)[0][1] == ["a", "b"]
    assert read("x,y,z\n" + TEXT, skip_rows=1)[0] == PEOPLE
    assert read("Staff,,\n" + TEXT, skip_rows=0, header_rows=1)[0][0][0] == "Staff"
    assert read(TEXT.replace(",", " "), delimiter="space")[0] == PEOPLE
    assert read('a,b\n"x",1\n', quote="none")[0][1] == ['"x"', "1"]
    assert read("a,b\nда,1\n".encode("cp1251"), encoding="cp1251")[0][1] == ["да", "1"]
    assert read("{a},b\n1,2\n", name="t.json", format="csv")[0][0] == ["{a}", "b"]


@pytest.mark.parametrize(
    "options",
    [
        {"format": "doc"},
        {"header_rows": 0},
        {"header_rows": 2, "header": False},
        {"delimiter": "ab"},
        {"delimiter": '"'},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"quote": "<>"},
        {"skip_rows": -1},
        {"header": "yes"},
        {"decimal": ";"},
        {"decimal": ",", "thousands": ","},
        {"date_order": "ymd"},
        {"empty_rows": "drop"},
    ],
)
def test_wrong_flags_are_named(options):
    with pytest.raises(ConfigError, match=f"--{next(iter(options))}"):
        ReadOptions(**options)


@pytest.mark.usefixtures("small_blocks")
def test_ragged_rows_keep_their_place_and_are_named_by_line(read):
    text = 'a,b,c\n1,"x\ny",3\n' + "1,2,3\n" * 50 + "4,5\n" + "1,2,3\n" * 50 + "6,7,8,9\n1,2,3\n"
    rows, source = read(text)
    assert (len(rows), rows[52], rows[103]) == (105, ["4", "5", ""], ["6", "7", "8"])
    assert "1 row with too few cells (line 54)" in told(source)
    assert source.describe()["irregular_rows"] == {"short": 1, "shifted": 1}
    before = source.notices()
    list(source.batches(["c"]))
    source.head(None, 2)
    assert source.notices() == before
    json.dumps(source.describe())
    with pytest.raises(DataError, match=r"t\.csv, line 54, has too few"):
        read(text, strict=True)


def test_notices_are_bounded(read):
    assert "and 490 more" in told(read("a,b\n" + "1,2\n" * 600 + "1\n" * 500)[1])


@pytest.mark.usefixtures("small_blocks")
def test_stray_quotes_swallow_no_rows(read):
    rows, source = read('a\tb\n1\t"open\n2\t5" pipe\n3\t"Hi" she said\n4\t"never\n5\tend\n')
    assert [row[1] for row in rows[1:]] == ['"open', '5" pipe', '"Hi" she said', '"never', "end"]
    assert "never closed (lines 2, 5)" in told(source)


def test_empty_rows(read):
    rows, source = read("a,b\n1,2\n,\n\n3,4\n,\n")
    assert rows[1:] == [["1", "2"], ["", ""], ["3", "4"], ["", ""]]
    assert "kept 2 empty rows" in told(source) and "skipped 1 blank line (line 4)" in told(source)
    assert len(read("a,b\n1,2\n,\n3,4\n,\n", empty_rows="skip")[0]) == 3
    assert "skipped 2 empty rows" in told(read("a,b\n1,2\n,\n,\n")[1])
    assert len(read("a,b\n1,2\n,\n,\n", empty_rows="keep")[0]) == 4


def test_a_blank_line_is_a_row_of_a_single_column(read):
    rows, source = read('a\n\n1\n\n\n2\na\n""\n\n')
    assert [row[0] for row in rows[1:]] == ["", "1", "", "", "2", "a", ""]
    assert "skipped 1 empty row (line 9)" in told(source)


def test_a_sparse_row_above_a_repeated_header_is_data(read):
    assert read("a,b\nx,1\ny,\na,b\nz,2\n")[0][1:] == [["x", "1"], ["y", ""], ["z", "2"]]


def test_late_surprises(read):
    start = "a,,b\n" + "1,,plain\n" * 30_000
    rows, source = read(start.encode() + "2,,café\n".encode("cp1252") + "3,x,née\n".encode())
    assert rows[-2:] == [["2", "café"], ["3", "née"]]
    assert "lines that aren't UTF-8 are read as cp1252" in told(source)
    assert "column that has no name (line 30003)" in told(source)
    assert 25_000 < source.estimated_rows < 35_000
    with pytest.raises(DataError, match=r"line 30002.*--encoding"):
        read(start.encode() + b"2,,\xe9\n", encoding="utf-8")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\n,,\n", "is empty"),
        (bytes(range(256)) * 4, "isn't text"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "cut short"),
        (b"\xd0\xcf\x11\xe0" + bytes(60), "as a workbook"),
        (b"," * 200_000 + b"a\n", "more columns than the limit"),
    ],
    ids=["empty", "blank", "binary", "cut", "xls", "wide"],
)
def test_unreadable_files(read, data, message):
    with pytest.raises(DataError, match=message):
        read(data)


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("2," + "x" * (3 << 19) + "\n", "line 3: the cell is larger"),
        ("2," + "x" * (5 << 20), "line 3: the row is larger"),
        ('2,"x\n' + ("3," + "y" * 999 + "\n") * 5000, "line 3: the row is larger.*--quote none"),
    ],
    ids=["cell", "line", "quote"],
)
def test_size_limits(read, monkeypatch, tail, message):
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", limits.MB)
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 2 * limits.MB)
    with pytest.raises(DataError, match=message):
        read("a,b\n1,x\n" + tail)
