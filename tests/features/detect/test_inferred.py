"""The config that `infer_config` writes."""

import random

import numpy as np
import pytest

from colonnade.config.files import read_config
from colonnade.errors import ConfigError, DataError
from colonnade.features.detect import Wanted, infer_config
from colonnade.tables.open import open_source

ROWS = 400
DRAW = np.random.default_rng(0)
X = DRAW.normal(size=ROWS)
NOISE = DRAW.normal(size=ROWS)
CHURN = np.where(X > 0.3, "yes", "no")


def inferred(table, *targets):
    return infer_config(open_source(table), Wanted(targets))


def test_a_config_and_what_it_leaves_out():
    table = {
        "id": np.arange(ROWS),
        "size": NOISE,
        "site": ["a"] * ROWS,
        "note": [None] * ROWS,
        "Churn": CHURN,
    }
    found = inferred(table, " churn", "Churn")
    assert found.config == {
        "input_features": [{"name": "size", "type": "number"}],
        "output_features": [{"name": "Churn", "type": "binary"}],
    }
    assert found.notices == [
        "Left out 'id' (identifier).",
        "Left out 'site' (constant).",
        "Left out 'note' (empty).",
    ]
    assert "400 rows, 5 columns" in found.summary()
    assert "'Churn' (binary) from 1 input: 1 number" in found.summary()
    assert "#   'site': constant" in found.to_yaml()


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("y", [0, 1], "binary"),
        ("y", [2, 4], "binary"),
        ("y", [3, 4, 5, 6, 7, 8], "category"),
        ("y", [200.0, 404.0, 500.0], "category"),
        ("y", [1, 2, 3, "?"], "number"),
        ("y", [0.5, 1.0, 1.5], "number"),
        ("y", ["$10", "$20", "$50"], "number"),
        ("y", range(0, 5000, 50), "number"),
        ("unit_price", [10, 20, 50], "number"),
        ("label", range(40), "category"),
        ("label", range(0, 7 * ROWS, 7), "number"),
        ("y", ["a", "b", "NA"], "category"),
    ],
)
def test_the_type_of_a_target(name, values, kind):
    cells = [values[row % len(values)] for row in range(ROWS)]
    assert inferred({"x": X, name: cells}, name).config["output_features"][0]["type"] == kind


def test_whole_prices_in_a_tiny_table_are_numbers():
    config = inferred({"x": [1, 2, 3, 4, 5], "y": [120, 340, 120, 560, 90]}, "y").config
    assert [feature["type"] for section in config.values() for feature in section] == ["number", "number"]


def test_a_counter_is_kept_where_nothing_else_is_left():
    assert inferred({"x": np.arange(ROWS), "y": X}, "y").config["input_features"][0]["name"] == "x"


def test_text_is_an_input():
    table = {"review": [f"order {row} came late again" for row in range(ROWS)], "x": NOISE, "y": CHURN}
    assert inferred(table, "y").config["input_features"][0] == {"name": "review", "type": "text"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"x": X, "yield": X}, "no column 'y'"),
        ({"x": [], "y": []}, "no rows"),
        ({"x": X, "y": [None] * ROWS}, "'y' is empty"),
        ({"x": X, "y": [f"k{row}" for row in range(ROWS)]}, "'y' has a different label"),
        ({"x": X, "y": [f"{row}.png" for row in range(ROWS)]}, "'y' .*can't be predicted"),
        ({"y": X}, "no column to predict from"),
        ({"x": [1] * ROWS, "y": X}, r"no column to predict from.*'x' \(constant\)"),
    ],
)
def test_tables_that_give_no_config(table, message):
    with pytest.raises(DataError, match=message):
        inferred(table, "y")


def test_a_target_is_required():
    with pytest.raises(ConfigError, match="--target"):
        inferred({"x": X})


@pytest.mark.parametrize("seed", range(20))
def test_the_yaml_reads_back_for_any_names(seed, tmp_path):
    draw = random.Random(seed)
    pieces = [
        *"\n\r\t\x00\x1b\x85\u2028\ufeff#:,{}[]'\"\\&*!% ",
        "null",
        "1e3",
        "no",
        "训练",
        "😀",
        "x" * 200,
    ]
    pieces.append("\ntrainer: {epochs: 1}\n")
    columns = {"input": NOISE, "leak": X, "constant": [1] * ROWS, "target": X}
    source = open_source({"".join(draw.choices(pieces, k=3)): cells for cells in columns.values()})
    source.name = "".join(pieces)
    found = infer_config(source, Wanted(source.names[-1:]))
    (tmp_path / "config.yaml").write_text(found.to_yaml(), encoding="utf-8")
    assert read_config(tmp_path / "config.yaml") == found.config
    assert found.summary().replace("\n", "", 1).isprintable()
