"""Every column type's statistics and metrics merge to those of one process."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from features.types.media.tiny import tiny
from helpers import assert_close, assert_same, config, same_weights

import colonnade
from colonnade.config.load import resolve
from colonnade.features.synthesize import synthesize

pytestmark = pytest.mark.slow

STILL = {"dropout": 0}
INPUTS = {
    "number": "number",
    "date": "date",
    "text": {"type": "text", "encoder": STILL},
    "set": {"type": "set", "encoder": STILL},
    "bag": {"type": "bag", "encoder": STILL},
    "vector": "vector",
    "series": "timeseries",
    "words": {"type": "sequence", "encoder": {"type": "rnn", "token_dropout": 0} | STILL},
    "image": {"type": "image", "encoder": {"conv_norm": None}},
    "audio": {"type": "audio", "encoder": STILL},
}
OUTPUTS = {
    "labels": "set",
    "place": "vector",
    "ahead": "timeseries",
    "tags": {"type": "sequence", "source": "words", "decoder": {"type": "tagger"}},
    "reply": {"type": "text", "decoder": STILL, "preprocessing": {"max_sequence_length": 4}},
}


def test_all_types_on_two_workers(tmp_path):
    frozen = {"type": "auto_transformer", "pretrained_model_name_or_path": tiny("bert")}
    inputs = INPUTS | {"pretrained": {"type": "text", "encoder": frozen}}
    own = config(inputs, OUTPUTS, optimizer="sgd", learning_rate=0.01, batch_size=16, epochs=1)
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.Table.from_batches(synthesize(resolve(own), 53)), path, row_group_size=10)
    one, two = (colonnade.Model(own, device="cpu", workers=count, progress=False) for count in (1, 2))
    for model, name in ((one, "one"), (two, "two")):
        model.train(path, output_directory=tmp_path / name)
    assert_close(
        *(json.loads((tmp_path / name / "model/features.json").read_text()) for name in ("one", "two"))
    )
    assert same_weights(one, two, atol=1e-4)
    alone = colonnade.Model.load(tmp_path / "two")
    (expected, table), (found, gathered) = (
        each.evaluate(path, collect_predictions=True) for each in (alone, two)
    )
    assert_close(found, expected)
    lists = ["place_predictions", "ahead_predictions"]
    assert_close(gathered.select(lists).to_pydict(), table.select(lists).to_pydict())
    assert_same(gathered.drop_columns(lists), table.drop_columns(lists))
