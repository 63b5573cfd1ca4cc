"""What a user's component is given, and what Colonnade does with what it gives back."""

from typing import Annotated

import numpy as np
import pytest
import torch
from helpers import LINEAR, assert_same, column, customers, trained, untrained
from pydantic import Field
from torch import nn

import colonnade
from colonnade import ComponentError, ConfigError

DATA = customers(120)
SPEND = {"spend": "number"}


def test_components_see_only_the_batch_under_the_ensemble():
    seen = {}

    def note(name, *tensors):
        seen.setdefault(name, set()).add(tuple((each.dtype, *each.shape[1:]) for each in tensors))

    @colonnade.register_encoder("mine", ["number", "category", "binary", "date"])
    class Encoder(nn.Module):
        def __init__(self, feature):
            super().__init__()
            self.name = feature.name

        def forward(self, x):
            note(self.name, x)
            return x.reshape(len(x), -1).double()

    @colonnade.register_decoder("mine", ["number", "category"])
    class Decoder(nn.Linear):
        def __init__(self, input_size, feature):
            super().__init__(input_size, feature.output_size)

        def forward(self, x):
            note("decoder", x)
            return super().forward(x)

    @colonnade.register_loss("mine", "category")
    class Loss(nn.Module):
        def forward(self, logits, target):
            note("loss", logits, target)
            return nn.functional.cross_entropy(logits, target, reduction="none")

    types = {"age": "number", "job": "category", "owner": "binary", "since": "date"}
    inputs = {name: {"type": kind, "encoder": "mine"} for name, kind in types.items()}
    model = trained(DATA, inputs, {"tier": {"type": "category", "decoder": "mine", "loss": "mine"}})
    model.evaluate(DATA)
    real, whole = torch.float32, torch.int64
    assert seen == {
        "age": {((real, 1),)},
        "job": {((whole,),)},
        "owner": {((real, 1),)},
        "since": {((real, 6),)},
        "decoder": {((real, 16),)},
        "loss": {((real, 3), (whole,))},
    }
    first, second = (each.weight for each in model.network.modules() if isinstance(each, Decoder))
    assert not torch.equal(first, second)


def test_options_are_checked_and_filled_in():
    @colonnade.register_combiner("mine")
    class Mine(nn.Identity):
        def __init__(self, size: Annotated[int, Field(ge=2)] = 4, mode: str = "a"):
            super().__init__()

    assert untrained(combiner="mine").config["combiner"] == {"type": "mine", "size": 4, "mode": "a"}
    with pytest.raises(ConfigError, match=r"combiner\.size: should be greater than or equal to 2"):
        untrained(combiner={"type": "mine", "size": 1})
    with pytest.raises(ConfigError, match=r"combiner\.sise: unknown key. Did you mean 'size'"):
        untrained(combiner={"type": "mine", "sise": 3})


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(ComponentError, match=r"combiner 'tabnet' is registered twice.*TabNet and by .*Mine"):
        colonnade.register_combiner("tabnet")(type("Mine", (nn.Module,), {}))


def test_an_error_inside_a_component_names_it():
    @colonnade.register_combiner("mine")
    class Mine(nn.Linear):
        def __init__(self):
            super().__init__(1000, 4)

    with pytest.raises(RuntimeError, match=r"In the combiner 'mine', given torch.float32 of shape"):
        trained(DATA, combiner="mine")


@pytest.mark.parametrize(("higher", "best", "epochs"), [(True, 6, 6), (False, 1, 3)])
def test_a_metric_picks_the_best_epoch_and_stops_the_run(higher, best, epochs):
    @colonnade.register_metric("boldness", "number")
    class Boldness(colonnade.MeanMetric):
        """It grows as the model leaves its start, where it predicts the mean."""

        higher_is_better = higher

        def per_row(self, predicted, target):
            return np.abs(predicted - np.mean(DATA["spend"]))

    settings = {"epochs": 6, "early_stop": 2, "learning_rate": 0.02, "validation_metric": "boldness"}
    model = trained(DATA, {"age": "number"}, SPEND, LINEAR, run={"validation_set": DATA}, **settings)
    history = model.statistics["validation"]["spend"]["boldness"]
    assert len(history) == epochs
    assert model.evaluate(DATA)["spend"]["boldness"] == pytest.approx(history[best - 1])


def test_a_loss_can_be_the_validation_metric():
    @colonnade.register_loss("quartic", "number")
    class Quartic(nn.Module):
        def forward(self, logits, target):
            return (logits - target) ** 4

    outputs = {"spend": {"type": "number", "loss": "quartic"}}
    history = trained(DATA, outputs=outputs, validation_metric="quartic").statistics["validation"]["spend"]
    assert history["quartic"] == history["loss"]


