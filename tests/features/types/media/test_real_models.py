"""Each pretrained encoder on a real model, against what transformers itself gives. These download."""

import numpy as np
import pytest
import torch
from features.types.media.samples import recorded, stripes, wave
from helpers import assert_same, column, trained
from PIL import Image

import colonnade

pytestmark = pytest.mark.slow


def check(type, encoder, cells, expected, within, tmp_path):
    """`expected` is the model's own output for the first cell."""
    data = {"x": cells, "y": ["a", "b"] * (len(cells) // 2)}
    model = trained(data, {"x": {"type": type, "encoder": encoder}}, {"y": "category"}, epochs=10)
    own = model.network.encoders.parts[0]
    scaled = column(model.collect_activations({"x": cells[:1]}, "x_encoder_output"), "x_encoder_output")[0]
    found = scaled / own.scale.item() + own.centre.numpy()
    assert np.linalg.norm(found - expected.numpy()) < within * np.linalg.norm(expected)
    model.save(tmp_path / "model")
    assert_same(model.predict(data), colonnade.Model.load(tmp_path / "model").predict(data, batch_size=1))
    return model


def test_minilm_knows_words_that_training_never_saw(tmp_path):
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["The Dog barked at a café.", "bread", "a horse", "soup with noodles", "two cats", "an apple pie"]
    with torch.no_grad():
        steps = AutoModel.from_pretrained(name)(
            **AutoTokenizer.from_pretrained(name)(texts[0], return_tensors="pt")
        )
    model = check("text", "auto_transformer", texts * 3, steps.last_hidden_state[0].mean(0), 1e-4, tmp_path)
    assert model.predict({"x": ["puppy", "pasta"]})["y_predictions"].to_pylist() == ["a", "b"]


def test_dinov2_sees_what_its_own_processor_would_give(tmp_path):
    from transformers import AutoImageProcessor, AutoModel

    name = "facebook/dinov2-small"
    pictures = [Image.fromarray(grid).resize((480, 320)) for grid in stripes(2)[0]]
    with torch.no_grad():
        output = AutoModel.from_pretrained(name)(
            **AutoImageProcessor.from_pretrained(name)(pictures[0], return_tensors="pt")
        )
    check("image", "dinov2", pictures, output.pooler_output[0], 0.05, tmp_path)


def test_whisper_hears_what_its_own_extractor_would_give(tmp_path):
    from transformers import AutoFeatureExtractor, AutoModel

    name = "openai/whisper-tiny"
    sounds = [wave(440, 16_000, 0.5).astype(np.float32), wave(880, 16_000, 0.3)]
    levels = AutoFeatureExtractor.from_pretrained(name)(sounds[0], sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        steps = AutoModel.from_pretrained(name).encoder(levels.input_features).last_hidden_state
    files = [recorded(sound, 16_000, subtype="FLOAT") for sound in sounds]
    check("audio", "whisper", files, steps[0, :26].mean(0), 1e-3, tmp_path)
