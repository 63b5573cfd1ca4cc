"""Which class is the positive one, and which spellings are one class."""

import numpy as np
import pytest
from helpers import rows_of, trained

import colonnade
from colonnade.features.detect import Wanted, infer_config
from colonnade.features.letter_case import common_spellings
from colonnade.features.types.binary import in_order
from colonnade.tables.open import open_source

ROWS = 240
DRAW = np.random.default_rng(0)
X = DRAW.normal(size=ROWS)
NUMBER = {"x": "number"}
LEVELS = np.array(["low", "medium", "high"])[np.digitize(X, [-0.5, 0.5])]
WRITTEN = [[str.lower, str.title, str.lower, str.upper][row % 4](level) for row, level in enumerate(LEVELS)]


@pytest.mark.parametrize(
    ("counts", "positive"),
    [
        ({"fraud": 5, "legit": 95}, "fraud"),
        ({"fraud": 95, "legit": 5}, "legit"),
        ({"1": 30, "2": 70}, "1"),
        ({"cat": 50, "dog": 50}, "dog"),
        ({"9": 50, "10": 50}, "10"),
        ({"yes": 95, "no": 5}, "yes"),
        ({"1": 95, "0": 5}, "1"),
        ({"1": 95, "-1": 5}, "1"),
        ({"Ja": 5, "Nein": 95}, "Ja"),
        ({"Ja": 95, "Nein": 5}, "Ja"),
        ({"SÍ": 95, "NO": 5}, "SÍ"),
        ({"positive": 95, "negative": 5}, "positive"),
        ({"si": 95, "ge": 5}, "ge"),
    ],
)
def test_the_positive_class(counts, positive):
    assert in_order(list(counts), counts)[1] == in_order(list(counts)[::-1], counts)[1] == positive


def test_the_figures_are_for_the_rarer_class_unless_the_config_names_the_other():
    data = {"x": np.zeros(ROWS), "y": np.where(X > 1.3, "fraud", "legit")}
    model = trained(data, NUMBER, {"y": "binary"}, epochs=20)
    assert model.classes("y") == ["legit", "fraud"]
    assert model.evaluate(data)["y"]["recall"] == 0
    named = {"type": "binary", "preprocessing": {"fallback_true_label": "legit"}}
    assert trained(data, NUMBER, {"y": named}).classes("y") == ["fraud", "legit"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("low Low LOW lOw high", 2),
        ("ok OK Ok no No", 2),
        ("ca CA ny NY tx", 3),
        ("y Y n N", 2),
        ("m M f F", 2),
        ("iPhone iphone IPHONE Pixel", 2),
        ("straße STRASSE Été été", 2),
        ("5kg 5KG 5Kg", 1),
        ("A a B b", 4),
        ("A+ a+ B", 3),
        ("mW MW kW", 3),
        ("10Mb 10MB", 2),
        ("AA Aa aa unknown Unknown", 4),
        ("RrYy RRYY rryy", 3),
        ("x7KqP x7kQp", 2),
    ],
)
def test_which_spellings_are_one_label(labels, classes):
    counts = dict.fromkeys(labels.split(), 10)
    assert len(counts) - len(common_spellings(counts)) == classes


def test_a_rare_small_letter_is_a_slip():
    assert common_spellings({"A": 100, "B": 100, "C": 100, "a": 2}) == {"a": "A"}


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ("yes Yes no", "binary"),
        ("low Low HIGH high", "binary"),
        ("A a", "binary"),
        ("A a B b", "category"),
        ("mW MW kW", "category"),
        ("AA Aa aa", "category"),
    ],
)
def test_types_are_inferred_from_the_joined_labels(labels, kind):
    first, second = DRAW.choice(labels.split(), (2, ROWS))
    config = infer_config(open_source({"x": first, "y": second}), Wanted(["y"])).config
    assert [each["type"] for section in config.values() for each in section] == [kind, kind]


@pytest.mark.slow
def test_a_targets_spellings_are_one_class(tmp_path):
    data = {"x": X, "y": WRITTEN}
    output = {"type": "category", "calibration": True, "loss": {"class_weights": {"LOW": 1.1}}}
    trained(data, NUMBER, {"y": output}, epochs=30).save(tmp_path / "model")
    model = colonnade.Model.load(tmp_path / "model", device="cpu")
    assert sorted(model.classes("y")) == ["high", "low", "medium"]
    accuracy = model.evaluate(data)["y"]["accuracy"]
    assert accuracy == model.evaluate({"x": X, "y": LEVELS})["y"]["accuracy"] > 0.85


@pytest.mark.parametrize("kind", ["category", "set"])
@pytest.mark.parametrize(
    ("cells", "letter_case", "classes"), [(WRITTEN, "keep", 9), (list("AaBb") * 60, "ignore", 2)]
)
def test_the_config_overrules(kind, cells, letter_case, classes):
    output = {"type": kind, "preprocessing": {"letter_case": letter_case}}
    assert len(trained({"x": X, "y": cells}, NUMBER, {"y": output}, epochs=1).classes("y")) == classes


def test_a_set_targets_spellings_are_one_member():
    model = trained({"x": X, "y": WRITTEN}, NUMBER, {"y": "set"})
    assert sorted(model.classes("y")) == ["high", "low", "medium"]
    assert model.evaluate({"x": X, "y": WRITTEN}) == model.evaluate({"x": X, "y": LEVELS})


def test_an_inputs_spellings_get_one_answer():
    own = {"type": "category", "preprocessing": {"fill_value": "LOW"}}
    model = trained({"level": WRITTEN, "x": X}, {"level": own}, NUMBER)
    assert sorted(model.fitted.layout.inputs[0].keys) == ["high", "low", "medium"]
    questions = {"level": ["low", "Low", "LOW", None, "High"]}
    answers = model.predict(questions)["x_predictions"].to_pylist()
    assert answers[:4] == pytest.approx([answers[0]] * 4) and answers[4] != pytest.approx(answers[0])
    alone = [model.predict_one(row)["x_predictions"] for row in rows_of(questions)]
    assert alone == pytest.approx(answers, abs=1e-5)
