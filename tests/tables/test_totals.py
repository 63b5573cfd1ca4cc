"""Totals are found by their arithmetic, wherever they stand, and real rows are left alone."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from colonnade import DataError
from colonnade.tables import totals
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions


def shops(count, seed=0):
    draw = np.random.default_rng(seed)
    columns = draw.choice(["Lyon", "Nice"], count), draw.integers(30, 200, count), draw.uniform(9, 999, count)
    return [
        [str(city), int(area), round(float(price), 2)] for city, area, price in zip(*columns, strict=True)
    ]


def total(rows, label="Total"):
    return [label, sum(row[1] for row in rows), round(sum(row[2] for row in rows), 2)]


def table(rows):
    return pa.table(dict(zip(("city", "area", "price"), map(list, zip(*rows, strict=True)), strict=True)))


def saved(folder, rows, name="t.csv"):
    (pa.csv.write_csv if name.endswith("csv") else pa.parquet.write_table)(table(rows), folder / name)
    return folder / name


def left_out(data, **options):
    batches = open_source(data, ReadOptions(**options)).batches(rows=7, with_others=True)
    return [row for batch in batches if batch.others for row in batch.others.rows.tolist()]


@pytest.mark.parametrize("label", ["Total", "Grand total:", "Итого", "合計", "World", None])
@pytest.mark.parametrize("place", [0, 17, 40])
def test_a_total_is_found_wherever_it_stands_and_whatever_it_is_called(tmp_path, label, place):
    rows = shops(40)
    rows.insert(place, total(rows, label))
    assert left_out(saved(tmp_path, rows)) == left_out(table(rows)) == [place]
    assert left_out(table(rows), keep_totals=True) == []


@pytest.mark.parametrize("label", ["Lyon Total", None])
@pytest.mark.parametrize("direction", [1, -1])
def test_subtotals_of_two_levels_are_found_below_or_above_their_rows(label, direction):
    rows, everything, expected = [], [], []
    for region in range(2):
        groups = [shops(size, seed=10 * region + size) for size in (12, 2, 5)]
        for group in groups:
            rows += [*group, total(group, label)]
            expected.append(len(rows) - 1)
        everything += (own := [row for group in groups for row in group])
        rows.append(total(own, label))
        expected.append(len(rows) - 1)
    rows.append(total(everything, label))
    expected.append(len(rows) - 1)
    assert left_out(table(rows[::direction])) == sorted(np.arange(len(rows))[::direction][expected])


def test_a_named_total_may_be_rounded_partial_an_average_or_stale():
    rows = shops(50)
    _, area, price = total(rows)
    for last in (
        ["Total", area, round(price + 0.03, 2)],
        ["Total", None, price],
        ["Total", area // 50, price],
        ["Average", round(area / 50), round(price / 50, 2)],
        total(shops(80)),
    ):
        assert left_out(table([*rows, last])) == [50], last


def test_a_few_small_numbers_and_their_named_total():
    assert left_out({"item": ["a", "b", "c", "Total"], "count": [1, 4, 2, 7]}) == [3]


@pytest.mark.slow
def test_real_rows_stay():
    draw = np.random.default_rng(0)
    for seed in range(30):
        rows = shops(60, seed)
        for row in rows:
            row[0] = draw.choice(["Total", "Shell", "Average"]).item()
        assert left_out(table(rows)) == []
    assert left_out(table([*shops(30), ["Total", 120, 512.3]])) == []
    quantity = np.array([1, 2, 3, 6, 2, 5, 7])
    assert left_out({"quantity": quantity, "net": quantity * 19.99, "tax": quantity * 3.7981}) == []
    assert left_out({"x": 2.0 ** np.arange(40).clip(1)}) == []
    assert left_out({name: draw.normal(size=20_000).round(3) for name in "xy"}) == []
    assert left_out({"id": ["all"] * 6, "y": [3, 3, 5, 5, 5, 5]}) == []


def test_batches_are_those_of_the_clean_table_and_give_every_row_back(tmp_path):
    clean = shops(45)
    rows = [total(clean), *clean[:20], total(clean[:20]), *clean[20:], total(clean[20:])]
    source = open_source(saved(tmp_path, rows))
    batches = list(source.batches(["city", "area"], rows=15, with_others=True))
    assert [(batch.first, len(batch)) for batch in batches] == [(0, 15), (15, 15), (30, 15)]
    restored = pa.Table.from_batches([batch.restore(batch.data, kept=[0]) for batch in batches])
    assert restored["city"].to_pylist() == [row[0] for row in rows]
    assert restored["area"].to_pylist() == [None if row[0] == "Total" else str(row[1]) for row in rows]
    assert "left out 3 rows (rows 1, 22, 48)" in source.all_notices()[-1]
    shards = [list(source.batches(["area"], rows=15, shard=(rank, 2), with_others=True)) for rank in (0, 1)]
    assert [[batch.span for batch in own] for own in shards] == [[16, 16], [16]]


@pytest.fixture
def long(monkeypatch):
    """Makes a table of 6,000 rows a long one."""
    for name, value in {"SMALL_CELLS": 100, "HEAD_ROWS": 500, "TAIL_ROWS": 200}.items():
        monkeypatch.setattr(totals, name, value)
    return shops(6_000)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("label", ["Total", None])
def test_a_long_table_is_searched_only_if_an_end_of_it_gives_cause(tmp_path, monkeypatch, long, name, label):
    assert left_out(saved(tmp_path, [total(long, label), *long], name)) == [0]
    path = saved(tmp_path, [*long, total(long, label)], name)
    assert sum(map(len, open_source(path).batches(["city"]))) == 6_000
    monkeypatch.setattr(totals.Totals, "_search", None)
    assert left_out(saved(tmp_path, long, name)) == []


def test_subtotals_that_show_too_late_are_an_error(long):
    rows = [*long[:3_000], total(long[:3_000]), *long[3_000:], total(long[3_000:])]
    chunked = pa.Table.from_batches(table(rows).to_batches(100))
    with pytest.raises(DataError, match=r"row 3,001, is a subtotal.*--keep_totals"):
        left_out(chunked)
