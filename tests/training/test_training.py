"""Training a declared model."""

import json
import logging
import random

import numpy as np
import pytest
import torch
from helpers import INPUTS, LINEAR, SMALL, assert_same, column, customers, same_weights, trained, untrained

from colonnade import Callback, DataError, Model, TrainingError
from colonnade.config.trainer import OPTIMIZERS, Scheduler
from colonnade.learners.neural import loaders
from colonnade.learners.neural.schedules import rate_factor

DATA = customers(120)
SPEND = {"spend": "number"}
PLAIN_SGD = {"optimizer": {"type": "sgd"}, "learning_rate_scheduler": {"decay": None, "warmup_fraction": 0}}


class StopAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        if trainer.global_step == self.step:
            raise SystemExit  # As sudden as a kill, for what is on disk.


def test_a_missing_column_is_named_with_the_nearest():
    with pytest.raises(DataError, match=r"no column 'incme'.*Did you mean 'income'"):
        trained(DATA, {"incme": "number"})


@pytest.mark.parametrize(
    "combiner", [SMALL, LINEAR | {"num_fc_layers": 1, "output_size": 4, "norm": "batch"}]
)
@pytest.mark.parametrize("rows", [1, 2, 3, 11, 21, 33])
@pytest.mark.parametrize("batch_size", [1, 2, 1000])
def test_any_row_count_and_batch_size_trains(combiner, rows, batch_size):
    model = trained(customers(rows), {"age": "number"}, SPEND, combiner, batch_size=batch_size, epochs=1)
    assert np.isfinite(column(model.predict(DATA), "spend_predictions")).all()


@pytest.mark.parametrize("data", [{"age": [], "spend": []}, {"age": [1, 2], "spend": [None, None]}])
def test_no_usable_row_says_so(data):
    with pytest.raises(DataError, match="too few"):
        trained(data, {"age": "number"}, SPEND)


def test_the_seed_decides_the_model():
    first, again, other = (trained(DATA, run={"random_seed": seed}) for seed in (1, 1, 2))
    assert same_weights(first, again) and not same_weights(first, other)


@pytest.mark.slow
def test_the_callers_state_is_left_alone(tmp_path):
    def state():
        logger = logging.getLogger("colonnade")
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return (
            generators,
            torch.get_num_threads(),
            logger.level,
            list(logger.handlers),
            list(logging.root.handlers),
        )

    before = state()
    trained(DATA, run={"output_directory": tmp_path})
    Model.load(tmp_path, threads=torch.get_num_threads() + 1).evaluate(DATA)
    assert state() == before


def test_statistics_never_see_validation_or_test_rows():
    split = [0] * 80 + [1] * 20 + [2] * 20
    changed = DATA | {"age": DATA["age"][:80] + [1e6] * 40, "job": DATA["job"][:80] + ["spy"] * 40}
    states = [
        trained(data | {"split": split}, preprocessing={"split": "fixed"}).fitted.layout.state()["features"][
            :5
        ]
        for data in (DATA, changed)
    ]
    assert states[0] == states[1]


def test_the_scale_of_one_target_leaves_the_others():
    scaled = DATA | {"spend": [value * 1000 for value in DATA["spend"]]}
    first, second = (trained(data).predict(DATA) for data in (DATA, scaled))
    others = [name for name in first.schema.names if not name.startswith("spend")]
    assert_same(first.select(others), second.select(others))
    np.testing.assert_allclose(
        column(first, "spend_predictions") * 1000, column(second, "spend_predictions"), 1e-5
    )


def test_a_row_that_lacks_one_target_trains_the_others():
    data = customers(300)
    data |= {"spend": [None] * 150 + data["spend"][150:], "churn": data["churn"][:150] + [None] * 150}
    model = trained(data, outputs={"churn": "binary", "spend": "number"}, epochs=8)
    statistics = model.evaluate(customers(200, seed=1))
    assert model.statistics["rows"]["training"] == 300
    assert statistics["churn"]["roc_auc"] > 0.9 and statistics["spend"]["r2"] > 0.7


