"""Images change at random in training, and never in prediction."""

import numpy as np
import pytest
import torch
from helpers import LINEAR, assert_same, same_weights, trained
from PIL import Image

from colonnade.config.augmentation import CHANGES as OPTIONS
from colonnade.learners.neural.augmentation import CHANGES


@pytest.mark.parametrize("name", OPTIONS)
def test_a_change_keeps_the_shape_and_moves_the_pixels(name):
    x = torch.rand(4, 3, 6, 9, generator=torch.Generator().manual_seed(0)) * 255
    changed = CHANGES[name](x, OPTIONS[name](type=name).model_dump())
    assert changed.shape == x.shape and (changed - x).abs().max() > 1


def test_only_training_is_augmented_and_a_seed_repeats_it(tmp_path):
    data = {"x": [str(tmp_path / f"{at}.png") for at in range(30)], "y": [0, 1] * 15}
    for path, pixels in zip(data["x"], np.random.default_rng(0).integers(256, size=(30, 8, 8)), strict=True):
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    plain, changed, again = (
        trained(data, {"x": {"type": "image", "augmentation": each}}, {"y": "binary"}, LINEAR)
        for each in (False, True, True)
    )
    assert same_weights(changed, again) and not same_weights(changed, plain)
    assert_same(changed.predict(data), changed.predict(data))
