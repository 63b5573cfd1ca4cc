"""Columns of e-mail addresses and phone numbers are identifiers."""

import numpy as np
import pytest

from colonnade.errors import DataError
from colonnade.features.detect import Wanted, infer_config
from colonnade.tables.open import open_source

ROWS = 300
DRAW = np.random.default_rng(0)
X, Y = DRAW.normal(size=(2, ROWS))


def filled(pattern, people=70):
    """Cells that repeat, with a random digit for each # and one from 2 up for each N."""
    lowest = {"#": 0, "N": 2}
    cells = [
        "".join(str(DRAW.integers(lowest[mark], 10)) if mark in lowest else mark for mark in pattern)
        for _ in range(people)
    ]
    return [cells[row % people] for row in range(ROWS)]


def left_out(name, cells):
    return infer_config(open_source({"x": X, name: cells, "y": Y}), Wanted(["y"])).left_out


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("who", "ann####@example.com"),
        ("who", "Ann Lee <ann.lee+####@mail.example.co.uk>"),
        ("who", "a###@example.com; b###@example.org"),
        ("who", "+49 30 #######"),
        ("who", "+4915#########"),
        ("who", "+44 (0)20 #### ####"),
        ("who", "(N##) ###-####"),
        ("who", "N##.###.#### x##"),
        ("who", "1-N##-###-####"),
        ("who", "06 ## ## ## ##"),
        ("who", "030/#######"),
        ("who", "07#########"),
        ("who", "N##N######"),
        ("phone", "9#########"),
        ("MobileNo", "9#########"),
        ("phone_num", "N##-####"),
        ("Telefonnummer", "N#######"),
        ("home_phone_2", "N#########.0"),
    ],
)
def test_contacts_are_left_out_however_they_repeat(name, pattern):
    assert left_out(name, filled(pattern)) == {name: "identifier"}


@pytest.mark.parametrize("kind", [np.int64, np.float64])
def test_phones_that_are_stored_as_numbers(kind):
    assert left_out("tel", np.array(filled("4915#########")).astype(kind)) == {"tel": "identifier"}


def test_a_few_addresses_among_gaps_and_fillers():
    cells = [[cell, None, "unknown"][row % 3] for row, cell in enumerate(filled("u###@example.com", 10))]
    assert left_out("who", cells) == {"who": "identifier"}
    assert left_out("who", filled("u###@example.com", 2)) == {"who": "identifier"}


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("v", "20##-0N-1#"),
        ("v", "0N.0N.20## 1#"),
        ("v", "0N/0N/20## 1#:3#"),
        ("v", "N ### ### ###"),
        ("v", "N##.###.###"),
        ("v", "+N######.###"),
        ("v", "+N####"),
        ("v", "0.#########"),
        ("v", "0N###"),
        ("v", "0N###-####"),
        ("v", "N##-####"),
        ("v", "N#########"),
        ("v", "17########"),
        ("v", "1##.1##.##.##"),
        ("v", "N## @ #.##"),
        ("v", "please write to ann##@example.com about the late order"),
        ("sku", "0N########"),
        ("phone", "#"),
        ("phone_price", "N######"),
        ("cell_count", "N#######"),
        ("hotel", "N#######"),
    ],
)
def test_other_columns_stay(name, pattern):
    assert left_out(name, filled(pattern)) == {}


def test_a_few_mailboxes_may_be_the_target():
    found = infer_config(open_source({"x": X, "to": filled("desk###@example.com", 3)}), Wanted(["to"]))
    assert found.config["output_features"] == [{"name": "to", "type": "category"}]


def test_phones_are_not_used_as_a_last_resort():
    with pytest.raises(DataError, match=r"no column to predict from.*'tel' \(identifier\)"):
        infer_config(open_source({"tel": filled("9#########"), "y": Y}), Wanted(["y"]))
