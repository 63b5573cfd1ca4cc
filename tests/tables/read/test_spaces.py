"""Tables parted by spaces, and single columns that only look like them."""

import pandas as pd
import pytest

from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions

UNNAMED = ["column_1", "column_2", "column_3"]
AIR = [["20.7", "2", "48"], ["1.5", "39", "104"], ["14.6", "?", "8"], ["15.0", "6", "96"]]
NAMES = ["temp", "cloud", "ozone"]
TOWNS = [["Oslo", "31", "wet"], ["Cape Town", "", "dry"], ["Rome", "142", ""], ["Bern", "5", "very wet"]]


@pytest.fixture
def read(tmp_path):
    def run(text, expected=(), name="t.txt", **options):
        (tmp_path / name).write_bytes(text.encode())
        source = open_source(tmp_path / name, ReadOptions(**options), expected)
        rows = [row for chunk in source.chunks(source.names) for row in chunk.to_pylist()]
        return [source.names, *[[cell or "" for cell in row.values()] for row in rows]]

    return run


def lines(form, rows):
    return "".join(form.format(*row) + "\n" for row in rows)


@pytest.mark.parametrize("options", [{}, {"delimiter": "space"}, {"name": "t.csv"}])
@pytest.mark.parametrize("top", ["", "# Readings, hourly\n", "Air\n\n"])
@pytest.mark.parametrize("header", [[], [NAMES]])
@pytest.mark.parametrize(
    "form", ["{} {} {}", "{} {} {} ", "{}   {}  {}", "{:>8}{:>7}{:>7}", "{:<8}{:<7}{:<7}\r", " {} {} {}"]
)
def test_numbers_parted_by_spaces(read, form, header, top, options):
    assert read(top + lines(form, header + AIR), **options) == [NAMES if header else UNNAMED, *AIR]


@pytest.mark.parametrize("header", [[], [["town", "rain days", "feel"]]])
@pytest.mark.parametrize("form", ["{:<12}{:<12}{}", "{:>12}{:>12}{:>10}", "{:<10}{:>11}  {}"])
def test_aligned_cells_with_spaces_and_blanks(read, form, header):
    assert read(lines(form, header + TOWNS)) == [header[0] if header else UNNAMED, *TOWNS]


def test_cells_that_all_have_two_words(read):
    rows = [["name", "age"], ["Ann Lee", "31"], ["Bob Ray", "42"], ["Eve Orr", "53"]]
    assert read(lines("{:<10}{:>4}", rows)) == rows


def test_a_report_with_a_title_a_rule_and_a_footnote(read):
    text = lines("{:<12}{:<8}{}", [["town", "days", "feel"], ["-" * 10, "-" * 6, "-" * 8], *TOWNS])
    assert read(f"Rain in some towns of the world\n{text}\nSource: a diary\n")[1:] == TOWNS


def test_a_blank_cell_far_down_an_aligned_file(read):
    assert read(lines("{:>8}{:>7}{:>7}", [*AIR * 1000, ["1.0", "", "7"]]))[-1] == ["1.0", "", "7"]


@pytest.mark.parametrize("index", [True, False])
def test_a_printed_data_frame(read, index):
    frame = pd.DataFrame({"town": ["Oslo", "Cape Town", "Rome"], "days": [31, 7, 142], "mm": [1.5, 0.2, 3.0]})
    rows = [row[index:] for row in read(frame.to_string(index=index))]
    assert rows == [list(frame), *frame.astype(str).values.tolist()]


@pytest.mark.parametrize("mark", [" ", "\t", ","])
@pytest.mark.parametrize(
    "names", [["1", "2", "3", "4"], ["7", "2", "9", "30"], ["Fiat 128", "Volvo", "A", "B"]]
)
def test_row_names_from_r(read, mark, names):
    rows = [[name, *row] for name, row in zip(names, AIR, strict=True)]
    text = lines('"{}" "{}" "{}"'.replace(" ", mark), [NAMES]) + lines(
        '"{}" {} {} {}'.replace(" ", mark), rows
    )
    assert read(text) == [["column_1", *NAMES], *rows]


def test_unquoted_row_names_and_escaped_quotes(read):
    rows = [[name, *row] for name, row in zip("abcd", AIR, strict=True)]
    assert read("temp cloud ozone\n" + lines("{} {} {} {}", rows)) == [["column_1", *NAMES], *rows]
    assert read('"part" "n"\n"1" "5\\" pipe" 3\n"2" "nut" 4\n')[1] == ["1", '5" pipe', "3"]


def test_decimal_commas_and_tabs_among_spaces(read):
    rows = [[cell.replace(".", ",") for cell in row] for row in AIR]
    assert read(lines("{} {} {}", rows)) == [UNNAMED, *rows]
    cars = [["18.0", "8", "ford torino"], ["15.5", "4", "fiat"], ["9.0", "6", "vw golf"]]
    assert read(lines('{}   {}\t"{}"', cars)) == [UNNAMED, *cars]
    assert read(lines("{}\t{}\t{}", AIR[:3]) + lines("{}\t\t{}\t{}", AIR[3:])) == [UNNAMED, *AIR]


def test_expected_names_tell_words_apart(read):
    assert read("first last\nAnn Lee\nBob Ray\n", ["first", "last"])[0] == ["first", "last"]
    assert read("unit price\n5 kg\n6 kg\n", ["unit price"])[0] == ["unit price"]


@pytest.mark.parametrize(
    "text",
    [
        "name\nAnn Lee\nBob Ray\nEve Orr\n",
        "full name\nAnn Lee\nBob Ray\nEve Orr\n",
        "text\nI have 2 cats\nWe saw 3 dogs\nShe is 4 now\n",
        "readings\n1 2 3\n4 5 6\n7 8 9\n",
        "last readings\n1 2 3 4\n4 5 6 7\n7 8 9 1\n",
        "address\n12 Main St\n7 High Rd\n9 Elm Ave\n",
        "street address\n12 Main St\n7 High Rd\n9 Elm Ave\n",
        "phone number\n555 123 4567\n555 987 6543\n556 111 2222\n",
        "start time\n2024-01-01 10:00\n2024-01-02 11:00\n2024-01-03 12:00\n",
        "net weight\n5 kg\n6 kg\n7 kg\n",
        "price\n1 234,5\n2 345,6\n3 456,7\n",
    ],
)
def test_one_column_stays_one_column(read, text):
    assert read(text, name="t.csv") == [[line] for line in text.splitlines()]


def test_a_tab_at_the_end_of_a_row_leaves_a_file_of_tabs_as_it_is(tmp_path):
    path = tmp_path / "t.tsv"
    path.write_text("a\tb\tc\n" + "x\t1\t2\t\n" + "y\t3\t4\n" * 150 + "New York\t\t5\n")
    source = open_source(path)
    assert (source.describe()["delimiter"], len(source.head())) == ("\t", 152)
