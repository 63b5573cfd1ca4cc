"""Options from Ludwig whose effect shows only in a whole run."""

import numpy as np
import pytest
from helpers import LINEAR, assert_same, column, config, customers, trained, untrained

import colonnade
from colonnade.engine.callbacks import Callback


@pytest.mark.slow
def test_gbm_is_the_trees_alone_with_lightgbms_settings():
    data = customers()

    def answers(**trainer):
        own = config(outputs={"spend": "number"}, combiner=None) | {"model_type": "gbm", "trainer": trainer}
        model = colonnade.Model(own, threads=1, progress=False)
        model.train(data)
        assert [each["type"] for each in model.config["learners"]] == ["trees"]
        return np.corrcoef(column(model.predict(data), "spend_predictions"), data["spend"])[0, 1]

    assert answers(num_boost_round=1, max_depth=1) < 0.9 < 0.95 < answers(num_boost_round=200)


def test_corn_learns_classes_in_an_order_with_one_direction(tmp_path):
    x = np.linspace(0, 4, 400, endpoint=False)
    data = {"x": x, "y": [f"{int(each) * 4} stars" for each in x]}
    outputs = {"y": {"type": "category", "loss": "corn"}}
    model = trained(data, {"x": "number"}, outputs, LINEAR, epochs=20, batch_size=32, learning_rate=0.3)
    assert model.evaluate(data)["y"]["accuracy"] > 0.9
    model.save(tmp_path / "model")
    assert_same(colonnade.Model.load(tmp_path / "model").predict(data), model.predict(data))


def test_corn_asks_for_an_order_that_the_labels_do_not_show():
    with pytest.raises(colonnade.ConfigError, match=r"loss\.order"):
        trained(customers(), outputs={"tier": {"type": "category", "loss": "corn"}})


def test_checkpoints_per_epoch_sets_the_steps_between_checkpoints():
    seen = []

    class Watch(Callback):
        def on_fit_start(self, trainer, task):
            seen.append(trainer.settings.steps_per_checkpoint)

    data = customers(160)
    untrained(batch_size=10, checkpoints_per_epoch=4).train(
        training_set=data, validation_set=data, callbacks=[Watch()]
    )
    assert seen == [4]
