"""Columns that give the target away are left out, and honest predictors stay."""

import numpy as np
import pytest
from helpers import trained

from colonnade.features.detect import Wanted, infer_config
from colonnade.tables.open import open_source

ROWS = 400
DRAW = np.random.default_rng(0)
X, NOISE, JITTER = DRAW.normal(size=(3, ROWS))
AREA = X + DRAW.normal(size=ROWS) / 2  # It tells much of every target here, and determines none.
CHURN = np.where(X > 0.3, "yes", "no")
LEFT = CHURN == "yes"
GRADE = np.array(["low", "mid", "top"])[np.digitize(X, [-0.5, 0.6])]
PRICE = np.exp(X / 3 + 8).round()
DAYS = np.array([f"2024-03-{row % 28 + 1:02}" for row in range(ROWS)], object)
SPECIES = np.arange(ROWS) % 3


def inferred(table, **options):
    return infer_config(open_source(table), Wanted(list(table)[-1:]), **options)


def inputs(table, **options):
    return [each["name"] for each in inferred(table, **options).config["input_features"]]


RESTATED = {
    "a copy": (PRICE, PRICE),
    "a copy in five rows": (PRICE[:5], PRICE[:5]),
    "a copy in a third of the rows": (np.where(SPECIES == 0, PRICE, np.nan), PRICE),
    "a copy of a text": ([f"row {row} is not {row + ROWS}" for row in range(ROWS)],) * 2,
    "a relabelling": ((~LEFT).astype(int), CHURN),
    "a relabelling with a slip": (np.where(LEFT ^ (np.arange(ROWS) == 7), "out", "in"), CHURN),
    "a relabelling with gaps": (np.where(SPECIES == 0, None, np.where(LEFT, "out", "in")), CHURN),
    "codes of the classes": (np.unique(GRADE, return_inverse=True)[1] * 7 % 5, GRADE),
    "codes of classes in mixed case": (
        LEFT * 1,
        np.where(SPECIES, np.where(LEFT, "gone", "here"), np.where(LEFT, "Gone", "HERE")),
    ),
    "a date only for those who left": (np.where(LEFT, DAYS, None), CHURN),
    "a date for half of those who left": (np.where(LEFT & (NOISE > 0), DAYS, None), CHURN),
    "a date for one of three classes": (np.where(GRADE == "mid", DAYS, None), GRADE),
    "a reason or N/A": (np.where(LEFT, DRAW.choice(["moved", "price", "other"], ROWS), "N/A"), CHURN),
    "a refund or 0": (LEFT * np.exp(JITTER).round(2), CHURN),
}
COMPUTED = {
    "with tax": ((PRICE * 1.2).round(2), PRICE),
    "in thousands": ((PRICE / 1000).round(1), PRICE),
    "rounded coarsely": (PRICE.round(-3), PRICE),
    "a logarithm": (np.log(PRICE), PRICE),
    "an inverse": (1 / PRICE, PRICE),
    "slight noise": (X + JITTER / 50, X),
    "bands": (GRADE, PRICE),
    "above a limit": (CHURN, PRICE),
    "the score behind a class": (X, CHURN),
    "the score behind three classes": (X, GRADE),
}
HONEST = {
    "a strong number": (X + JITTER / 5, X),
    "a strong classifier": (X + JITTER / 4, CHURN),
    "a file sorted by its target": (DRAW.choice(list("abc"), ROWS), np.sort(CHURN)),
    "many rare labels": ([f"k{code}" for code in DRAW.integers(ROWS // 2, size=ROWS)], CHURN),
    "a rare target": (DRAW.choice(list("abc"), ROWS), np.arange(ROWS) < 2),
    "one shared outlier": (np.append(X[1:], 1e9), np.append(DRAW.normal(size=ROWS - 1), 1e9)),
    "a trend": (np.datetime64("2020-01-01") + np.arange(ROWS), np.abs(X).cumsum()),
    "a coincidence in six rows": (list("aabbab"), ["no", "no", "yes", "yes", "no", "yes"]),
    "a rare sign of one class": (np.where(X > 1.8, "seen", None), CHURN),
    "a trait of one of three classes": (GRADE == "top", GRADE),
}


@pytest.mark.parametrize("case", RESTATED)
def test_the_target_in_another_form_is_left_out(case):
    x, y = RESTATED[case]
    assert inputs({"noise": NOISE[: len(y)], "x": x, "y": y}) == ["noise"]


@pytest.mark.parametrize("case", COMPUTED)
def test_a_computed_column_is_left_out_where_the_target_has_other_predictors(case):
    x, y = COMPUTED[case]
    assert inputs({"area": AREA, "x": x, "y": y}) == ["area"]
    assert inputs({"noise": NOISE, "y_with_tax": x, "y": y}) == ["noise"]
    assert inputs({"noise": NOISE, "x": x, "y": y}) == ["noise", "x"]
    assert inputs({"x": x, "y": y}) == ["x"]


@pytest.mark.parametrize("case", HONEST)
def test_no_false_alarm(case):
    x, y = HONEST[case]
    found = inferred({"area": AREA[: len(y)], "x": x, "y": y})
    assert not found.left_out and "x" not in found.remarks


@pytest.mark.parametrize("seed", range(10))
def test_species_that_lie_apart_keep_their_measurements(seed):
    draw, kind = np.random.default_rng(seed), np.arange(150) % (2 + seed % 2)
    sizes = {"petal": 1.5 + 2.2 * kind, "width": 0.3 + 1.6 * kind, "sepal": 5 + 0.5 * kind}
    table = {name: draw.normal(means, 0.3).round(1) for name, means in sizes.items()}
    assert inputs(table | {"species": np.array(["a", "b", "c"])[kind]}) == list(sizes)


def test_an_odour_that_tells_the_poisonous_stays():
    odour = np.where(LEFT, DRAW.choice(["foul", "fishy"], ROWS), DRAW.choice(["almond", "none"], ROWS))
    assert inputs({"area": AREA, "odour": odour, "poisonous": CHURN}) == ["area", "odour"]


def test_a_measurement_with_noise_stays_unless_it_is_named_after_the_target():
    close = PRICE * (1 + JITTER / 50)
    assert inputs({"area": AREA, "power": close, "price": PRICE}) == ["area", "power"]
    assert inputs({"area": AREA, "GrossPrice": close, "price": PRICE}) == ["area"]
    assert inputs({"area": AREA, "含税价格": close, "价格": PRICE}) == ["area"]
    assert inputs({"area": AREA, "last_price": close, "price": PRICE}) == ["area", "last_price"]


def test_the_terms_of_a_total_are_left_out():
    casual, members = (PRICE * DRAW.random(ROWS)).round(), (PRICE * DRAW.random(ROWS)).round()
    table = {"casual": casual, "members": members, "riders": casual + members}
    assert inputs({"area": AREA} | table) == ["area"]
    assert inputs({"noise": NOISE} | table) == ["noise", "casual", "members"]


def test_something_is_left_to_predict_from():
    assert inputs({"x": X, "y_again": 2 * X + 5, "y": 2 * X + 5}) == ["x"]
    assert inputs({"code": LEFT * 1, "y": CHURN}) == ["code"]


def test_the_notice_says_how_to_keep_it_and_a_config_does():
    table = {"area": AREA, "price_with_tax": PRICE * 1.2, "price": PRICE}
    found = inferred(table)
    (notice,) = found.notices
    assert notice.startswith("Left out 'price_with_tax', which moves") and "input_features" in notice
    assert "#   'price_with_tax': moves almost exactly with the target 'price'" in found.to_yaml()
    assert inputs(table, keep_leaks=True) == ["area", "price_with_tax"]
    model = trained(table, {"area": "number", "price_with_tax": "number"}, {"price": "number"}, epochs=1)
    assert [each.name for each in model.fitted.layout.inputs] == ["area", "price_with_tax"]


def test_the_one_good_measurement_stays_beside_weak_predictors():
    table = {"zone": X + 2.5 * NOISE, "distance": X + JITTER / 50, "fare": X}
    assert inputs(table) == ["zone", "distance"]


@pytest.mark.parametrize("name", ["sales_t-1", "sales_shift1", "planned_sales"])
def test_an_earlier_value_or_a_plan_stays(name):
    assert inputs({"area": AREA, name: X + JITTER / 50, "sales": X}) == ["area", name]
