"""Each built-in kind of part can be exported, and gives the answers of `predict`."""

import json

import pytest
from features.types.media.samples import reviews
from features.types.media.tiny import tiny
from helpers import SMALL, assert_same, config, untrained

from colonnade.cli import main
from colonnade.export import OnnxModel, export

BINARY = {"y": "binary"}
TABLE = {"n": "number", "c": "category", "b": "binary"}


def encoded(kind, encoder, **options):
    return {"type": kind, "encoder": {"type": encoder, **options}}


CASES = {
    "bags": (
        {
            "s": "set",
            "b": "bag",
            "v": "vector",
            "t": encoded("text", "tf_idf"),
            "c": encoded("category", "embed"),
        },
        BINARY | {"o": "set", "w": "vector", "z": {"type": "number", "dependencies": ["y"]}},
        SMALL,
    ),
    "steps": (
        {"a": encoded("text", "parallel_cnn"), "b": encoded("sequence", "transformer", num_layers=1)},
        BINARY,
        {"type": "concat", "num_fc_layers": 1, "norm": "batch"},
    ),
    "tagger": (
        {"t": encoded("sequence", "rnn", cell_type="gru", bidirectional=False, reduce_output=None)},
        {"tags": {"type": "sequence", "decoder": "tagger"}},
        {"type": "concat"},
    ),
    "forecast": (
        {"x": {"type": "timeseries", "preprocessing": {"window_size": 8}}},
        {"next": {"column": "x", "type": "timeseries", "preprocessing": {"horizon": 3}}},
        SMALL,
    ),
    "media": ({"i": "image", "a": "audio"}, BINARY, {"type": "concat"}),
    "ludwig": (
        {
            "n": {
                "type": "number",
                "preprocessing": {"outlier_strategy": "fill_with_mean", "outlier_threshold": 1},
            },
            "c": encoded("category", "hash", num_hash_buckets=2),
            "d": encoded("date", "wave"),
        },
        {"y": {"type": "category", "loss": "corn"}},
        {"type": "tabtransformer", "num_layers": 1, "norm": "ghost"},
    ),
    "tabnet": (TABLE, BINARY, {"type": "tabnet", "num_steps": 1}),
    "ft_transformer": (TABLE, BINARY, {"type": "ft_transformer", "num_layers": 1}),
}


def fitted(case, folder):
    (folder / "config.json").write_text(json.dumps(config(*case)))
    data = folder / "data.csv"
    with pytest.raises(SystemExit, match="0"):
        main(["synthesize_dataset", f"--config={folder / 'config.json'}", "--rows=50", f"--output={data}"])
    model = untrained(*case)
    model.train(data)
    return model, data


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_onnx_answers_as_predict(case, tmp_path):
    model, data = fitted(case, tmp_path)
    export(model, tmp_path / "model.onnx", data)
    assert_same(OnnxModel(tmp_path / "model.onnx", threads=1).predict(data), model.predict(data))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        ({"i": "image", "t": encoded("sequence", "transformer", num_layers=1)}, BINARY, {"type": "concat"}),
        ({"t": encoded("sequence", "rnn", reduce_output=None)}, *CASES["tagger"][1:]),
    ],
    ids=["image and attention", "both directions"],
)
def test_core_ml_answers_as_predict(case, tmp_path):
    model, data = fitted(case, tmp_path)
    findings = export(model, tmp_path / "model.mlpackage", data)["check"]["findings"]
    assert max(each["largest_error"] for each in findings if each["against"] == "predict") < 1e-5


@pytest.mark.slow
def test_a_pretrained_encoder_answers_as_predict(tmp_path):
    data = dict(zip(("x", "y"), reviews(40, 0), strict=True))
    model = untrained(
        {"x": encoded("text", "auto_transformer", pretrained_model_name_or_path=tiny("bert"))},
        {"y": "category"},
    )
    model.train(data)
    export(model, tmp_path / "model.onnx", data)
    assert_same(OnnxModel(tmp_path / "model.onnx", threads=1).predict(data), model.predict(data))
