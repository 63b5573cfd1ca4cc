"""Numbers that make sense: skewed, wild and coded targets, trends, copies, junk and wide tables."""

import numpy as np
import pytest
from helpers import LINEAR, column, trained

import colonnade

pytestmark = pytest.mark.slow


def blend(data, target="number", **inputs):
    inputs = {name: "number" for name in data if name != "y"} | inputs
    return trained(data, inputs, {"y": target}, None, epochs="auto")


def bounds(model, data):
    answers = model.predict(data, interval=0.9, allow_mismatch=True)
    return (column(answers, f"y_{name}") for name in ("lower", "predictions", "upper"))


def prices(rows, seed):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, rows))
    return {"a": a, "b": b, "y": np.exp(8 + 1.5 * a + 0.5 * b + 0.4 * noise)}


def test_a_skewed_target_is_never_negative_adds_up_and_is_covered():
    model, new = blend(prices(500, 0)), prices(4000, 1)
    lower, middle, upper = bounds(model, new)
    assert lower.min() >= 0 and middle.sum() == pytest.approx(new["y"].sum(), rel=0.12)
    assert np.corrcoef(np.log(middle + 1), np.log(new["y"]))[0, 1] > 0.93
    held = (lower <= new["y"]) & (new["y"] <= upper)
    small = middle < np.median(middle)
    assert 0.85 < held.mean() < 0.95 and min(held[small].mean(), held[~small].mean()) > 0.8


def test_a_network_gives_no_negative_answer_either():
    lower, middle, _ = bounds(
        trained(prices(300, 0), {"a": "number"}, {"y": "number"}, LINEAR, epochs=20), {"a": [-3.0]}
    )
    assert lower[0] == middle[0] == 0


def test_intervals_lean_the_way_that_the_errors_do():
    random = np.random.default_rng(0)
    data, new = ({"x": random.normal(size=3000), "y": random.exponential(size=3000) - 5} for _ in range(2))
    lower, middle, upper = bounds(blend(data), new)
    assert 0.87 < ((lower <= new["y"]) & (new["y"] <= upper)).mean() < 0.93
    assert np.median((upper - middle) / (middle - lower)) > 1.1


@pytest.mark.parametrize("learners", [["network"], ["trees"], ["linear"]])
@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_a_deviance_gives_positive_answers_that_add_up(loss, learners):
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 1500)
    draws = {"poisson": random.poisson(np.exp(x)), "gamma": random.gamma(3, np.exp(x) / 3)}
    y = draws.get(loss, random.gamma(draws["poisson"] + 1e-9, 1.0).round(3))
    outputs = [{"name": "y", "type": "number", "loss": loss}]
    model = colonnade.Model(
        {
            "input_features": [{"name": "x", "type": "number"}],
            "output_features": outputs,
            "learners": learners,
        },
        threads=1,
        progress=False,
    )
    model.train({"x": x, "y": y})
    answers = column(model.predict({"x": x}), "y_predictions")
    assert answers.min() > 0 and answers.sum() == pytest.approx(y.sum(), rel=0.06)
    assert np.abs(np.log(answers) - x).mean() < 0.25


def test_a_deviance_refuses_values_that_it_has_no_meaning_for():
    with pytest.raises(
        colonnade.DataError, match=r"gamma of the output 'y' needs values above 0.*from 0 to 49"
    ):
        blend({"x": range(50), "y": range(50)}, {"type": "number", "loss": "gamma"})


def weights(rows=250):
    a, noise = np.random.default_rng(0).normal(size=(2, rows))
    return {"a": a, "y": 50 + 5 * a + noise}


@pytest.mark.parametrize("wild", [5183.0, -4700.0, 3.7e12])
def test_one_wild_value_is_named_and_moves_nothing(wild, notices):
    data = weights()
    data["y"][7] = wild
    model = blend(data)
    assert any("1 far past all other values" in each and "row 8" in each for each in notices())
    assert model.evaluate(weights())["y"]["r2"] > 0.95


@pytest.mark.parametrize("draw", ["lognormal", "pareto", "claims"])
def test_a_real_heavy_tail_is_kept(draw):
    from colonnade.features.scale import NumberStatistics
    from colonnade.features.types.wild_values import usual_range

    random, flagged = np.random.default_rng(0), 0
    for rows in [100, 1000, 5000] * 60:
        values = random.pareto(1.1, rows) if draw == "pareto" else random.lognormal(0, 2, rows)
        (statistics := NumberStatistics()).update(
            values * (random.random(rows) < 0.1 if draw == "claims" else 1)
        )
        flagged += usual_range(statistics) != [None, None]
    assert flagged <= 2