@pytest.mark.parametrize("combiner", [SMALL, LINEAR])
def test_accumulation_equals_the_large_batch(combiner):
    data = DATA | {
        "w": np.random.default_rng(0).random(120).tolist(),
        "spend": [None] * 30 + DATA["spend"][30:],
    }
    settings = {"combiner": combiner, "weight_column": "w", "average_decay": 0, "early_stop": -1, **PLAIN_SGD}
    whole = trained(data, batch_size=40, **settings)
    assert same_weights(whole, trained(data, batch_size=10, gradient_accumulation_steps=4, **settings), 1e-5)
    assert not same_weights(whole, trained(data, batch_size=10, **settings), 1e-3)


@pytest.mark.parametrize(
    "loss, trainer, expected",
    [
        ({}, {}, 0.5),
        ({"positive_class_weight": 3}, {}, 0.75),
        ({"class_weights": {"no": 3}}, {}, 0.25),
        ({}, {"weight_column": "w"}, 0.8),
    ],
)
def test_weights_shift_the_answer_by_their_ratio(loss, trainer, expected):
    data = {"x": [0] * 40, "y": ["no", "yes"] * 20, "w": [1, 4] * 20}
    outputs = {"y": {"type": "binary", "loss": loss}}
    model = trained(
        data, {"x": "number"}, outputs, LINEAR, optimizer="lbfgs", run={"validation_set": data}, **trainer
    )
    assert model.predict_one({"x": 0})["y_probabilities_yes"] == pytest.approx(expected, abs=1e-3)


def test_a_bad_row_weight_is_named():
    with pytest.raises(DataError, match=r"row 3, column 'w'.*-1"):
        trained(customers(5) | {"w": [1, 1, -1, 1, 1]}, weight_column="w")


def test_a_loss_weight_of_zero_leaves_an_output_untrained():
    model = trained(DATA, outputs={"churn": "binary", "spend": {"type": "number", "loss": {"weight": 0}}})
    table = model.predict(DATA)
    assert column(table, "spend_predictions").std() < 1e-9 < column(table, "churn_probability").std()


@pytest.mark.parametrize("key", ["oversample_minority", "undersample_majority"])
def test_rebalancing_raises_the_minority(key):
    data = {"x": [0] * 200, "y": ([1] + [0] * 9) * 20}
    arguments = {"x": "number"}, {"y": "binary"}, LINEAR, {key: 0.5}
    model = trained(data, *arguments, optimizer="lbfgs", run={"validation_set": data})
    assert model.predict_one({"x": 0})["y_probabilities_1"] == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_every_optimizer_learns(kind):
    combiner = SMALL | {"num_fc_layers": 1}
    model = trained(
        DATA,
        INPUTS,
        SPEND,
        combiner,
        optimizer=kind,
        epochs=2 if kind == "lbfgs" else 15,
        batch_size="auto" if kind == "lbfgs" else 16,
    )
    losses = model.statistics["training"]["spend"]["loss"]
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize(
    "schedule, expected",
    [
        ({}, [1, 1, 1, 1]),
        ({"decay": "linear"}, [1, 0.75, 0.5, 0.25]),
        ({"decay": "cosine", "decay_steps": 2}, [1, 0.5, 0, 0]),
        ({"decay": "exponential", "decay_rate": 0.25, "decay_steps": 2}, [1, 0.5, 0.25, 0.125]),
        (
            {"decay": "exponential", "decay_rate": 0.25, "decay_steps": 2, "staircase": True},
            [1, 1, 0.25, 0.25],
        ),
        ({"decay": "linear", "warmup_fraction": 0.5}, [1 / 3, 2 / 3, 1, 0.5]),
    ],
)
def test_schedules(schedule, expected):
    assert list(map(rate_factor(Scheduler(**schedule), 4), range(4))) == pytest.approx(expected)


@pytest.mark.parametrize(
    "setting",
    [
        {"regularization_lambda": 0.3},
        {"regularization_lambda": 0.3, "regularization_type": "l1"},
        {"gradient_clipping": 0.01},
    ],
)
def test_penalties_and_clipping_shrink_the_weights(setting):
    def size(**more):
        model = trained(DATA, {"age": "number"}, SPEND, LINEAR, epochs=10, **PLAIN_SGD, **more)
        return abs(model.collect_weights("*.weight").popitem()[1]).sum()

    assert size(**setting) < 0.9 * size()


