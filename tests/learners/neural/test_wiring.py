"""Tied encoders and output dependencies."""

import numpy as np
import pytest
import torch
from helpers import LINEAR, SMALL, assert_same, column, customers, trained

import colonnade

DATA = customers(200)
PAIRS = {"number": "age", "category": "job", "binary": "owner", "date": "since"}


@pytest.mark.parametrize("combiner", [SMALL, "transformer"], ids=["ensemble", "transformer"])
def test_tied_inputs_share_one_encoder(combiner, tmp_path):
    data = DATA | {f"other {name}": customers(200, seed=1)[name] for name in PAIRS.values()}
    inputs = {name: {"type": kind} for kind, name in PAIRS.items()} | {"income": "number"}
    inputs["owner"]["encoder"] = {"type": "dense", "output_size": 3}
    inputs |= {f"other {name}": {"type": kind, "tied": name} for kind, name in PAIRS.items()}
    model = trained(data, inputs, combiner=combiner)
    copied = DATA | {f"other {name}": DATA[name] for name in PAIRS.values()}
    encoded = model.collect_activations(copied, layers=["*_encoder_output"])
    for name in PAIRS.values():
        own = column(encoded, f"{name}_encoder_output")
        assert own.std(0).any()
        np.testing.assert_array_equal(own, column(encoded, f"other {name}_encoder_output"))
    model.save(tmp_path / "model")
    assert_same(colonnade.Model.load(tmp_path / "model").predict(data), model.predict(data))


def test_a_label_seen_in_one_tied_column_is_known_in_the_other():
    random = np.random.default_rng(0)
    left, right = random.choice(["a", "b"], 200), random.choice(["c", "d"], 200)
    data = {"left": left, "right": right, "y": (left == "a") * 1.0}
    inputs = {"left": {"type": "category"}, "right": {"type": "category", "tied": "left"}}
    model = trained(data, inputs, {"y": "number"}, LINEAR)
    rows = {"left": ["c", "d"], "right": ["c", "c"]}
    assert len(set(column(model.predict(rows), "y_predictions"))) == 2


@pytest.mark.parametrize("combiner", [SMALL, LINEAR], ids=["ensemble", "concat"])
def test_an_output_reads_the_answers_that_it_depends_on_and_not_their_truth(combiner):
    outputs = {
        "spend": {"type": "number", "dependencies": ["tier"]},
        "tier": {"type": "category", "dependencies": ["churn"]},
        "churn": "binary",
    }
    model = trained(DATA, outputs=outputs, combiner=combiner)
    network = model.network
    before = model.predict(DATA, logits=True)
    assert_same(
        before, model.predict({name: DATA[name] for name in DATA.keys() - outputs.keys()}, logits=True)
    )
    with torch.no_grad():
        network.decoders[[each.name for each in network.order].index("tier")].projection.bias[..., 0] += 5
    after = model.predict(DATA, logits=True)
    changed = [name for name in outputs if before[f"{name}_logits"] != after[f"{name}_logits"]]
    assert changed == ["spend", "tier"]