class Pull(nn.Module):
    """Gives 0, and adds a loss that is least where its weight is the mean of its input."""

    def __init__(self):
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        colonnade.add_loss((x[:, 0] - self.centre) ** 2 / 2)
        return torch.zeros_like(x)


@pytest.mark.parametrize("combiner", [LINEAR, {"num_members": 3}], ids=["alone", "ensemble"])
def test_added_losses_are_weighted_as_rows_are_and_accumulate_exactly(combiner):
    colonnade.register_encoder("pull", "number")(Pull)
    inputs = {"age": {"type": "number", "encoder": "pull", "preprocessing": {"normalization": None}}}
    one_step = {"epochs": 1, "batch_size": 50, "gradient_accumulation_steps": 3, "average_decay": 0}
    model = trained(
        DATA,
        inputs,
        SPEND,
        combiner,
        run={"validation_set": DATA},
        optimizer="sgd",
        learning_rate=1.0,
        learning_rate_scheduler={"decay": None, "warmup_fraction": 0},
        weight_column="income",
        **one_step,
    )
    centres = [each.centre.item() for each in model.network.modules() if isinstance(each, Pull)]
    expected = np.average(DATA["age"], weights=DATA["income"])
    assert centres == pytest.approx([expected] * model.network.members, rel=1e-5)
    added = np.average(np.square(DATA["age"]), weights=DATA["income"]) / 2
    assert model.statistics["training"]["combined"]["added_loss"] == pytest.approx([added], rel=1e-5)


def test_an_added_loss_of_the_wrong_shape_is_refused():
    @colonnade.register_combiner("mine")
    class Mine(nn.Module):
        def forward(self, x):
            colonnade.add_loss(x.mean())
            return x

    with pytest.raises(ComponentError, match="combiner 'mine': add_loss takes one value for each row"):
        trained(DATA, combiner="mine")


class Thousands(colonnade.FeatureType):
    output_defaults = {"decoder": "regressor", "loss": "huber", "metrics": ["mean_absolute_error"]}

    def encode(self, cells, notes):
        return np.array(cells.to_pylist(), np.float64) / 1000

    def truth(self, cells, notes, training):
        return np.array(cells.to_pylist(), np.float64)

    def target(self, truth):
        return super().target(truth / 1000)

    def answer(self, logits):
        return colonnade.Answer(logits[:, 0].astype(np.float64) * 1000, logits)


def test_a_feature_type_can_be_an_output(tmp_path):
    colonnade.register_feature_type("thousands")(Thousands)
    model = trained(DATA, {"age": "number"}, {"spend": "thousands"}, LINEAR, epochs=20)
    predicted = column(model.predict(DATA), "spend_predictions")
    error = np.abs(predicted - DATA["spend"]).mean()
    assert model.evaluate(DATA)["spend"]["mean_absolute_error"] == pytest.approx(error) and error < 30
    model.save(tmp_path / "model")
    assert_same(colonnade.Model.load(tmp_path / "model").predict(DATA), model.predict(DATA))


def test_an_encoder_that_needs_a_built_in_types_statistics_says_so():
    colonnade.register_feature_type("thousands")(Thousands)
    with pytest.raises(ConfigError, match="encoder 'curve' can't read the input 'age'"):
        trained(DATA, {"age": {"type": "thousands", "encoder": "curve"}})


def test_a_model_type_trains_and_predicts_in_its_own_way(tmp_path):
    @colonnade.register_model_type("highest")
    class Highest(colonnade.ModelType):
        """Learns a weight that is pulled to `goal`, and predicts it with the sign turned."""

        def __init__(self, config, layout, goal: float = 0.0):
            super().__init__(config, layout)
            self.goal, self.level = goal, nn.Parameter(torch.zeros(1, 1))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.5)

        def training_step(self, batch, batch_idx):
            return ((self.level - self.goal) ** 2).sum()

        def predict_step(self, batch, batch_idx):
            return {"spend": -self.level.expand(batch.num_rows, 1)}

    config = {
        "model_type": "highest",
        "goal": 7,
        "input_features": [{"name": "age", "type": "number"}],
        "output_features": [
            {"name": "spend", "type": "number", "preprocessing": {"normalization": None}, "clip": [-9, 9]}
        ],
        "trainer": {"epochs": 1},
    }
    colonnade.Model(config).train(DATA, output_directory=tmp_path)
    assert colonnade.Model.load(tmp_path).predict_one({"age": 1}) == {"spend_predictions": -7.0}
    with pytest.raises(ConfigError, match="combiner: the model type 'highest' has no combiner"):
        colonnade.Model(config | {"combiner": "concat"})