def test_early_stopping_keeps_the_best_weights():
    opposite = DATA | {"spend": [200 - value for value in DATA["spend"]]}
    model = trained(DATA, INPUTS, SPEND, LINEAR, epochs=50, early_stop=3, run={"validation_set": opposite})
    statistics = model.statistics
    assert (statistics["stopped"], statistics["best_epochs"], len(statistics["epochs"])) == (
        "early_stop",
        [1],
        4,
    )
    assert model.evaluate(opposite)["spend"]["loss"] == pytest.approx(
        statistics["validation"]["spend"]["loss"][0]
    )


def test_each_member_trains_on_every_row_but_its_own_fold(monkeypatch):
    monkeypatch.setattr(loaders, "RUN_ROWS", 8)
    seen = {True: [[], []], False: [[], []]}

    class Watch(Callback):
        def on_fit_start(self, trainer, task):
            def note(module, inputs):
                for member, own in enumerate(inputs[0]["number"]):
                    seen[module.training][member] += own.flatten().tolist()

            task.encoders.register_forward_pre_hook(note)

    x = {"x": {"type": "number", "preprocessing": {"normalization": None}}}
    trained({"x": range(103), "y": range(103)}, x, {"y": "number"}, epochs=1, run={"callbacks": [Watch()]})
    folds = [set(own) for own in seen[False]]
    assert [len(fold) for fold in folds] == [10, 10] and not folds[0] & folds[1]
    for own, fold in zip(seen[True], folds, strict=True):
        assert sorted([*own, *fold]) == list(range(103))


def test_small_windows_still_cover_every_row(monkeypatch):
    monkeypatch.setattr(loaders, "WINDOW_BYTES", 2000)
    monkeypatch.setattr(loaders, "RUN_ROWS", 8)
    seen = []

    class Watch(Callback):
        def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
            seen.append(batch.inputs["number"].flatten().tolist())

    x, data = (
        {"x": {"type": "number", "preprocessing": {"normalization": None}}},
        {"x": range(501), "y": range(501)},
    )
    trained(data, x, {"y": "number"}, LINEAR, epochs=1, run={"callbacks": [Watch()], "validation_set": data})
    assert sorted(row for batch in seen for row in batch) == list(range(501)) and np.ptp(seen[0]) > 200


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 4, 7, 11])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, step):
    settings = {"combiner": SMALL | {"dropout": 0.1}, "epochs": 3, "steps_per_checkpoint": 2}
    with pytest.raises(SystemExit):
        trained(DATA, run={"output_directory": tmp_path, "callbacks": [StopAt(step)]}, **settings)
    resumed = trained(DATA, run={"output_directory": tmp_path, "resume": True, "report": False}, **settings)
    unbroken = trained(DATA, **settings)
    assert same_weights(resumed, unbroken) and resumed.predict(DATA) == unbroken.predict(DATA)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "training_statistics.json"]


def test_checkpoints_need_no_setting(tmp_path, monkeypatch):
    for name in ("SHORTEST_GAP", "LONGEST_GAP"):
        monkeypatch.setattr(f"colonnade.engine.checkpoint.{name}", 0)
    with pytest.raises(SystemExit):
        trained(DATA, run={"output_directory": tmp_path, "callbacks": [StopAt(2)]})
    assert (tmp_path / "checkpoints" / "latest.safetensors").exists()


