"""Each built-in kind of part goes into ONNX, and gives the answers of `predict` from a table."""

import json

import pytest
from tables import SMALL, assert_same, config, untrained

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
    "tabnet": (TABLE, BINARY, {"type": "tabnet", "num_steps": 1}),
    "ft_transformer": (TABLE, BINARY, {"type": "ft_transformer", "num_layers": 1}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_onnx_answers_as_predict(case, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config(*CASES[case])))
    data = tmp_path / "data.csv"
    with pytest.raises(SystemExit, match="0"):
        main(["synthesize_dataset", f"--config={tmp_path / 'config.json'}", "--rows=50", f"--output={data}"])
    model = untrained(*CASES[case])
    model.train(data)
    export(model, tmp_path / "model.onnx", data)
    assert_same(OnnxModel(tmp_path / "model.onnx", threads=1).predict(data), model.predict(data))
