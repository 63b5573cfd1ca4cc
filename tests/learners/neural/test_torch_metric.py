import numpy as np
import pytest
from helpers import LINEAR, column, customers, trained

import colonnade
from colonnade.testing import check_component

# Importing torchmetrics takes seconds.
pytestmark = pytest.mark.slow

DATA = customers(150)
OUTPUTS = {"number": "spend", "binary": "churn", "category": "tier"}


def wrap(feature_type, class_name, reads="predictions", higher_is_better=True, **arguments):
    import torchmetrics

    def init(self, feature):
        colonnade.TorchMetric.__init__(self, feature, getattr(torchmetrics, class_name)(**arguments))

    attributes = {"__init__": init, "reads": reads}
    if higher_is_better is not None:
        attributes["higher_is_better"] = higher_is_better
    return colonnade.register_metric("wrapped", feature_type)(
        type("Wrapped", (colonnade.TorchMetric,), attributes)
    )


def fit(feature_type):
    outputs = {OUTPUTS[feature_type]: {"type": feature_type, "metrics": ["wrapped"]}}
    return trained(DATA, outputs=outputs, combiner=LINEAR)


@pytest.mark.filterwarnings("ignore:Metric `SpearmanCorrcoef`")
@pytest.mark.parametrize(
    ("feature_type", "class_name", "arguments"),
    [
        ("number", "R2Score", {}),
        ("number", "PearsonCorrCoef", {}),
        ("number", "SpearmanCorrCoef", {}),
        ("binary", "MatthewsCorrCoef", {"task": "binary"}),
        ("binary", "AUROC", {"task": "binary", "reads": "probabilities"}),
        ("category", "CohenKappa", {"task": "multiclass", "num_classes": 4, "reads": "probabilities"}),
    ],
)
def test_it_is_exact_across_batches_merges_and_states(feature_type, class_name, arguments):
    assert check_component(wrap(feature_type, class_name, **arguments)) is None


@pytest.mark.parametrize(
    ("feature_type", "class_name", "ours", "arguments"),
    [
        ("number", "MeanSquaredError", "mean_squared_error", {}),
        ("binary", "AUROC", "roc_auc", {"task": "binary", "reads": "probabilities"}),
        ("category", "Accuracy", "accuracy", {"task": "multiclass", "num_classes": 3}),
    ],
)
def test_it_equals_the_built_in_metric(feature_type, class_name, ours, arguments):
    wrap(feature_type, class_name, **arguments)
    found = fit(feature_type).evaluate(DATA, batch_size=7)[OUTPUTS[feature_type]]
    assert found["wrapped"] == pytest.approx(found[ours], rel=1e-12 if feature_type == "number" else 1e-6)


def test_sums_take_constant_memory():
    wrap("number", "MeanSquaredError")
    metric, sizes = fit("number").network.scores()[0].metrics["wrapped"], set()
    for _ in range(3):
        metric.update(np.ones(100), np.zeros(100))
        sizes.add(len(str(metric.state())))
    assert len(sizes) == 1 and metric.result() == 1


def test_rows_of_an_unseen_class_are_left_out_with_a_notice(caplog):
    wrap("category", "Accuracy", task="multiclass", num_classes=3)
    model = fit("category")
    found = model.evaluate(DATA | {"tier": ["new"] * 10 + DATA["tier"][10:]})["tier"]["wrapped"]
    assert found == pytest.approx(
        (column(model.predict(DATA), "tier_predictions") == DATA["tier"])[10:].mean()
    )
    assert "Wrapped leaves out 10 rows" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"higher_is_better": None}, "needs the line `higher_is_better = True`"),
        ({"reads": "logits"}, "not logits"),
        ({"average": None}, "must give one number"),
    ],
)
def test_mistakes_are_named(arguments, words):
    wrap("category", "Accuracy", task="multiclass", num_classes=3, **arguments)
    with pytest.raises(colonnade.ComponentError, match=words):
        fit("category")
