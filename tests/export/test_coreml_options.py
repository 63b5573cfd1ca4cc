"""A package as a Core ML classifier, and one that computes in float16."""

import helpers
import numpy as np
import pytest
import torch
from torch import nn

from colonnade import Model
from colonnade.errors import ConfigError
from colonnade.export import Inputs, coreml, export
from colonnade.export.coreml.classifier import Classifier
from colonnade.export.coreml.package import operations, read_program, read_spec
from colonnade.export.coreml.replay import Replay

DATA = helpers.customers()
INPUTS = {"age": "number", "income": "number", "job": "category"}


class Raw(nn.Module):
    """Takes and gives values that float16 can't hold."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 3))

    def forward(self, x):
        return self.layers((x - 250_000) / 1000) * 1e6


def product_types(path):
    products = [op for op in operations(read_program(path)) if op.op_type in ("linear", "matmul")]
    return [op.outputs[0].dtype.__name__ for op in products]


@pytest.mark.slow
def test_a_binary_model_is_a_classifier_whose_label_follows_its_threshold(tmp_path):
    model, path = helpers.trained(DATA, INPUTS, {"churn": "binary"}), tmp_path / "a.mlpackage"
    rows = {name: cells[:12] for name, cells in DATA.items()}
    chances = helpers.column(model.predict(rows), "churn_probabilities_Yes")
    threshold = float(np.sort(chances)[-2:].mean())
    export(model, path, rows, threshold=threshold)
    description = read_spec(path).description
    assert description.predictedFeatureName == "classLabel"
    assert description.predictedProbabilitiesName == "classLabel_probs"
    arrays, replay = next(Inputs(coreml.metadata(path)).batches(rows)), Replay(path)
    found = [replay({name: x[at : at + 1] for name, x in arrays.items()}) for at in range(12)]
    labels = [each["classLabel"] for each in found]
    assert labels == model.predict(rows, threshold=threshold)["churn_predictions"].to_pylist()
    assert labels != model.predict(rows, threshold=0.5)["churn_predictions"].to_pylist()
    np.testing.assert_allclose(replay(arrays)["churn_probabilities"][:, 1], chances, atol=1e-5)


def test_only_one_output_with_a_class_for_each_row_makes_a_classifier():
    tier, tags = {"type": "category", "classes": [3, 5]}, {"type": "set", "classes": ["a", "b"]}
    assert Classifier.of([{"type": "number"}, tags, tier]) == Classifier(2, [3, 5], None)
    assert Classifier.of([{"classes": [False, True]}]).labels == ["False", "True"]
    assert Classifier.of([tier, tier]) is None and Classifier.of([tags]) is None


@pytest.mark.slow
@pytest.mark.parametrize("compress", ["none", "fp16", "palette4"])
def test_float16_is_for_the_layers_and_not_for_what_is_around_them(compress, tmp_path):
    torch.manual_seed(0)
    net, x, path = Raw(), 250_000 + 1000 * torch.randn(9, 40), tmp_path / "a.mlpackage"
    report = export(net, path, example=x, classes=[7, 8, 9], compress=compress, compute_precision="float16")
    assert product_types(path) == ["fp16", "fp16"]
    assert all(each.values.dtype == np.float16 for each in coreml.stored_tensors(path))
    assert report["bytes"]["weights"] < 2 * report["parameters"]["after"] + 600
    assert (20 if compress == "palette4" else 55) < report["outputs"]["output"]["psnr"] < 90
    found = Replay(path)({"x": x[:1].numpy()})
    assert found["classLabel_probs"] == dict(zip([7, 8, 9], found["output"][0].tolist(), strict=True))


@pytest.mark.slow
def test_a_blend_in_float16_keeps_its_trees_and_its_units_in_float32(tmp_path):
    data, path = DATA | {"spend": [each * 1e4 for each in DATA["spend"]]}, tmp_path / "a.mlpackage"
    config = helpers.config(INPUTS, {"spend": "number"}) | {"learners": ["network", "trees", "linear"]}
    with helpers.every_learner_kept():
        (model := Model(config, progress=False)).train(data)
    report = export(
        model, path, {name: cells[:20] for name, cells in data.items()}, compute_precision="float16"
    )
    assert set(product_types(path)) == {"fp16", "fp32"}
    assert report["outputs"]["spend_predictions"]["psnr"] > 60


@pytest.mark.parametrize(
    ("name", "precision", "message"),
    [("a.onnx", "float16", "is for Core ML"), ("a.mlpackage", "half", "'float16'")],
)
def test_a_precision_that_the_format_lacks_is_refused(name, precision, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        export(Raw(), tmp_path / name, example=torch.ones(1, 40), compute_precision=precision)
