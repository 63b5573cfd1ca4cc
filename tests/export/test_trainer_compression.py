"""`trainer.compression` trains a network whose weights are those that its export stores."""

import math

import helpers
import pytest
import torch

from colonnade import Callback, Model
from colonnade.errors import ConfigError
from colonnade.export import distinct_values, export, sparsity
from colonnade.export.compression import compress
from colonnade.export.declared import Declared

DATA = helpers.customers()
INPUTS, OUTPUTS = {"age": "number", "income": "number", "job": "category"}, {"spend": "number"}
WIDE = helpers.SMALL | {"output_size": 48}


def untrained(compression, **trainer):
    return helpers.untrained(INPUTS, OUTPUTS, WIDE, compression=compression, batch_size=32, **trainer)


def largest(model):
    return max(model.fitted.learned.module.parameters(), key=torch.numel).detach()


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["prune50+palette4", "int8"])
def test_the_saved_model_is_compressed_and_its_export_loses_nothing(compression, tmp_path):
    (model := untrained(compression)).train(DATA)
    model.save(tmp_path / "model")
    report = export(Model.load(tmp_path / "model"), tmp_path / "a.pt2", DATA)
    stored = [each["name"] for each in report["tensors"] if each["stored_as"] == compression]
    assert any(name.endswith(".values") for name in stored) and len(stored) >= 3
    assert report["outputs"]["spend_predictions"]["psnr"] == math.inf
    assert compression == "int8" or (
        distinct_values(largest(model)) <= 16 and sparsity(largest(model)) >= 0.5
    )


@pytest.mark.slow
def test_it_learns_what_compressing_afterwards_loses():
    plain, aware = untrained(None, epochs=20), untrained("prune75+palette2", epochs=20)
    for model in (plain, aware):
        model.train(DATA)
    compress(afterwards := Declared(plain, DATA), "prune75+palette2")
    error = aware.evaluate(DATA)["spend"]["root_mean_squared_error"]
    assert error < 0.7 * afterwards.scores()["spend"].value


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    class Crash(Callback):
        def on_train_batch_end(self, trainer, *unused):
            if trainer.global_step == 11:
                raise RuntimeError("power cut")

    settings = {"compression": "prune50+palette2", "steps_per_checkpoint": 3}
    (whole := untrained(**settings)).train(DATA)
    with pytest.raises(RuntimeError, match="power cut"):
        untrained(**settings).train(DATA, output_directory=tmp_path, callbacks=[Crash()])
    (resumed := untrained(**settings)).train(DATA, output_directory=tmp_path, resume=True)
    assert torch.equal(largest(resumed), largest(whole))
    assert resumed.predict(DATA) == whole.predict(DATA)


@pytest.mark.slow
def test_rounding_starts_before_early_stopping_ends_the_run():
    seen = []

    def count(layer, *unused):
        if layer.training:
            seen.append(len(layer.weight.unique()))

    class Watch(Callback):
        def on_fit_start(self, trainer, task):
            task.combiner.layers[1][0].register_forward_hook(count)

    statistics = untrained("palette2", epochs=1000, early_stop=4).train(DATA, callbacks=[Watch()])
    assert len(statistics["epochs"]) < 600 and seen[0] > 4 >= seen[-1]


def test_an_unknown_method_is_refused_by_its_key():
    with pytest.raises(ConfigError, match=r"trainer\.compression: there is no method 'palette5'"):
        untrained("palette5")