@pytest.mark.slow
def test_resuming_another_run_is_refused(tmp_path):
    run = {"output_directory": tmp_path / "run", "resume": True}
    with pytest.raises(TrainingError, match="no run to resume"):
        trained(DATA, run=run)
    trained(DATA, run={"output_directory": tmp_path / "run", "time_limit": 1e-6})
    with pytest.raises(TrainingError, match="another set of data"):
        trained(DATA | {"age": [*DATA["age"][:-1], 5]}, run=run)
    with pytest.raises(TrainingError, match="another config"):
        trained(DATA, run=run, learning_rate=0.5)
    with pytest.raises(DataError, match="no column"):  # And a mistake with overwrite doesn't cost the run.
        trained(DATA, {"absent": "number"}, run={"output_directory": tmp_path / "run", "overwrite": True})
    assert (tmp_path / "run" / "checkpoints" / "latest.safetensors").exists()
    assert same_weights(trained(DATA, run=run), trained(DATA))


@pytest.mark.slow
def test_the_time_limit_leaves_a_usable_model(tmp_path):
    model = trained(DATA, epochs=1000, run={"output_directory": tmp_path, "time_limit": 1e-6})
    assert json.loads((tmp_path / "training_statistics.json").read_text())["stopped"] == "time_limit"
    assert Model.load(tmp_path).predict(DATA) == model.predict(DATA)


def test_a_loss_that_is_not_finite_names_the_step_and_the_cause():
    with pytest.raises(TrainingError, match=r"at step \d+.*learning rate"):
        trained(DATA, INPUTS, SPEND, LINEAR, epochs=20, learning_rate=1e12, **PLAIN_SGD)


@pytest.mark.slow
def test_mixed_precision_trains_and_predicts_in_float32():
    model = trained(DATA, use_mixed_precision=True, epochs=6)
    assert not same_weights(model, trained(DATA, use_mixed_precision=False, epochs=6))
    assert model.evaluate(DATA)["churn"]["roc_auc"] > 0.85
    assert_same(model.predict(DATA, batch_size=1), model.predict(DATA))


@pytest.mark.parametrize(("width", "mixed"), [(16, False), (1024, True)])
def test_a_cpu_with_bfloat16_uses_it_only_for_a_large_network(monkeypatch, width, mixed):
    monkeypatch.setattr("colonnade.engine.runtime.has_fast_bfloat16", lambda device: True)
    combiner = {"type": "concat", "num_fc_layers": 2, "output_size": width}
    auto, told = (
        trained(DATA, combiner=combiner, use_mixed_precision=choice, train_steps=2, batch_size=128)
        for choice in ("auto", True)
    )
    assert same_weights(auto, told) == mixed


def test_calibration_undoes_label_smoothing():
    data = {"x": list("abc") * 100, "y": list("abc") * 100}
    sure = [
        trained(
            data, {"x": "category"}, {"y": {"type": "category", "calibration": wanted}}, epochs=10
        ).predict_one({"x": "a"})
        for wanted in (False, None)
    ]
    assert 0.85 < sure[0]["y_probability"] < 0.97 < 0.98 < sure[1]["y_probability"] < 1


def test_experiment_tests_on_a_fifth():
    statistics = untrained().experiment(DATA)
    assert statistics["rows"]["training"] == pytest.approx(96, abs=1)
    classes = statistics["test"]["tier"]["overall_stats"]["per_class_stats"].values()
    assert sum(each["support"] for each in classes) + statistics["rows"]["training"] == 120


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_gives_the_same_answers_on_the_cpu(tmp_path):
    model = Model(untrained().config, device="cuda")
    model.train(DATA, output_directory=tmp_path)
    assert_same(model.predict(DATA), Model.load(tmp_path, device="cpu").predict(DATA))


def test_a_split_table_has_one_notice_for_a_column_and_names_why_rows_are_left_out():
    rows = {"x": [None, 1.5, 2.5, 3.5] * 25, "y": [1.5, None, 3.5, 4.5] * 25}
    own = {
        "input_features": [{"name": "x", "type": "number"}],
        "output_features": [{"name": "y", "type": "number"}],
        "preprocessing": {"split": {"type": "ordered", "probabilities": [0.8, 0.2, 0]}},
        "learners": ["linear"],
    }
    notices = Model(own, threads=1, progress=False).train(rows)["notices"]
    [of_x] = [each for each in notices if "'x'" in each]
    assert "25 missing" in of_x
    assert any(
        each.endswith("20 of 80 training rows are left out, for having no target.") for each in notices
    )
