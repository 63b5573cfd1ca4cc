import numpy as np
import pyarrow as pa
import pytest

import colonnade
from colonnade import registry
from colonnade.config.load import resolve
from colonnade.features import synthesize as module
from colonnade.features.synthesize import synthesize

QUICK = {"epochs": 1, "batch_size": 64}


def config(inputs=None, output=None, **sections):
    return {
        "input_features": inputs or [{"name": kind, "type": kind} for kind in TYPES],
        "output_features": [{"name": "y", "type": "binary"} | (output or {})],
        "combiner": "concat",
        "trainer": QUICK,
    } | sections


TYPES = ("number", "binary", "category", "date")


def table(given, rows=100, seed=0):
    return pa.Table.from_batches(synthesize(resolve(given), rows, seed))


def test_rows_depend_on_the_seed_and_not_on_their_number_or_the_batches(monkeypatch):
    given = config(preprocessing={"split": {"type": "hash", "column": "id"}})
    whole = table(given)
    assert not whole.equals(table(given, seed=1))
    monkeypatch.setattr(module, "BATCH_CELLS", 18)
    assert len(next(synthesize(resolve(given), 10**12))) == 3
    assert table(given, rows=50).equals(whole.slice(0, 50))


@pytest.mark.parametrize(
    ("kind", "metric", "floor"),
    [("binary", "accuracy", 0.8), ("category", "accuracy", 0.5), ("number", "r2", 0.7)],
)
def test_a_model_learns_the_outputs(kind, metric, floor):
    given = config(output={"type": kind}, trainer=QUICK | {"epochs": 6, "learning_rate": 0.05})
    rows = table(given, rows=800)
    model = colonnade.Model(given, threads=1)
    model.train(rows.slice(0, 500))
    assert model.evaluate(rows.slice(500))["y"][metric] > floor


def one(kind, **preprocessing):
    return [{"name": "x", "type": kind, "preprocessing": preprocessing}]


@pytest.mark.parametrize(
    "given",
    [
        config(one("date", datetime_format="%d.%m.%y %H%M %z")),
        config(one("number", normalization="log1p"), {"type": "number", "clip": [-2, -1]}),
        config(one("binary", fallback_true_label="gold", fill_value="plain")),
        config(output={"preprocessing": {"fallback_true_label": "No"}}),
        config(output={"preprocessing": {"fallback_true_label": True}, "loss": {"class_weights": {True: 2}}}),
        config(output={"loss": {"class_weights": {"stay": 1, "leave": 3}}}),
        config(output={"type": "category", "loss": {"class_weights": dict.fromkeys(range(7), 2)}}),
        config(output={"type": "category", "loss": {"class_weights": [1, 2, 3, 4, 5]}}),
        config(output={"type": "category", "preprocessing": {"most_common": 2}}),
        config([{"name": kind, "type": kind, "column": "x"} for kind in ("category", "number", "binary")]),
        config(trainer=QUICK | {"weight_column": "w"}),
        config(trainer=QUICK | {"weight_column": "category"}),
        config(preprocessing={"split": "fixed"}),
        *(config(preprocessing={"split": {"type": kind, "column": "s"}}) for kind in ("hash", "stratify")),
        *(config(preprocessing={"split": {"type": "datetime", "column": name}}) for name in ("s", "date")),
    ],
)
def test_any_config_trains_on_its_rows_without_a_notice(given):
    statistics = colonnade.Model(given, threads=1).train(table(given))
    assert (statistics["stopped"], statistics["notices"]) == ("completed", [])


def test_every_label_appears_in_few_rows():
    labels = [f"label {number}" for number in range(30)]
    given = config(output={"type": "category", "loss": {"class_weights": dict.fromkeys(labels, 1)}})
    assert table(given, rows=30)["y"].to_pylist() == labels


def test_a_feature_type_makes_its_own_cells_or_those_of_its_family():
    with registry.temporary_registrations():

        @colonnade.register_feature_type("percent")
        class Percent(colonnade.FeatureType):
            def synthesize(self, signal, random):
                return [f"{value:.0%}" for value in signal]

        @colonnade.register_feature_type("plain")
        class Plain(colonnade.FeatureType): ...

        @colonnade.register_feature_type("short")
        class Short(colonnade.FeatureType):
            def synthesize(self, signal, random):
                return signal[1:]

        assert all(cell.endswith("%") for cell in table(config(one("percent")))["x"].to_pylist())
        assert np.isfinite(table(config(one("plain")))["x"].to_numpy()).all()
        with pytest.raises(colonnade.ComponentError, match=r"100 cells .* column 'x', but gave 99"):
            table(config(one("short")))


def test_a_tagger_gets_one_tag_for_each_token():
    inputs = [{"name": "words", "type": "text"}]
    outputs = [{"name": "tags", "type": "sequence", "decoder": "tagger"}]
    [batch] = synthesize(resolve({"input_features": inputs, "output_features": outputs}), 50)
    lengths = [(len(row["words"].split()), len(row["tags"].split())) for row in batch.to_pylist()]
    assert all(words == tags for words, tags in lengths) and len(set(lengths)) > 1
