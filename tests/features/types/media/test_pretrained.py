"""The logic of pretrained encoders, on tiny models."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from features.types.media.samples import encoded, reviews, stripes, tones
from features.types.media.tiny import PROCESSORS, tiny
from helpers import SMALL, assert_same, column, same_weights, trained, untrained
from safetensors.torch import load_file, save_file

import colonnade
from colonnade.errors import ConfigError
from colonnade.features.notes import Notes
from colonnade.features.pretrained_tokenizer import PretrainedTokenizer
from colonnade.learners.neural.encoders.pretrained import TextModel
from colonnade.learners.neural.layers.pretrained import SPREAD

pytestmark = pytest.mark.slow

OUTPUTS = {"y": "category"}
SAMPLES = {"text": reviews, "image": stripes, "audio": tones}


def feature(folder, type="text", preprocessing=None, **options):
    encoder = {"type": "whisper" if type == "audio" else "auto_transformer"} | options
    limit = {"audio_file_length_limit_in_s": 0.5} if type == "audio" else {}
    return {
        "type": type,
        "encoder": encoder | {"pretrained_model_name_or_path": str(folder)},
        "preprocessing": limit | (preprocessing or {}),
    }


def table(type="text", rows=40, seed=0):
    cells, labels = SAMPLES[type](rows, seed)
    return {"x": [None, *cells[1:]], "y": labels}


def fit(folder, type="text", preprocessing=None, **options):
    return trained(table(type), {"x": feature(folder, type, preprocessing, **options)}, OUTPUTS, batch_size=8)


def backbone_change(model, folder, member=0):
    own, saved = (
        model.network.encoders.parts[0].backbones[member].state_dict(),
        load_file(f"{folder}/model.safetensors"),
    )
    return max((own[name] - saved[name]).abs().max().item() for name in saved)


@pytest.mark.parametrize(
    ("kind", "type", "options"),
    [("bert", "text", {"reduce_output": each}) for each in ("cls_pooled", "last", "attention", "none")]
    + [("bert", "text", {"reduce_output": each, "trainable": True}) for each in ("attention", None)]
    + [(kind, "text", {}) for kind in ("roberta", "gpt2", "t5", "clip")]
    + [(kind, "image", {}) for kind in PROCESSORS]
    + [("resnet", "image", {"trainable": True}), ("vit", "image", {"preprocessing": {"height": 24}})]
    + [("clip", "image", {"preprocessing": {"height": 8, "width": 32, "num_channels": 1}})]
    + [("whisper", "audio", {}), ("whisper", "audio", {"trainable": True})],
    ids=str,
)
def test_a_row_has_one_answer_in_any_batch_and_without_the_source(kind, type, options, tmp_path):
    source = shutil.copytree(tiny(kind), tmp_path / "source")
    model, unseen = fit(source, type, **options), table(type, 7, seed=1)
    if type == "text":
        unseen["x"][1] = "very " * 100
    expected = model.predict(unseen)
    assert np.isfinite(column(expected, "y_probabilities")).all()
    model.save(tmp_path / "model")
    shutil.rmtree(source)
    assert_same(expected, colonnade.Model.load(tmp_path / "model").predict(unseen, batch_size=1))


def test_a_saved_model_predicts_offline_in_a_new_process(tmp_path):
    kinds = {"text": "bert", "image": "dinov2", "audio": "whisper"}
    inputs = {
        type: feature(shutil.copytree(tiny(kind), tmp_path / kind), type) for type, kind in kinds.items()
    }
    data = {type: table(type)["x"] for type in kinds} | {"y": table()["y"]}
    model = trained(data, inputs, OUTPUTS)
    model.save(tmp_path / "model")
    model.predict(data, keep=list(kinds), output=tmp_path / "rows.parquet")
    for kind in kinds.values():
        shutil.rmtree(tmp_path / kind)
    command = "predict --model_path model --dataset rows.parquet --output out.jsonl"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no cache")}
    subprocess.run(
        [sys.executable, "-m", "colonnade", *command.split()], cwd=tmp_path, env=offline, check=True
    )
    found = [json.loads(line)["y_probability"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    np.testing.assert_allclose(found, column(model.predict(data), "y_probability"), atol=1e-5)


@pytest.fixture
def rows_read(monkeypatch):
    counts, read = [], TextModel.read
    monkeypatch.setattr(
        TextModel, "read", lambda self, own, x, mask: counts.append(len(x)) or read(self, own, x, mask)
    )
    return counts


def test_a_frozen_encoder_is_shared_and_reads_each_row_once(rows_read):
    inputs, validation = {"x": feature(tiny("bert"))}, table(rows=30, seed=1)
    fit(tiny("bert"))
    probes = sum(rows_read) - 40
    rows_read.clear()
    model = trained(
        table(rows=200), inputs, OUTPUTS, epochs=12, bucketing_field="x", run={"validation_set": validation}
    )
    assert sum(rows_read) - probes == 230 and probes < 10
    assert len(model.network.encoders.parts[0].backbones) == 1 and backbone_change(model, tiny("bert")) == 0
    scores = model.evaluate(validation)["y"]
    assert scores["accuracy"] > 0.8  # Through random weights. Chance is 0.5.
    assert scores["loss"] == pytest.approx(model.statistics["final_validation"]["y"]["loss"], abs=1e-5)


def test_tied_inputs_share_one_backbone_whose_output_is_scaled():
    data = table() | {"other": reviews(40, seed=2)[0]}
    model = trained(data, {"x": feature(tiny("bert")), "other": {"type": "text", "tied": "x"}}, OUTPUTS)
    outputs = model.collect_activations(data, "*_encoder_output")
    steps = np.concatenate([column(outputs, "x_encoder_output")[1:], column(outputs, "other_encoder_output")])
    assert len(model.network.encoders.parts) == 1 and steps.shape == (79, 16)
    assert np.abs(steps.mean(0)).max() < 1e-4 and steps.std() == pytest.approx(SPREAD, rel=1e-3)


def test_fine_tuning_nudges_each_members_own_weights():
    model = fit(tiny("bert"), trainable=True)
    changes = [backbone_change(model, tiny("bert"), member) for member in range(SMALL["num_members"])]
    assert all(0 < change < 1e-3 for change in changes) and len(set(changes)) > 1
    alone = trained(table(), {"x": feature(tiny("bert"), trainable=True)}, OUTPUTS, None)
    assert alone.config["combiner"]["num_members"] == 1


def test_use_pretrained_false_needs_no_weights(tmp_path):
    source = shutil.copytree(tiny("bert"), tmp_path / "source")
    (source / "model.safetensors").rename(source / "pytorch_model.bin")
    assert backbone_change(fit(source, use_pretrained=False), tiny("bert")) > 0.1
    with pytest.raises(ConfigError, match="has no safetensors weights"):
        fit(source)


@pytest.mark.parametrize("trainable", [False, True])
def test_a_resumed_run_ends_as_an_unbroken_one(trainable, tmp_path):
    class Crash(colonnade.Callback):
        def on_train_batch_end(self, trainer, *arguments):
            if trainer.global_step == 7:
                raise OSError("The power is off.")

    def run(**settings):
        inputs = {"x": feature(tiny("bert"), trainable=trainable)}
        return trained(table(), inputs, OUTPUTS, batch_size=8, steps_per_checkpoint=2, run=settings)

    with pytest.raises(OSError, match="power"):
        run(output_directory=tmp_path / "run", callbacks=[Crash()])
    assert same_weights(run(), run(output_directory=tmp_path / "run", resume=True))


def test_the_tokenizer_counts_what_it_cuts_and_keeps_text_as_text():
    coder, notes = PretrainedTokenizer(tiny("bert"), 4, lowercase=True), Notes()
    coder.fit(coder.statistics("x"))
    codes = coder.encode(pa.array(["Good film", None, " ", "the bad bad plot"]), notes)
    assert codes.padded().tolist() == [[3, 5, 8, 4], [0] * 4, [0] * 4, [3, 7, 6, 4]]
    assert notes.counts == {"cut to max_sequence_length, 4 tokens": 1}
    coder.lowercase = False
    assert coder.encode(pa.array(["[SEP]"]), notes).values.tolist() == [3, 1, 1, 4]


@pytest.mark.parametrize("kind", PROCESSORS)
def test_images_are_prepared_as_the_models_processor_does(kind):
    from PIL import Image
    from transformers import AutoImageProcessor

    picture = Image.fromarray(stripes(1)[0][0][:3, :3] * 3).resize((120, 80), Image.Resampling.BICUBIC)
    expected = AutoImageProcessor.from_pretrained(tiny(kind))(picture, return_tensors="pt")["pixel_values"]
    model, given = fit(tiny(kind), "image"), []
    backbone = model.network.encoders.parts[0].backbones[0]
    backbone.register_forward_pre_hook(
        lambda _, __, named: given.append(named["pixel_values"]), with_kwargs=True
    )
    model.predict_one({"x": encoded(picture)})
    torch.testing.assert_close(given[0], expected, atol=0.06, rtol=0)


@pytest.mark.parametrize(
    ("kind", "type", "options", "message"),
    [
        ("dinov2", "text", {}, "is not a text model"),
        ("whisper", "text", {}, "is not a text model: it is of the type 'whisper'"),
        ("bert", "image", {}, "is not an image model"),
        ("bert", "audio", {}, "is not a Whisper model"),
        ("bert", "text", {"preprocessing": {"tokenizer": "space"}}, "needs tokenizer to be 'hf_tokenizer'"),
        ("bert", "text", {"preprocessing": {"max_sequence_length": 2}}, "Set max_sequence_length above"),
        ("vit", "image", {"preprocessing": {"height": 4}}, "patches of 8 pixels"),
        ("whisper", "audio", {"preprocessing": {"sampling_rate": 8000}}, "needs sampling_rate to be 16000"),
        ("whisper", "audio", {"preprocessing": {"num_filter_bands": 40}}, "reads 80 bands"),
        ("whisper", "audio", {"preprocessing": {"audio_file_length_limit_in_s": 1}}, "hears 0.5 s"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(kind, type, options, message):
    with pytest.raises(ConfigError, match=message):
        fit(tiny(kind), type, **options)


def test_an_unknown_name_is_refused_when_training_starts(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("nobody/no-such-model", tmp_path / "gone"):
        model = untrained({"x": feature(name)}, OUTPUTS)
        with pytest.raises(ConfigError, match="is not a folder, and can't be downloaded"):
            model.train(table())
    with pytest.raises(ConfigError, match=r"has no config\.json"):
        fit(tmp_path)


def test_absent_weights_are_refused_unless_they_are_the_poolers(tmp_path):
    source = shutil.copytree(tiny("bert"), tmp_path / "source")
    weights = load_file(f"{tiny('bert')}/model.safetensors")
    save_file(
        {key: each for key, each in weights.items() if "pooler" not in key}, source / "model.safetensors"
    )
    assert not fit(source, reduce_output="cls_pooled").network.encoders.parts[0].uses_pooler
    save_file(
        {key: each for key, each in weights.items() if "query" not in key}, source / "model.safetensors"
    )
    with pytest.raises(ConfigError, match="lacks 2 of its network's weights"):
        fit(source)


def test_code_that_comes_with_a_model_is_never_run(tmp_path):
    source = shutil.copytree(tiny("bert"), tmp_path / "source")
    (source / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((source / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (source / "config.json").write_text(json.dumps(config))
    assert "auto_map" not in fit(source).fitted.layout.architectures["x"]["config"]
    (source / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(ConfigError, match="custom code"):
        fit(source)
    assert not (tmp_path / "ran").exists()
