"""A saved graph gives the answers and the losses of the torch network that it was written from."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import INPUTS, OUTPUTS, SMALL, assert_close, assert_same, column, customers, trained
from torch import nn

import colonnade
from colonnade.learners.neural.layers.dense import ACTIVATIONS
from colonnade.predict.graph import GraphPredictor
from colonnade.predict.losses import LOSSES
from colonnade.predict.predictor import Compute
from colonnade.testing import temporary_registrations


def table(rows, seed):
    data, random = customers(rows, seed), np.random.default_rng(seed)
    data["shop"] = [f"s{each}" for each in random.integers(40, size=rows)]
    data["same"], data["own"] = ["x"] * rows, [f"row {seed} {row}" for row in range(rows)]
    data["left"] = (
        (np.datetime64("2021-01-01T00:00") + random.integers(10**6, size=rows)).astype(str).tolist()
    )
    data["note"] = [" ".join(random.choice(["good", "late", "价格", "café"], size)) for size in range(rows)]
    data["basket"] = [" ".join(random.choice(["egg", "fig", "nut"], row % 3)) for row in range(rows)]
    data["offers"] = [["", "gift", "gift call"][row % 3] for row in range(rows)]
    data["place"] = random.normal(size=(rows, 3)).tolist()
    for at, name in enumerate(data.keys() - {"id", "offers", *OUTPUTS}):
        data[name][at] = None
    return data


DATA, NEW = table(90, 0), table(40, 1)
NEW["job"][30], NEW["age"][31], NEW["income"][32], NEW["note"][33] = "unseen", 5000, -1e12, "unheard of"
EVERY_INPUT = INPUTS | {
    "shop": "category",
    "left": "date",
    "note": "text",
    "basket": "set",
    "place": "vector",
    "same": "category",
}
CHAINED = {
    "spend": {"type": "number", "dependencies": ["tier", "offers"], "decoder": {"num_fc_layers": 1}},
    "tier": {"type": "category", "dependencies": ["churn"]},
    "churn": "binary",
    "offers": "set",
}
CONFIGS = {
    "every type": {"inputs": EVERY_INPUT, "outputs": OUTPUTS | {"offers": "set"}},
    "one member": {"inputs": EVERY_INPUT, "combiner": SMALL | {"num_members": 1}},
    "chained outputs": {"outputs": CHAINED},
    "a vector output": {"outputs": {"place": "vector"}},
    "no known label": {"inputs": {"own": "category", "age": "number"}},
    "two texts": {"inputs": {"note": "text", "own": "text"}},
    "other encoders": {
        "inputs": {
            "age": {"type": "number", "encoder": "passthrough"},
            "income": {"type": "number", "encoder": "dense"},
            "job": {"type": "category", "encoder": "embed"},
            "shop": {"type": "category", "encoder": "onehot"},
            "basket": "bag",
            "spent": {"type": "number", "column": "income", "encoder": "squash"},
        }
    },
    "linear": {"combiner": {"type": "concat"}},
    **{
        f"{norm} norm": {"combiner": {"type": "concat", "num_fc_layers": 2, "norm": norm, "residual": True}}
        for norm in ("batch", "layer")
    },
    **{f"{name} activation": {"combiner": SMALL | {"activation": name}} for name in ACTIVATIONS},
}
LOSS_OUTPUTS = {
    "mean_squared_error": {"spend": {"type": "number"}},
    "mean_absolute_error": {"place": {"type": "vector"}},
    "mean_absolute_percentage_error": {"spend": {"type": "number"}},
    "huber": {"spend": {"type": "number"}},
    **{name: {"spend": {"type": "number"}} for name in ("poisson", "tweedie", "gamma")},
    "quantile": {"spend": {"type": "number"}},
    "binary_weighted_cross_entropy": {"churn": {"type": "binary", "loss": {"positive_class_weight": 3}}},
    "sigmoid_cross_entropy": {"offers": {"type": "set", "loss": {"class_weights": {"gift": 2}}}},
    "softmax_cross_entropy": {"tier": {"type": "category", "loss": {"class_weights": [1, 2, 3]}}},
    "focal": {"churn": {"type": "binary"}},
    "focal_loss": {"tier": {"type": "category"}},
}


def has_graph(model):
    return isinstance(model.fitted.predictor(Compute()), GraphPredictor)


def results(model):
    return model.evaluate(NEW, collect_predictions=True, logits=True, allow_mismatch=True)


def assert_graph_is_the_network(model):
    assert has_graph(model)
    statistics, answers = results(model)
    assert model.network is not None and not has_graph(model)
    expected_statistics, expected = results(model)
    for name in answers.column_names:  # Far out of range, a linear model's logits are large.
        if pa.types.is_floating(answers[name].type) or name.endswith(("_logits", "_probabilities")):
            np.testing.assert_allclose(column(answers, name), column(expected, name), rtol=1e-5, atol=1e-5)
    labels = [name for name in answers.column_names if pa.types.is_string(answers[name].type)]
    assert_same(answers.select(labels), expected.select(labels))
    for name in statistics:
        assert_close(statistics[name]["loss"], expected_statistics[name]["loss"])


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_the_graph_gives_the_networks_answers(name):
    assert_graph_is_the_network(trained(DATA, **CONFIGS[name]))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_is_the_same_without_torch(loss):
    outputs = {
        name: own | {"loss": own.get("loss", {}) | {"type": loss}} for name, own in LOSS_OUTPUTS[loss].items()
    }
    assert_graph_is_the_network(trained(DATA, outputs=outputs))


def test_weights_that_are_changed_reach_the_answers_and_the_saved_graph(tmp_path):
    model = trained(DATA, inputs={"age": "number"})
    before = model.predict_one({"age": 30})["spend_predictions"]
    with torch.no_grad():
        for decoder in model.network.decoders:
            decoder.projection.bias += 1
    after = model.predict_one({"age": 30})["spend_predictions"]
    model.save(tmp_path / "model")
    loaded = colonnade.Model.load(tmp_path / "model")
    assert has_graph(loaded) and after > before + 10
    assert loaded.predict_one({"age": 30})["spend_predictions"] == pytest.approx(after)


def test_a_component_that_replaces_a_built_in_one_is_never_taken_for_it():
    with temporary_registrations():

        @colonnade.register_encoder("doubled", "number")
        class Doubled(nn.Module):
            def forward(self, x):
                return 2 * x.view(len(x), -1)

        assert not has_graph(trained(DATA, inputs={"age": {"type": "number", "encoder": "doubled"}}))


def test_texts_with_wide_vectors_go_in_small_batches():
    """The graph gathers a vector for each n-gram of a batch, so 1,024 texts could take gigabytes."""
    data = {"note": ["good card", "late bill"] * 20, "y": ["yes", "no"] * 20}
    inputs = {"note": {"type": "text", "encoder": {"embedding_size": 64}}}
    model = trained(data, inputs, {"y": "binary"}, epochs=1)
    assert model.fitted.predictor(Compute("cpu")).batch_size <= 32
