"""Each part that Ludwig 0.17 has too trains with all its documented keys, at their defaults."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from features.types.media.tiny import tiny
from helpers import untrained

import colonnade
from colonnade.config.load import resolve
from colonnade.features.synthesize import synthesize

LINES = Path(__file__).with_name("ludwig_defaults.jsonl").read_text().splitlines()
SECTIONS = {entry["for"]: entry["keys"] for entry in map(json.loads, LINES)}
PRETRAINED = {"auto_transformer": "bert", "clip": "clip", "dinov2": "dinov2", "whisper": "whisper"}


def config_for(name):
    part, *rest = name.split()
    keys, x, y = dict(SECTIONS[name]), {"type": "number"}, {"type": "binary"}
    whole = {"trainer": {}}
    if keys.get("type") in PRETRAINED:  # In the place of a download.
        keys["pretrained_model_name_or_path"] = tiny(PRETRAINED[keys["type"]])
    if part in ("decoder", "loss") or name.endswith("_output"):
        x, y = {"type": "sequence"}, {"type": rest[0].removesuffix("_output"), part: keys}
    elif part in ("encoder", "preprocessing"):
        x = {"type": rest[0], part: keys}
    elif part == "optimizer":
        whole["trainer"] = {"optimizer": keys}
    else:
        whole["preprocessing" if part == "global" else part] = keys
    if name == "encoder audio whisper":  # The stand-in hears no more.
        x["preprocessing"] = {"audio_file_length_limit_in_s": 0.5}
    if name == "combiner sequence_concat":
        x = {"type": "sequence", "encoder": {"type": "rnn", "reduce_output": None}}
    whole["trainer"]["train_steps"] = 2
    return whole | {"input_features": [{"name": "x"} | x], "output_features": [{"name": "y"} | y]}


@pytest.mark.slow
@pytest.mark.parametrize("name", SECTIONS)
def test_it_trains_on_synthesized_rows(name):
    config = config_for(name)
    data = pa.Table.from_batches(synthesize(resolve(config), 30))
    model = colonnade.Model(config, threads=1, progress=False)
    model.train(data)
    assert np.isfinite(model.evaluate(data)["y"]["loss"])


def test_a_default_that_is_done_otherwise_gets_a_notice_and_an_idle_one_none(caplog):
    untrained({"x": {"type": "text", "encoder": {"type": "rnn", "norm_params": None, "skip": False}}})
    assert not caplog.messages
    untrained({"x": {"type": "image", "preprocessing": {"missing_value_strategy": "bfill"}}})
    assert "input_features[0].preprocessing.missing_value_strategy: Colonnade has a way" in caplog.text


@pytest.mark.parametrize(
    "feature",
    [
        {"type": "text", "encoder": {"type": "rnn", "skip": True}},
        {"type": "text", "encoder": {"type": "rnn", "skip": 0}},
        {"type": "vector", "preprocessing": {"missing_value_strategy": "bfill"}},
        {"type": "date", "encoder": {"num_fc_layers": 1}},
    ],
)
def test_another_value_or_place_is_refused(feature):
    with pytest.raises(colonnade.ConfigError, match=r"^input_features\[0\]"):
        untrained({"x": feature})