def test_a_code_for_missing_in_the_target_is_missing_and_named(notices):
    data = weights()
    data["y"][::5] = -200
    model = blend(data)
    assert any("50 coded as missing" in each and "-200" in each for each in notices())
    assert column(model.predict(data), "y_predictions").min() > 30 and model.evaluate(data)["y"]["r2"] > 0.95


def test_a_fixed_loss_is_no_code():
    data = weights() | {"fails": np.arange(250) % 3 == 0}
    data["y"] = np.where(data["fails"], -250, data["y"] ** 2)
    assert blend(data, fails="binary").predict_one({"a": 0, "fails": True})["y_predictions"] < -100


def test_many_lines_from_few_rows_do_not_flatter_the_score():
    x = np.random.default_rng(0).normal(size=(25, 1100))
    data = {f"c{at}": own for at, own in enumerate(x[1:])} | {"y": x.sum(axis=0)}
    training, new = (
        {name: cells[rows] for name, cells in data.items()} for rows in (slice(100), slice(100, None))
    )
    model, name = blend(training), "root_mean_squared_error"
    assert model.statistics["final_validation"]["y"][name] > 0.9 * model.evaluate(new)["y"][name]


def test_a_line_goes_on_past_the_range_and_its_intervals_widen():
    random = np.random.default_rng(0)
    x = random.uniform(0, 100, 200)
    lower, middle, upper = bounds(
        blend({"x": x, "y": 2 * x + 5 + random.normal(size=200)}), {"x": [50, 110, 150, 200]}
    )
    assert middle == pytest.approx([105, 225, 305, 405], abs=2) and (np.diff(upper - lower) > 0).all()


def test_a_typo_in_an_input_is_named_and_leaves_the_trend(notices):
    x = np.random.default_rng(0).uniform(30, 200, 300).round()
    model = blend({"x": np.append(6800, x[1:]), "y": 3 * x + np.arange(300) % 7})
    assert any("1 coded as missing" in each and "6800" in each for each in notices())
    assert model.predict_one({"x": 300})["y_predictions"] == pytest.approx(903, rel=0.03)


def test_a_trend_in_time_goes_on():
    days = np.arange(240)
    dates = (np.datetime64("2024-01-01") + days).astype(str)
    sales = 100 + days + 8 * (days % 7 > 4) + np.random.default_rng(0).normal(0, 2, 240)
    model = blend({"day": dates[:180].tolist(), "y": sales[:180]}, day="date")
    lower, middle, upper = bounds(model, {"day": dates[180:].tolist()})
    assert np.abs(middle - sales[180:]).mean() < 3 and upper[-1] - lower[-1] > 2 * (upper[0] - lower[0])


def test_a_curve_that_levels_off_stays_level():
    random = np.random.default_rng(0)
    x = random.uniform(0, 100, 400)
    lower, middle, upper = bounds(
        blend({"x": x, "y": np.minimum(x, 70) + random.normal(size=400)}), {"x": [90, 200]}
    )
    assert middle == pytest.approx([70, 70], abs=4) and upper[1] - lower[1] > 2 * (upper[0] - lower[0])


def test_copies_of_noise_do_not_score():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(3, 330)), np.arange(330) < 30
    rows = np.concatenate([np.arange(330), np.repeat(np.arange(30), 9)])
    model = blend({"a": x[0][rows], "b": x[1][rows], "c": x[2][rows], "y": y[rows]}, "binary")
    assert model.statistics["final_validation"]["y"]["roc_auc"] < 0.65


def test_a_junk_column_of_many_labels_costs_next_to_nothing():
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 16_000))
    data = {"a": a, "b": b, "surname": random.integers(2000, size=16_000), "y": a * b + a + 1.5 * noise > 0}
    training, test = (
        {name: cells[rows] for name, cells in data.items()} for rows in (slice(6000), slice(6000, None))
    )
    model = blend(training, "binary", surname="category")
    with_junk = model.evaluate(test)["y"]["roc_auc"]
    assert max(each["score"] for each in model.statistics["learners"]["y"]) < with_junk + 0.003
    del training["surname"]
    assert with_junk > blend(training, "binary").evaluate(test)["y"]["roc_auc"] - 0.005


def test_a_wide_table_finds_the_few_columns_that_matter():
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 800))
    data = {f"c{at}": own for at, own in enumerate(x)} | {
        "y": x[3] - x[500] + x[998] + random.normal(0, 0.5, 800) > 0
    }
    training, test = (
        {name: cells[rows] for name, cells in data.items()} for rows in (slice(300), slice(300, None))
    )
    assert blend(training, "binary").evaluate(test)["y"]["roc_auc"] > 0.96
