"""Headers of several rows, footnotes, stray quotes and shifted cells."""

import csv
import io

import openpyxl
import pytest

from colonnade.errors import DataError
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions
from colonnade.tables.read.delimited import reader
from colonnade.tables.source import shifted_in

NAMES = "city,area,rooms,price\n"
BODY = "".join(
    f"{city},{40 + 7 * at},{1 + at % 5},{500 + 90 * at}\n"
    for at, city in enumerate(["Paris", "Lyon", "Nice"] * 4)
)
ROWS = [line.split(",") for line in BODY.splitlines()]


class Table:
    def __init__(self, path, expected=(), **options):
        self.source = open_source(path, ReadOptions(**options), expected)
        self.names, self.rows, self.shifted = self.source.names, [], []
        for chunk in self.source.chunks(self.names):
            self.shifted += (shifted_in(chunk) + len(self.rows)).tolist()
            self.rows += [
                ["" if cell is None else str(cell) for cell in row.values()] for row in chunk.to_pylist()
            ]
        self.told = "\n".join(self.source.notices())


@pytest.fixture(params=[30, 1 << 20], ids=["small blocks", "one block"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", request.param)

    def run(text, expected=(), **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return Table(tmp_path / "t.csv", expected, **options)

    return run


@pytest.fixture(params=["csv", "xlsx"])
def read_either(request, tmp_path, read):
    def run(text, expected=(), **options):
        book = openpyxl.Workbook()
        for row in csv.reader(io.StringIO(text)):
            book.active.append([int(cell) if cell.isdecimal() else cell or None for cell in row])
        book.save(tmp_path / "t.xlsx")
        return Table(tmp_path / "t.xlsx", expected, **options)

    return read if request.param == "csv" else run


@pytest.mark.parametrize(
    "lower",
    [
        ",m2,count,EUR",
        ",m²,,",
        "-,[m2],[-],[€]",
        "Unit,sq ft,#,1000 USD",
        "text,float,int,float",
        "Name of the town,Floor area,Rooms in the flat,Asking price",
        ",Fläche,Zimmer,\n,m2,,EUR",
        "---,---,---,---",
    ],
)
def test_lower_header_rows_are_not_data(read_either, lower):
    table = read_either(f"{NAMES}{lower}\n{BODY}")
    assert (table.names, table.rows) == (NAMES.strip().split(","), ROWS)
    assert f"{len(lower.splitlines())} row" in table.told and "part of the header" in table.told


@pytest.mark.parametrize(
    "first",
    [
        "Paris,,,",
        "Rome,,,",
        "Paris,big,two,high",
        "Rome,unknown,n.a.,tbd",
        "Rome,104 m2,3 rooms,2.4k",
        "Rome,<50,,",
        "Rome,M,M,M",
        "Rome,(D),(D),",
        "Rome,(withheld),,",
        "Rome,m2,3,900",
        "Rome,####,(blank),not known",
        ",?,?,?",
        "Total,942,33,11940",
    ],
)
def test_an_odd_first_row_is_data(read_either, first):
    assert read_either(f"{NAMES}{first}\n{BODY}").rows == [first.split(","), *ROWS]


def test_a_first_row_in_doubt_is_settled_by_a_flag(read_either):
    text = f"{NAMES}Rome,large,several,\n{BODY}"
    with pytest.raises(DataError, match=r"'large'.*--header_rows 2.*--header_rows 1"):
        read_either(text)
    assert read_either(text, header_rows=2).rows == ROWS
    assert read_either(text, header_rows=1).rows[1:] == ROWS


def test_units_are_skipped_in_a_short_file_and_below_a_repeated_header(read):
    head = NAMES + ",m2,count,EUR\n"
    assert read(head + "Paris,40,1,500\n").rows == ROWS[:1]
    assert read(head + BODY + head + BODY).rows == 2 * ROWS


SURVEY = "RespondentID,Own a bike?,Which do you ride?,,Gender\n,Response,Road,Cargo,Response\n" + "".join(
    f"{3290 + at},{'Yes' if at % 2 else 'No'},{'Road' * (at % 3 == 0)},{'Cargo' * (at % 2)},{'MF'[at % 2]}\n"
    for at in range(8)
)


def test_a_survey_makes_names_from_two_rows(read_either):
    table = read_either(SURVEY)
    assert table.names == [
        "RespondentID",
        "Own a bike?",
        "Which do you ride? Road",
        "Which do you ride? Cargo",
        "Gender",
    ]
    assert (len(table.rows), {row[4] for row in table.rows}) == (8, {"M", "F"})
    assert read_either(SURVEY, table.names).names == table.names


def test_a_model_finds_the_names_that_the_first_row_gives(read_either):
    names = ["RespondentID", "Own a bike?", "Which do you ride?", "column_4", "Gender"]
    table = read_either(SURVEY, names[1:])
    assert (table.names, len(table.rows)) == (names, 8)


def test_a_survey_whose_questions_span_most_columns(read_either):
    table = read_either(
        "ID,Fruit,,,,\n,Apple,Pear,Plum,Fig,Open-Ended Response\n"
        + "7,Apple,Pear,Plum,Fig,no\n8,,Pear,,,\n" * 3
    )
    assert (table.names[:3], len(table.rows)) == (["ID", "Fruit Apple", "Fruit Pear"], 6)


@pytest.mark.parametrize("ids", ['"{""ImportId"":""startDate""}","{""ImportId"":""QID1""}"\n', ""])
def test_qualtrics(read_either, ids):
    table = read_either(
        f"StartDate,Q2\nStart Date,Would you return?\n{ids}" + "2024-03-01,No\n2024-03-02,Yes\n" * 2
    )
    assert (table.names, [row[1] for row in table.rows]) == (["StartDate", "Q2"], ["No", "Yes"] * 2)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("city,size,,price\n,area,rooms,\n", ["city", "size area", "size rooms", "price"]),
        (",size,size,cost\n,area,rooms,price\ncity,,,\n", ["city", "size area", "size rooms", "cost"]),
        ("city,facts,,\n,area,rooms,price\n", ["city", "area", "rooms", "price"]),
    ],
)
def test_names_that_span_columns(read_either, header, names):
    table = read_either(header + BODY)
    assert (table.names, table.rows) == (names, ROWS)


@pytest.mark.parametrize(
    "notes",
    [
        "Source: ERP export,,,",
        "Source: ERP export",
        "Source:,ERP export,,",
        "Source: INSEE, 2024,,",
        "* provisional,,,",
        "```",
        ",,,\nNotes:,,,\nPrices include tax,,,\nParis,,,",
        "\nAll prices include local tax",
        "Prices are rounded to the nearest euro.,,,",
        "\n(12 rows affected)",
        '"Note: rounded,\nand net of tax",,,',
    ],
)
def test_footnotes_are_not_rows(read_either, notes):
    table = read_either(f"{NAMES}{BODY}{notes}\n")
    assert table.rows == ROWS
    assert "footnote" in table.told


@pytest.mark.parametrize(
    "last",
    [
        "Paris,,,",
        "Rome,,,",
        "Santa Cruz de la Sierra,,,",
        "Total,,33,11940",
        "Total:,,,11940",
        "* Rome,50,2,",
    ],
)
def test_a_sparse_last_row_is_data(read_either, last):
    assert read_either(f"{NAMES}{BODY}{last}\nSource: ERP,,,\n").rows == [*ROWS, last.split(",")]
    assert read_either(f"{NAMES}{BODY}{last}\n").rows == [*ROWS, last.split(",")]


def test_text_with_no_label_is_no_footnote(read):
    text = "text,label\n" + "I would buy this one again,good\nIt broke on the first day,bad\n" * 3
    for last in (
        "Note: it runs small,",
        "This is by far the longest review of them all and it goes on and on.,",
    ):
        assert len(read(f"{text}{last}\n").rows) == 7


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("before", ["", BODY])
@pytest.mark.parametrize(
    "lines",
    [
        ["Paris,100,3,900", '",50,2,700', '",60,2,800', "Lyon,70,1,600"],
        ["Paris,100,3,900", '",50,2,700', '",60,2,800', '",70,1,600'],
        ['"Big flat,100,3,900', "Lyon,50,2,700", "Nice,60,2,800", 'TV 55",70,1,600', "Lyon,80,4,500"],
        ["Paris,100,3,900", 'Lyon,50,2,"', 'Nice,60,2,"'],
        ["Paris,100,3,900", '",50,2,700', 'Nice,60,",800'],
        ["Paris,100,3,900", '",",2,700'],
    ],
)
def test_stray_quotes_join_no_lines(read, lines, before, ending):
    table = read((NAMES + before + "\n".join(lines) + "\n").replace("\n", ending))
    assert table.rows[-len(lines) :] == [line.split(",") for line in lines]
    assert not table.shifted


@pytest.mark.parametrize(
    "cell",
    ["a\nb", "one, two, three, four\nfive", "a,b,c,d\ne", "\n", 'say "a",b,c,d\n\nend', "a,1,2,3\nb,c\nd"],
)
def test_cells_that_span_lines_are_still_read(read, cell):
    out = io.StringIO()
    csv.writer(out).writerow([cell, 1, 2, 3])
    assert read(NAMES + BODY + out.getvalue() + BODY).rows == [*ROWS, [cell, "1", "2", "3"], *ROWS]


def test_a_quote_in_doubt_is_settled_by_a_flag(read):
    text = 'item,room\nlamp,hall\n"Big TV,hall\nTV 55",den\nrug,den\n'
    with pytest.raises(DataError, match=r"line 3: a quote joins 2 lines.*--quote none"):
        read(text)
    assert (len(read(text, quote="none").rows), len(read(text, quote='"').rows)) == (4, 3)


@pytest.mark.parametrize(
    ("line", "shifted"),
    [
        ("Paris, France,100,3,1600", True),
        ("Paris,100,5,3,1600", True),
        ("Paris, France,100,3,", True),
        ("100,3,1600", True),
        ("Paris,3,1600", True),
        ("Paris,100,3", False),
        ('"Paris,100', True),
        ("Paris", False),
        ("Paris,100,3,1600,", False),
        ("Paris,100,3,1600,, ,", False),
        ("Paris,big,3,1600,", False),
        ("Paris,,,,", False),
    ],
)
def test_shifted_rows_keep_their_place_and_are_marked(read, line, shifted):
    table = read(f"{NAMES}{BODY}{line}\n{BODY}")
    assert (len(table.rows), table.shifted) == (25, [12] * shifted)
    assert not shifted or " cells" not in table.told


def test_a_shift_into_an_empty_last_column(read):
    assert read(NAMES + "Paris,100,3,\n" * 4 + "Paris,100,5,3,\n").shifted == [4]


def test_a_header_with_too_few_names_is_an_error(read):
    with pytest.raises(DataError, match=r"header has 3 cells.*have 4.*--no_header"):
        read("city,area,rooms\n" + BODY)


def test_a_well_quoted_cell_whose_lines_look_like_rows_is_never_split_in_silence(read):
    text = f'{NAMES}{BODY}"sizes 8,10,12,14\nred",5,6,7\n'
    with pytest.raises(DataError, match="a quote joins 2 lines"):
        read(text)
    assert read(text, quote='"').rows[-1] == ["sizes 8,10,12,14\nred", "5", "6", "7"]


@pytest.mark.parametrize(
    "text", ["rain,snow,heat\nT,T,M\n", "name,beds,price\nLoft,Double,\n", "name,,y\nAnn,unk,\n"]
)
def test_a_first_row_of_placeholders_is_not_dropped_in_silence(read, text):
    body = "".join(f"{'P' * text.startswith('name')}{row},{row % 3},{row * 7}\n" for row in range(20))
    with pytest.raises(DataError, match="--header_rows 1 if it is data"):
        read(text + body)
