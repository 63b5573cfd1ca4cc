import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from learners.llm.small import ALL_TRAIN, LORA, Stop, assert_same_weights, config, trained

import colonnade
from colonnade.config.load import resolve
from colonnade.errors import DataError
from colonnade.features.synthesize import synthesize

pytestmark = pytest.mark.slow

SAVED = Path(__file__).parent / "saved"
ROWS = json.loads((SAVED / "preferences.json").read_text())
CHOSEN = {"name": "chosen"}
STEPS = {
    "epochs": 4,
    "optimizer": "sgd",
    "learning_rate": 0.02,
    "learning_rate_scheduler": {"decay": None, "warmup_fraction": 0},
    "gradient_clipping": {"clipglobalnorm": None},
    "should_shuffle": False,
    "beta": 0.3,
}
KTO = {"type": "kto", "desirable_weight": 1.5, "undesirable_weight": 0.75}
# From benchmarks/pairs/preference_peer.py, with TRL 1.20.0. A loss also checks the gradients before it.
TRL = {
    "dpo": ({"type": "dpo"}, [0.693147, 0.451927, 0.348332, 0.279501]),
    "ipo": ({"type": "dpo", "dpo_loss_type": "ipo"}, [2.777778, 7.300083, 1.966254, 0.403812]),
    "orpo": ({"type": "orpo"}, [6.617011, 6.325213, 6.146179, 5.995776]),
    "kto pairs": (KTO, [0.5625, 0.542414, 0.523036, 0.504407]),
    "kto labels": (KTO | {"label_column": "label"}, [0.5625, 0.541786, 0.521623, 0.502219]),
}


def tuned(trainer, data=ROWS, train=None, **sections):
    settings = {"base_model": str(SAVED / "base"), "preprocessing": ALL_TRAIN} | sections
    return trained(data, CHOSEN, train, trainer=STEPS | trainer, **settings)


def losses(model):
    return model.statistics["training"]["chosen"]["loss"]


@pytest.mark.parametrize("name", TRL)
def test_four_steps_have_the_losses_of_trl(name):
    trainer, expected = TRL[name]
    assert losses(tuned(trainer)) == pytest.approx(expected, rel=5e-5)


def test_label_smoothing_mixes_in_the_loss_of_the_opposite_preference():
    row = {name: cells[:1] * 2 for name, cells in ROWS.items()}
    found = tuned({"type": "dpo", "dpo_label_smoothing": 0.2, "epochs": 2}, row).statistics["training"][
        "chosen"
    ]
    margin = found["reward_margin"][1]
    assert margin > 0.1
    assert found["loss"][1] == pytest.approx(math.log1p(math.exp(-margin)) + 0.2 * margin, rel=1e-5)


def test_validation_judges_by_the_preference_and_a_saved_model_needs_no_rejected_answers(tmp_path):
    trainer = {"type": "dpo", "optimizer": "adam", "learning_rate": 0.01}
    model = tuned(trainer, train={"validation_set": ROWS}, adapter=LORA | {"init_lora_weights": "pissa"})
    epochs, final = model.statistics["validation"]["chosen"], model.statistics["final_validation"]["chosen"]
    # The reference is the model as it began, even where the adapter has taken a part of the base's weights.
    assert losses(model)[0] == pytest.approx(math.log(2), rel=1e-5)
    assert epochs["loss"][:-1] == pytest.approx(losses(model)[1:], rel=1e-3)
    assert final["loss"] == pytest.approx(min(epochs["loss"])) and final["preference_accuracy"] == 1
    model.save(tmp_path / "model")
    plain = {name: ROWS[name] for name in ("question", "chosen")}
    found = colonnade.Model.load(tmp_path / "model", progress=False).evaluate(plain)["chosen"]
    assert found["perplexity"] == pytest.approx(final["perplexity"], rel=1e-4)
    assert found["loss"] == pytest.approx(math.log(found["perplexity"]), rel=1e-4)


def test_rows_that_state_no_preference_are_left_out_and_weights_count(caplog):
    kept = {name: [cells[0], *cells[:4]] for name, cells in ROWS.items()}
    holed = ROWS | {"rejected": [*ROWS["rejected"][:4], None, " "], "weight": [2, 1, 1, 1, 1, 1]}
    model = tuned({"type": "dpo", "weight_column": "weight"}, holed, {"validation_set": holed})
    assert losses(model) == pytest.approx(losses(tuned({"type": "dpo"}, kept)), rel=1e-4)
    assert model.statistics["validation"]["chosen"]["loss"][0] == pytest.approx(losses(model)[1], rel=1e-4)
    tuned({"type": "kto", "label_column": "label"}, ROWS | {"label": ["yes", "No", "1", "0", "maybe", None]})
    assert "neither true nor false" in caplog.text


@pytest.mark.parametrize(
    "change, message",
    [({"rejected_column": "worse"}, "worse"), ({}, "No training row has both an answer and 'rejected'")],
)
def test_a_table_with_no_rejected_answers_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        tuned({"type": "orpo"} | change, ROWS | {"rejected": [None] * 6})


def test_a_resumed_run_keeps_the_reference_that_it_began_with(tmp_path):
    trainer = {"type": "dpo", "batch_size": 2, "steps_per_checkpoint": 1}
    with pytest.raises(DataError, match="stopped"):
        tuned(trainer, train={"output_directory": tmp_path, "callbacks": [Stop()]})
    resumed = tuned(trainer, train={"output_directory": tmp_path, "resume": True})
    assert_same_weights(tuned(trainer), resumed, 0)


@pytest.mark.parametrize("kind", ["dpo", "kto"])
def test_synthetic_rows_have_the_column_that_the_trainer_reads(kind):
    given = config(adapter=LORA, trainer={"type": kind, "epochs": 1}, preprocessing=ALL_TRAIN)
    table = pa.Table.from_batches(synthesize(resolve(given), 8))
    statistics = colonnade.Model(given, progress=False).train(table)
    assert np.isfinite(statistics["training"]["answer"]["loss"]).all()
