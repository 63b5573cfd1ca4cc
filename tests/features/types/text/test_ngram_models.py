"""The default text encoder, in whole models."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import torch
from helpers import assert_same, column, rows_of, same_weights, trained

import colonnade
from colonnade.learners.neural.layers.bags import BagTable

TEXT = {"review": "text"}
OUTPUTS = {"liked": "binary", "stars": "number", "topic": "category"}


def reviews(rows, seed=0, letters="abcdefghijkl", space=" "):
    """Among filler words, one gives the topic out of 20 and one the verdict."""
    draw = random.Random(0)
    words = sorted({"".join(draw.choices(letters, k=5)) for _ in range(100)})
    draw, table = random.Random(seed), {"review": [], "liked": [], "stars": [], "topic": []}
    for _ in range(rows):
        topic, liked = draw.randrange(20), draw.randrange(2)
        own = [words[topic], words[20 + liked], *draw.choices(words[22:], k=draw.randrange(6))]
        values = space.join(draw.sample(own, len(own))), liked, 1.0 + 4 * liked, f"topic {topic}"
        for cells, value in zip(table.values(), values, strict=True):
            cells.append(value)
    return table


@pytest.fixture(scope="module")
def model():
    return trained(reviews(600), TEXT, OUTPUTS, {"num_members": 2}, epochs=8)


def test_it_learns_narrow_and_wide_outputs_at_once(model):
    statistics = model.evaluate(reviews(200, seed=1))
    assert statistics["liked"]["accuracy"] > 0.97 and statistics["topic"]["accuracy"] > 0.95
    assert statistics["stars"]["r2"] > 0.85


def test_it_learns_a_script_without_spaces():
    chinese = {"letters": "天地人山水火木金土日月星风云雨雪花草", "space": ""}
    own = trained(reviews(400, **chinese), TEXT, {"liked": "binary"}, {"num_members": 1}, epochs=6)
    assert own.evaluate(reviews(200, seed=1, **chinese))["liked"]["accuracy"] > 0.95


@pytest.mark.slow
def test_text_that_tells_nothing_is_not_trusted():
    """Each text is unlike any other, so a model that took the training rows' scores at their word would."""

    def table(seed):
        draw = np.random.default_rng(seed)
        x = draw.normal(size=500)
        noise = [" ".join(f"w{n}" for n in draw.integers(1500, size=12)) for _ in x]
        return {"x": x, "review": noise, "y": x + draw.logistic(size=500) / 2 > 0}

    settings = {"epochs": 6, "early_stop": -1, "preprocessing": {"split": {"probabilities": [1, 0, 0]}}}
    scores = [
        trained(table(0), inputs, {"y": "binary"}, {"num_members": 2}, **settings).evaluate(table(1))["y"]
        for inputs in ({"x": "number"}, {"x": "number"} | TEXT)
    ]
    assert scores[1]["roc_auc"] > scores[0]["roc_auc"] - 0.025


def test_a_row_has_one_answer(model, tmp_path):
    cells = [*reviews(30, seed=2)["review"], "", None, "???", "未见", " ".join(reviews(2000)["review"])]
    table = pa.table({"review": cells})
    whole = model.predict(table)
    assert np.isfinite(column(whole, "stars_predictions")).all()
    assert_same(whole, model.predict(table, batch_size=3))
    assert_same(whole, pa.Table.from_pylist([model.predict_one({"review": c}) for c in cells], whole.schema))
    pyarrow.csv.write_csv(table.append_column("n", pa.array(range(len(cells)))), tmp_path / "in.csv")
    model.save(tmp_path / "model")
    assert_same(whole, colonnade.Model.load(tmp_path / "model").predict(tmp_path / "in.csv"))


def test_odd_cells_are_counted(model, caplog):
    model.predict({"review": [reviews(1)["review"][0], " ", "未见", "a " * 5001]})
    (notice,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert "1 missing" in notice and "1 cut to max_sequence_length, 5,000 tokens (first in row 4" in notice
    assert "with nothing that training saw (first in row 3: '未见')" in notice


@pytest.mark.parametrize("cells", [[""] * 30, [None] * 30, ["same"] * 30, list(range(30))])
def test_a_column_with_nothing_to_read_trains(cells):
    own = trained(reviews(30) | {"review": cells}, TEXT, OUTPUTS)
    assert np.isfinite(column(own.predict({"review": ["new", None]}), "liked_probability")).all()


def test_the_model_keeps_no_word_of_its_texts(model, tmp_path):
    model.save(tmp_path / "model")
    saved = b"".join(path.read_bytes() for path in (tmp_path / "model").glob("*.json"))
    assert not any(word.encode() in saved for word in reviews(5)["review"][0].split())


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path):
    data, run = reviews(120), {"output_directory": tmp_path}
    stopped = trained(data, TEXT, OUTPUTS, run=run | {"time_limit": 1e-9})
    assert stopped.statistics["stopped"] == "time_limit"
    assert same_weights(
        trained(data, TEXT, OUTPUTS, run=run | {"resume": True}), trained(data, TEXT, OUTPUTS)
    )


@pytest.mark.parametrize("optimizer", ["sgd", "shampoo"])
def test_accumulation_equals_the_large_batch(optimizer):
    inputs = {"review": {"type": "text", "encoder": {"type": "ngrams", "dropout": 0}}}
    large, small = (
        trained(reviews(80), inputs, OUTPUTS, {"type": "concat"}, epochs=1, optimizer=optimizer, **sizes)
        for sizes in ({"batch_size": 24}, {"batch_size": 8, "gradient_accumulation_steps": 3})
    )
    assert same_weights(large, small, atol=2e-3)


@pytest.mark.parametrize("runs", [1, 3])
def test_the_table_has_the_gradient_of_a_plain_sum(runs):
    torch.manual_seed(0)
    table, codes = BagTable(9, 3, 4, dropout=0, start=1), torch.randint(9, (runs, 5, 6), dtype=torch.int32)
    weights, plain = torch.rand(runs, 5, 6) * (codes > 0), table.weight.detach().clone().requires_grad_()
    expected = (plain[codes * 3 + torch.arange(3).view(3, 1, 1)] * weights[..., None]).sum(2)
    for sums in (expected, table(codes, weights)):
        sums.square().sum().backward()
    torch.testing.assert_close(table.weight.grad.to_dense(), plain.grad)
    with torch.no_grad():
        torch.testing.assert_close(table(codes, weights), expected)


def test_tf_idf_learns():
    inputs = {"review": {"type": "text", "encoder": "tf_idf"}}
    own = trained(reviews(300), inputs, {"liked": "binary"}, epochs=10)
    test = reviews(100, seed=1)
    assert own.evaluate(test)["liked"]["accuracy"] > 0.95
    assert own.predict_one(rows_of(test)[0])["liked_predictions"] == test["liked"][0]
